//! Contribution scores, and the corrupted clients that they should find.

use fl_core::data::{Partitioner, Pool};
use fl_core::{Result, Stream, settings};
use fl_engine::RunFolder;
use fl_testing::{Finished, Trial};

use crate::fedavg;

fn scored() -> Trial {
    fedavg().set(&["data.validation=0.1", "contribution.metric=loss"])
}

fn scores(run: &Finished, round: usize) -> Vec<f64> {
    let lines = run.clients.iter().filter(|line| line.round == round);
    lines.map(|line| line.contribution.unwrap()).collect()
}

#[test]
fn shapley_scores_sum_to_the_rounds_gain_and_scoring_does_not_change_training() {
    for key in [
        "algorithm.name=fedavg",
        "algorithm.name=scaffold",
        "contribution.permutations=3",
    ] {
        let run = scored().set(&[key]).run();
        let gain = run.rounds[0].validation_loss.unwrap() - run.rounds[1].validation_loss.unwrap();
        assert!(
            (scores(&run, 2).iter().sum::<f64>() - gain).abs() < 1e-5,
            "{key}"
        );
        let total: f64 = (1..=3).map(|round| scores(&run, round)[4]).sum();
        assert!((run.summary.contributions[&4] - total).abs() < 1e-12);
    }
    assert_eq!(
        scored()
            .run()
            .distance(&fedavg().set(&["data.validation=0.1"]).run()),
        0.0
    );
}

settings! {
    /// Clients 0 and 2 hold the same rows.
    struct Twins {}
}

impl Partitioner for Twins {
    fn split(&self, pool: Pool, _: &mut Stream) -> Result<Vec<Vec<u32>>> {
        Ok([0..90, 90..400, 0..90, 400..440]
            .map(|rows| pool.rows[rows].to_vec())
            .into())
    }
}

#[test]
fn twins_score_alike() {
    let twins = scored().register(|registry| registry.partitions.add::<Twins>("twins"));
    let twins = twins.set(&["partition.name=twins", "local.shuffle=false"]);
    for name in ["contribution.name=shapley", "contribution.name=banzhaf"] {
        let scores = scores(&twins.set(&[name]).run(), 1);
        assert!((scores[0] - scores[2]).abs() < 1e-6, "{scores:?}");
        assert!((scores[0] - scores[1]).abs() > 1e-3, "{scores:?}");
    }
}

#[test]
fn sampled_scores_lie_near_the_exact_ones_by_their_own_error() {
    let (exact, sampled) = (
        scored().run(),
        scored().set(&["contribution.permutations=200"]),
    );
    let run = sampled.run();
    for (exact, sampled) in exact.clients.iter().zip(&run.clients) {
        let miss = sampled.contribution.unwrap() - exact.contribution.unwrap();
        assert!(
            miss.abs() < 4.0 * sampled.contribution_error.unwrap(),
            "{sampled:?}"
        );
    }
    run.assert_same(&sampled.workers(1).run(), "sampled scores");
}

#[test]
fn with_groups_scores_are_taken_within_each_group() {
    let grouped = scored()
        .set(&["groups.members=[[0, 1, 2], [3, 4, 5]]"])
        .run();
    let alone = scored()
        .set(&["selection.name=schedule", "selection.cohorts=[[3, 4, 5]]"])
        .run();
    assert_eq!(scores(&grouped, 1)[3..], scores(&alone, 1));
}

#[test]
fn corrupted_clients_score_below_all_the_others() {
    let base = scored().set(&[
        "partition.name=iid",
        "local.batch_size=10",
        "corruption.share=0.34",
    ]);
    for damage in [
        &["corruption.name=flip-labels"][..],
        &["corruption.name=noisy-features", "corruption.noise=3"],
    ] {
        let run = base.set(damage).run();
        let corrupted = RunFolder::open(run.path())
            .unwrap()
            .holdings()
            .unwrap()
            .unwrap()
            .corrupted;
        let mut ranking = Vec::from_iter(run.summary.contributions.clone());
        ranking.sort_by(|a, b| a.1.total_cmp(&b.1));
        assert_eq!(corrupted.len(), 2);
        assert!(
            ranking[..2].iter().all(|(id, _)| corrupted.contains(id)),
            "{damage:?} {ranking:?}"
        );
    }
}

#[test]
fn scores_that_cannot_be_taken_are_refused() {
    fedavg()
        .set(&["contribution.name=shapley"])
        .assert_refused("never on the test set");
    let large = scored().set(&["partition.clients=13", "rounds=1"]);
    large.assert_refused("the limit is 12 clients");
    assert_eq!(
        large
            .set(&["groups.count=4"])
            .run()
            .summary
            .contributions
            .len(),
        13
    );
    let banzhaf = scored().set(&["contribution.name=banzhaf", "contribution.permutations=5"]);
    banzhaf.assert_refused("belongs to \"shapley\"");
}
