//! FedProto's claims.

use fl_testing::{Trial, conformance};

fn trial() -> Trial {
    Trial::new(fl_fedproto::register)
}

#[test]
fn it_conforms() {
    conformance(fl_fedproto::register, "fedproto", &[]);
}

#[test]
fn it_trains_and_scores_as_pytorch_does() {
    let run = trial().tiny().set(&["algorithm.lambda=2"]).run();
    run.assert_matches(include_str!("fedproto.json"));
    run.assert_scores(include_str!("scores.json"));
}

#[test]
fn only_prototypes_are_sent_and_there_is_no_global_model() {
    let run = trial().set(&["partition.name=iid"]).run();
    assert!(run.clients.iter().all(|it| it.bytes_up == 10 * 32 * 4));
    assert_eq!(run.summary.test_accuracy, None);
}

#[test]
fn a_class_is_wrong_until_it_has_a_prototype_and_then_keeps_it() {
    let trial = trial().set(&["partition.name=shards", "selection.name=schedule"]);
    let cohorts = |list: &str| trial.set(&[&format!("selection.cohorts={list}")]).run();
    let unknown = cohorts("[[], [], []]").score(0);
    assert_eq!(unknown.correct, 0);
    assert!((unknown.loss() - 10f64.ln()).abs() < 1e-9);

    let run = cohorts("[[0], [1], [0]]");
    let [first, second, third] = [0, 1, 2].map(|round| &run.clients[round]);
    assert_eq!((first.bytes_down, second.bytes_down), (0, first.bytes_up));
    assert!(third.bytes_down > first.bytes_up.max(second.bytes_up));
    assert!(run.score(0).loss().is_finite());
}

#[test]
fn each_task_has_prototypes_of_its_own() {
    let tasks = ["tasks.name=split", "tasks.count=2", "rounds=2"];
    let keys = [
        "partition.holdout=0.2",
        "local.epochs=5",
        "local.batch_size=10",
    ];
    let run = trial().set(&tasks).set(&keys).run();
    let is_sent = Vec::from_iter(run.rounds.iter().map(|it| it.bytes_down > 0));
    assert_eq!(is_sent, [false, true, false, true]);
    assert!(run.summary.personal.unwrap().weighted > 0.8);
}
