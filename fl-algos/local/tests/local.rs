//! The claims of training alone.

use fl_testing::{Trial, conformance};

#[test]
fn it_conforms() {
    conformance(fl_local::register, "local", &[]);
}

#[test]
fn it_gives_what_pytorch_does() {
    let run = Trial::new(fl_local::register).tiny().run();
    run.assert_matches(include_str!("local.json"));
}

#[test]
fn nothing_is_exchanged() {
    let trial = Trial::new(fl_local::register).set(&["partition.holdout=0.2"]);
    for (clients, is_untrained) in [
        ("partition.clients=6", true),
        ("partition.clients=1", false),
    ] {
        let summary = trial.set(&[clients]).run().summary;
        assert_eq!((summary.bytes_down, summary.bytes_up), (0, 0));
        assert_eq!(summary.global_untrained, Some(is_untrained));
    }
}

#[test]
fn with_one_client_the_global_model_is_centralised_training() {
    let one = ["partition.clients=1"];
    let local = Trial::new(fl_local::register).set(&one).run();
    let fedavg = Trial::new(fl_fedavg::register).set(&one).run();
    assert!(local.distance(&fedavg) < 1e-5);
}
