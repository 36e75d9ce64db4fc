//! FedDyn's claims. Its known answer is among the CLI's tests.

use fl_testing::{Finished, Trial, conformance};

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

#[test]
fn a_later_task_leaves_the_head_of_an_earlier_one() {
    let keys = ["tasks.name=split", "tasks.count=2", "rounds=1"];
    let trial = Trial::new(fl_feddyn::register).set(&keys);
    // The runs differ only in the second task's cohort.
    let [a, b] = ["[[0, 1], [2]]", "[[0, 1], []]"].map(|cohorts| {
        let cohorts = format!("selection.cohorts={cohorts}");
        trial.set(&["selection.name=schedule", &cohorts]).run()
    });
    let head = |run: &Finished, task| {
        run.model()
            .get(&format!("heads.{task}.weight"))
            .unwrap()
            .to_vec()
    };
    assert_eq!(head(&a, 0), head(&b, 0));
    assert_ne!(head(&a, 1), head(&b, 1));
}
