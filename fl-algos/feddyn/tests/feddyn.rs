//! FedDyn's claims. Its known answer is among the CLI's tests.

use fl_testing::{Trial, conformance};

#[test]
fn it_conforms() {
    conformance(fl_feddyn::register, "feddyn", &[]);
}

#[test]
fn scoring_contributions_leaves_its_state_alone() {
    let trial = Trial::new(fl_feddyn::register).set(&["data.validation=0.1"]);
    let scored = trial.set(&["contribution.metric=loss"]).run();
    assert!(scored.clients.iter().all(|it| it.contribution.is_some()));
    assert_eq!(scored.distance(&trial.run()), 0.0);
}
