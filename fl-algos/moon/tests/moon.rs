//! MOON's claims.

use fl_testing::{Trial, conformance};

#[test]
fn it_conforms() {
    conformance(fl_moon::register, "moon", &[]);
}

#[test]
fn it_gives_what_pytorch_does() {
    let keys = ["algorithm.mu=2", "algorithm.temperature=0.25"];
    let run = Trial::new(fl_moon::register).tiny().set(&keys).run();
    run.assert_matches(include_str!("moon.json"));
}

#[test]
fn it_is_fedavg_only_when_mu_is_zero_or_in_the_first_round() {
    let distance = |keys: &[&str], rounds| {
        let fedavg = Trial::new(fl_fedavg::register).set(&[rounds]).run();
        let moon = Trial::new(fl_moon::register).set(&[rounds]).set(keys);
        moon.run().distance(&fedavg)
    };
    assert!(distance(&["algorithm.mu=0"], "rounds=3") < 1e-6);
    assert_eq!(distance(&[], "rounds=1"), 0.0);
    assert!(distance(&[], "rounds=3") > 1e-3);
}

#[test]
fn the_temperature_changes_the_result() {
    let trial = Trial::new(fl_moon::register);
    let cold = trial.set(&["algorithm.temperature=0.1"]).run();
    assert!(cold.distance(&trial.run()) > 1e-3);
}

#[test]
fn features_that_are_all_zero_give_no_nan() {
    let trial = Trial::new(fl_moon::register).set(&["model.hidden=[1]", "model.dropout=0.5"]);
    assert!(trial.run().model().is_finite());
}
