//! The selectors.

use std::collections::BTreeSet;

use fl_testing::{Finished, Trial};

use crate::{cohort, fedavg};

fn learning(name: &str, seats: usize) -> Trial {
    let keys = [
        "data.validation=0.1",
        "contribution.metric=loss",
        "partition.name=iid",
    ];
    let (name, seats) = (
        format!("selection.name={name}"),
        format!("selection.per_round={seats}"),
    );
    fedavg().set(&keys).set(&[&name, &seats, "rounds=12"])
}

fn seen(run: &Finished, rounds: impl Iterator<Item = usize>) -> BTreeSet<usize> {
    rounds.flat_map(|round| cohort(run, round)).collect()
}

#[test]
fn uniform_cohorts_vary_by_round_and_not_by_algorithm() {
    let trial = fedavg().set(&[
        "selection.name=uniform",
        "selection.per_round=2",
        "rounds=20",
    ]);
    let (run, other) = (trial.run(), trial.set(&["algorithm.name=scaffold"]).run());
    assert!(
        (1..=20).all(|it| cohort(&run, it).len() == 2 && cohort(&run, it) == cohort(&other, it))
    );
    assert_eq!(seen(&run, 1..=20).len(), 6);
}

#[test]
fn a_bandit_keeps_the_best_by_latest_score_and_explores_with_its_other_seats() {
    let run = learning("bandit", 3).run();
    let first = run.clients[..3]
        .iter()
        .max_by(|a, b| a.contribution.partial_cmp(&b.contribution).unwrap());
    let again: Vec<_> = seen(&run, 1..2)
        .intersection(&seen(&run, 2..3))
        .copied()
        .collect();
    assert_eq!(again, [first.unwrap().client]);
    assert_eq!(seen(&run, 1..=3).len(), 6);
    assert!(run.rounds.iter().all(|round| round.clients == 3));
}

#[test]
fn a_bandit_with_one_seat_still_explores() {
    let run = learning("bandit", 1).run();
    assert_eq!((run.clients.len(), seen(&run, 1..=12).len()), (12, 6));
}

#[test]
fn ucb_tries_everyone_once_and_then_shuns_corrupted_clients() {
    let run = learning("ucb", 3)
        .set(&["corruption.share=0.34", "local.batch_size=10"])
        .run();
    assert_eq!(seen(&run, 1..=2).len(), 6);
    let corrupted = run.saved.federation().unwrap().holdings().corrupted;
    let picks = run
        .clients
        .iter()
        .filter(|line| corrupted.contains(&line.client));
    // Chance alone would pick them 12 times.
    assert!(picks.count() <= 6);
}

#[test]
fn resume_restores_a_selectors_state_and_one_without_scores_is_refused() {
    for name in ["bandit", "ucb"] {
        let trial = learning(name, 2);
        let resumed = trial.workers(5).interrupted_after(&[1, 2, 5]).run();
        trial.workers(1).run().assert_same(&resumed, name);
        let bare = fedavg().set(&[&format!("selection.name={name}")]);
        bare.assert_refused("add a [contribution] section");
    }
}
