//! Ditto's claims.

use fl_testing::{Trial, conformance};

#[test]
fn it_conforms() {
    conformance(fl_ditto::register, "ditto", &[]);
}

#[test]
fn it_gives_what_pytorch_does() {
    let trial = Trial::new(fl_ditto::register).tiny();
    let run = trial.set(&["algorithm.lambda=0.5"]).run();
    run.assert_matches(include_str!("ditto.json"));
}

#[test]
fn its_global_model_and_its_traffic_are_fedavgs() {
    let (ditto, fedavg) = (
        Trial::new(fl_ditto::register).run(),
        Trial::new(fl_fedavg::register).run(),
    );
    assert_eq!(ditto.distance(&fedavg), 0.0);
    assert_eq!(ditto.summary.bytes_up, fedavg.summary.bytes_up);
    assert_eq!(ditto.summary.train_loss, fedavg.summary.train_loss);
}

#[test]
fn a_larger_lambda_keeps_personal_models_nearer_the_global_one() {
    let gap = |lambda| {
        let run = Trial::new(fl_ditto::register).set(&[lambda]).run();
        (run.personal_model(0) - run.model()).norm()
    };
    assert!(gap("algorithm.lambda=2") < 0.8 * gap("algorithm.lambda=0"));
}

#[test]
fn a_client_that_was_never_chosen_uses_the_global_model() {
    let cohorts = ["selection.name=schedule", "selection.cohorts=[[0, 1]]"];
    let run = Trial::new(fl_ditto::register).set(&cohorts).run();
    assert!(run.personal_model(2) == *run.model());
    assert!(run.personal_model(1) != *run.model());
}
