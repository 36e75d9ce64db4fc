//! Bytes, time, the simulated clock and evaluation by client.

use fl_core::Score;
use fl_engine::{Personal, Spread};

use crate::fedavg;

/// The trial's 64-32-10 network.
const BYTES: u64 = 4 * (65 * 32 + 33 * 10);
const MULTIPLY_ADDS: f64 = (64 * 32 + 32 * 10) as f64;

#[test]
fn totals_are_the_sums_of_the_lines() {
    let run = fedavg().run();
    assert!(
        run.clients
            .iter()
            .all(|it| (it.bytes_down, it.bytes_up) == (BYTES, BYTES))
    );
    assert!(
        run.clients
            .iter()
            .all(|it| it.steps == it.samples.div_ceil(32) as u64)
    );
    assert_eq!(run.summary.bytes_up, 3 * 6 * BYTES);
    assert_eq!(run.summary.per_client["bytes_down"].mean, BYTES as f64);
    assert_eq!(run.summary.parameters as u64, BYTES / 4);
    let phases = |seconds: &fl_engine::Seconds| Vec::from_iter(seconds.keys().cloned()).join(" ");
    assert_eq!(phases(&run.summary.client_seconds), "load train wait");
    assert_eq!(
        phases(&run.summary.server_seconds),
        "aggregate broadcast evaluate"
    );

    let first = &run.clients[..6];
    let total: f64 = first
        .iter()
        .map(|it| it.train_loss.unwrap() * it.samples as f64)
        .sum();
    let samples: usize = first.iter().map(|it| it.samples).sum();
    assert!((run.rounds[0].train_loss.unwrap() - total / samples as f64).abs() < 1e-9);
}

#[test]
fn only_every_nth_round_and_the_last_are_evaluated_and_training_is_unaffected() {
    let (each, some) = (fedavg().run(), fedavg().set(&["eval.every=2"]).run());
    let evaluated = some.rounds.iter().map(|it| it.test_loss.is_some());
    assert_eq!(Vec::from_iter(evaluated), [false, true, true]);
    assert_eq!(each.distance(&some), 0.0);
}

#[test]
fn a_simulated_round_lasts_as_long_as_its_slowest_client() {
    let network = [
        "network.bandwidth=8",
        "network.latency=0.5",
        "network.speeds=[1, 0.001]",
    ];
    let trial = fedavg().set(&network);
    let run = trial.run();
    let mut longest: f64 = 0.0;
    for line in &run.clients[..6] {
        let flops = 2.0 * 3.0 * MULTIPLY_ADDS * line.samples as f64;
        let expected = 1.0 + 2.0 * BYTES as f64 / 1e6 + flops / [1e9, 1e6][line.client % 2];
        assert!(
            (line.simulated_seconds.unwrap() - expected).abs() < 1e-9,
            "{line:?}"
        );
        longest = longest.max(expected);
    }
    assert!((run.summary.simulated_seconds.unwrap() - 3.0 * longest).abs() < 1e-9);

    let hurried = trial.set(&["network.deadline_s=1.1"]);
    let cut = hurried.run();
    assert!(
        cut.clients
            .iter()
            .all(|it| it.dropped.is_some() == (it.client % 2 == 1))
    );
    assert_eq!(cut.rounds[0].simulated_seconds, Some(1.1));
    assert_eq!(
        (cut.rounds[0].bytes_down, cut.rounds[0].bytes_up),
        (6 * BYTES, 3 * BYTES)
    );
    let fast_ones = fedavg().set(&["selection.name=schedule", "selection.cohorts=[[0, 2, 4]]"]);
    assert_eq!(cut.distance(&fast_ones.run()), 0.0);
    cut.assert_same(&hurried.workers(1).run(), "cut-offs are reproducible");
}

#[test]
fn every_client_is_scored_on_rows_that_it_never_trained_on_at_no_cost_in_bytes() {
    let keys = [
        "partition.holdout=0.25",
        "selection.name=uniform",
        "selection.per_round=2",
    ];
    let run = fedavg().set(&keys).run();
    let (federation, last) = (run.saved.federation().unwrap(), &run.clients[12..]);
    assert_eq!(last.iter().filter(|it| it.evaluation_only).count(), 4);
    assert_eq!(
        (run.rounds[2].clients, run.rounds[2].bytes_down),
        (2, 2 * BYTES)
    );
    for line in last {
        let (train, held) = (
            &federation.clients(0)[line.client],
            &federation.holdouts(0)[line.client],
        );
        assert_eq!(held.len(), (train.len() + held.len() + 2) / 4);
        assert!(
            held.indices()
                .iter()
                .all(|row| !train.indices().contains(row))
        );
        let score = run.saved.score(run.model(), held, 0).unwrap();
        assert_eq!(line.personal_accuracy, Some(score.accuracy()));
    }
}

#[test]
fn personal_accuracy_and_spreads_are_those_worked_out_by_hand() {
    let score = |correct, count| {
        let mut score = Score::default();
        (score.correct, score.count) = (correct, count);
        score
    };
    let mut scores = vec![score(1, 1); 9];
    scores.extend([score(0, 7), score(2, 4), score(0, 0)]);
    let personal = Personal::of(&scores).unwrap();
    assert_eq!(
        [personal.mean, personal.weighted, personal.worst_tenth],
        [9.5 / 11.0, 0.55, 0.25]
    );

    let spread = Spread::of((1..=20).rev().map(f64::from).collect());
    assert_eq!(
        [spread.mean, spread.p50, spread.p90, spread.p99],
        [10.5, 10.0, 18.0, 20.0]
    );
}

#[test]
fn tensorboard_gets_one_valid_record_a_round_however_often_the_run_resumes() {
    let run = fedavg()
        .set(&["log.tensorboard=true"])
        .interrupted_after(&[1, 2])
        .run();
    let bytes = std::fs::read(run.path().join("tensorboard/events.out.tfevents.fl")).unwrap();
    let (mut rest, mut records) = (&bytes[..], Vec::new());
    while let Some((length, after)) = rest.split_first_chunk() {
        let (data, after) = after[4..].split_at(u64::from_le_bytes(*length) as usize);
        let crc = crc32c::crc32c(data);
        let masked = (crc >> 15).wrapping_add(crc << 17).wrapping_add(0xa282ead8);
        assert_eq!(after[..4], masked.to_le_bytes());
        records.push(String::from_utf8_lossy(data));
        rest = &after[4..];
    }
    assert_eq!(records.len(), 4);
    assert!(records[0].contains("brain.Event:2") && records[3].contains("test_accuracy"));
}
