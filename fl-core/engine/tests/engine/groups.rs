//! Two-level aggregation.

use crate::fedavg;

#[test]
fn unequal_groups_with_one_inner_round_are_flat_fedavg() {
    let flat = fedavg().set(&["selection.name=uniform", "selection.per_round=4"]);
    let grouped = flat.set(&["groups.members=[[3], [0, 5], [1, 2, 4]]"]);
    assert!(grouped.run().distance(&flat.run()) < 1e-6);
    assert!(
        grouped
            .set(&["groups.rounds=2"])
            .run()
            .distance(&flat.run())
            > 1e-3
    );
}

#[test]
fn one_group_with_inner_rounds_is_so_many_flat_rounds() {
    let base = fedavg().set(&["local.shuffle=false"]);
    let grouped = base.set(&["groups.count=1", "groups.rounds=3", "rounds=1"]);
    assert!(grouped.run().distance(&base.run()) < 1e-6);
}

#[test]
fn the_two_links_are_counted_apart_and_workers_and_resume_change_nothing() {
    let trial = fedavg().set(&["groups.count=2", "groups.rounds=3"]);
    let run = trial.run();
    let (round, model) = (&run.rounds[0], run.model().bytes());
    assert_eq!((round.bytes_down, round.bytes_up), (18 * model, 18 * model));
    assert_eq!(
        [round.cloud_bytes_down, round.cloud_bytes_up],
        [Some(2 * model); 2]
    );
    run.assert_same(&trial.workers(5).interrupted_after(&[1]).run(), "groups");
}

#[test]
fn groups_must_name_each_client_once() {
    for (key, reason) in [
        ("groups.members=[[0, 1, 2], [2, 3, 4, 5]]", "cannot overlap"),
        (
            "groups.members=[[0, 1, 2], [3, 4, 5, 6]]",
            "there is no client 6",
        ),
        (
            "groups.members=[[0, 1, 2], [3, 5]]",
            "client 4 is in no group",
        ),
        ("groups.count=7", "more than the 6 clients"),
    ] {
        fedavg().set(&[key]).assert_refused(reason);
    }
}
