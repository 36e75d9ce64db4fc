//! Differential privacy and secure aggregation, with algorithms that declare nothing true.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use fl_core::prelude::*;
use fl_testing::{Finished, Trial};
use serde::{Deserialize, Serialize};

const CENTRAL: [&str; 3] = [
    "privacy.name=central",
    "privacy.clip=0.5",
    "privacy.noise_multiplier=2",
];
const DP_SGD: [&str; 3] = [
    "privacy.name=dp-sgd",
    "privacy.clip=0.5",
    "privacy.noise_multiplier=2",
];
const MASKING: [&str; 1] = ["secure_aggregation.name=masking"];

fn trial() -> Trial {
    let trial = crate::fedavg()
        .register(fl_compression::register)
        .register(fl_objectives::register)
        .register(fl_privacy::register)
        .register(fl_masking::register);
    trial.register(|registry| registry.algorithms.add::<Sly>("sly"))
}

/// What the run has added to its starting weights.
fn change(run: &Finished, trial: &Trial) -> Params {
    let still = trial
        .set(&["rounds=1", "local.lr=1e-30", "privacy.noise_multiplier=0"])
        .run();
    run.model() - still.model()
}

/// Checks that the values are independent normal draws with this standard deviation, as far as a few moments tell.
#[track_caller]
fn assert_noise(noise: &Params, deviation: f64) {
    let values = Vec::from_iter(
        (0..noise.entries().len())
            .flat_map(|it| noise.values(it).into_owned())
            .map(|it| f64::from(it) / deviation),
    );
    let mean = |terms: &mut dyn Iterator<Item = f64>| terms.sum::<f64>() / values.len() as f64;
    let moments = [1, 2, 4].map(|power| mean(&mut values.iter().map(|it| it.powi(power))));
    let next = mean(&mut values.windows(2).map(|it| it[0] * it[1]));
    assert!(
        values.len() > 20_000 && moments[0].abs() < 0.02 && next.abs() < 0.02,
        "{moments:?}, {next}"
    );
    assert!(
        (moments[1] - 1.0).abs() < 0.03 && (moments[2] - 3.0).abs() < 0.2,
        "{moments:?}"
    );
}

#[test]
fn central_noise_is_z_times_the_clip_over_the_expected_cohort_in_empty_rounds_too() {
    let base = trial()
        .set(&CENTRAL)
        .set(&["model.hidden=[400]", "rounds=4", "local.lr=1e-30"]);
    for (keys, expected, cohorts) in [
        (&[][..], 6.0, 24..25),
        (
            &["selection.name=poisson", "selection.rate=0.5"],
            3.0,
            1..24,
        ),
        (
            &["selection.name=poisson", "selection.rate=0.001"],
            0.006,
            0..1,
        ),
        (&["network.dropout=1"], 6.0, 0..1),
        (&MASKING, 6.0, 24..25),
        (&[MASKING[0], "network.dropout=1"], 6.0, 0..1),
    ] {
        let (trial, run) = (base.set(keys), base.set(keys).run());
        assert!(
            cohorts.contains(&run.rounds.iter().map(|it| it.clients).sum::<usize>()),
            "{keys:?}"
        );
        // Four rounds' noise has twice the deviation of one's, unless they have the same.
        assert_noise(&change(&run, &trial), 2.0 * 2.0 * 0.5 / expected);
        assert!(
            run.rounds
                .windows(2)
                .all(|it| it[0].epsilon.unwrap() < it[1].epsilon.unwrap()),
            "{keys:?}"
        );
    }
}

#[test]
fn dp_sgd_adds_its_noise_in_every_step_whatever_the_sample() {
    let keys = [
        "partition.name=iid",
        "partition.clients=1",
        "model.hidden=[400]",
        "rounds=2",
        "local.steps=8",
        "local.lr=0.25",
    ];
    // The gradients are nothing beside this noise. A third of the batches of 1 are empty.
    let base = trial().set(&keys).set(&[
        "privacy.name=dp-sgd",
        "privacy.clip=1e-6",
        "privacy.noise_multiplier=1e4",
    ]);
    for batch in [1, 20] {
        let trial = base.set(&[&format!("local.batch_size={batch}")]);
        assert_noise(
            &change(&trial.run(), &trial),
            0.25 * 4.0 * 1e-2 / f64::from(batch),
        );
    }
}

#[test]
fn one_more_client_or_row_moves_the_sum_by_at_most_the_clip() {
    let folder = tempfile::tempdir().unwrap();
    let rows = String::from_iter(
        (0..24).map(|it| format!("{},{},{},{}\n", it % 4, it % 5, it % 7, it % 3)),
    );
    // The sum over `count` units, from one round on those rows and `more`.
    let sum = |more: &str, count: f64, keys: &[&str]| {
        let path = folder.path().join("rows.csv");
        std::fs::write(&path, format!("client,a,b,label\n{rows}{more}")).unwrap();
        let data = [
            "data.name=csv",
            &format!("data.path={}", path.display()),
            "data.test=0",
            "data.scale=none",
            "data.client=client",
        ];
        let trial = trial().set(&data).set(&[
            "partition.name=natural",
            "rounds=1",
            "local.lr=1",
            "local.batch_size=full",
            "privacy.noise_multiplier=0",
        ]);
        let trial = trial.set(&[keys[0], "privacy.clip=0.5"]).set(&keys[1..]);
        change(&trial.run(), &trial) * count
    };
    for keys in [
        &[CENTRAL[0]][..],
        &[CENTRAL[0], MASKING[0]],
        &[
            CENTRAL[0],
            "compression.name=quantize",
            "compression.bits=2",
        ],
    ] {
        let moved = (sum("9,-900,4000,0\n9,900,-4000,1\n", 5.0, keys) - &sum("", 4.0, keys)).norm();
        assert!((0.499..0.5001).contains(&moved), "{keys:?}: {moved}");
    }
    for objective in [
        "objective.name=classification",
        "objective.class_weights=[1,50,0.1]",
    ] {
        let keys = [DP_SGD[0], objective];
        let moved =
            (sum("0,-900,4000,0\n0,1,1,1\n", 26.0, &keys) - &sum("0,1,1,1\n", 25.0, &keys)).norm();
        assert!((0.499..0.5001).contains(&moved), "{objective}: {moved}");
    }
}

#[test]
fn under_masking_one_more_client_leaves_the_others_rounding_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("split.json");
    let keys = [
        "partition.name=file",
        &format!("partition.path={}", path.display()),
        "rounds=1",
        "local.shuffle=false",
        "privacy.noise_multiplier=0",
    ];
    let trial = trial().set(&keys).set(&[
        "privacy.clip=0.01",
        "secure_aggregation.neighbours=2",
        "secure_aggregation.range=1e4",
    ]);
    let sum = |last: &[usize]| {
        let split = Vec::from_iter((0..40).map(|it| vec![it]).chain([last.into()]));
        std::fs::write(&path, format!("{split:?}")).unwrap();
        trial.run().model() * 41.0
    };
    let moved = (sum(&[40]) - &sum(&[])).norm();
    assert!((0.0099..0.01001).contains(&moved), "{moved}");
}

#[test]
fn the_seed_decides_which_masked_rounds_are_abandoned() {
    let keys = [
        "partition.name=iid",
        "partition.clients=12",
        "rounds=12",
        "local.steps=1",
        "network.dropout=0.2",
        "secure_aggregation.neighbours=4",
    ];
    let trial = trial().set(&keys);
    let run = trial.run();
    assert!((1..12).contains(&run.summary.abandoned_rounds.unwrap()));
    run.assert_same(&trial.run(), "the graph is the same");
}

#[test]
fn workers_resume_and_encoding_change_no_byte_and_no_epsilon() {
    for keys in [
        &CENTRAL[..],
        &DP_SGD,
        &MASKING,
        &[&CENTRAL[..], &MASKING].concat(),
        &[&DP_SGD[..], &MASKING].concat(),
    ] {
        let trial = trial().set(keys).set(&[
            "selection.name=poisson",
            "selection.rate=0.8",
            "model.dropout=0.1",
        ]);
        let first = trial.run();
        for other in [
            trial.workers(1),
            trial.encoded(),
            trial.interrupted_after(&[1, 2]),
            trial.interrupted_in("train"),
        ] {
            let other = other.run();
            assert!(first.model() == other.model(), "{keys:?}");
            assert_eq!(
                (first.summary.epsilon, first.summary.train_loss),
                (other.summary.epsilon, other.summary.train_loss)
            );
        }
    }
}

#[test]
fn masking_gives_the_survivors_mean_and_loss_and_keeps_each_clients_own() {
    let plain = trial().set(&["network.dropout=0.15", "partition.clients=25", "rounds=1"]);
    let (masked, plain) = (plain.set(&MASKING).run(), plain.run());
    let [own, due] = [&masked, &plain].map(|it| &it.rounds[0]);
    assert!(masked.distance(&plain) < 1e-6 && own.dropped == due.dropped && own.dropped > 0);
    assert!((own.train_loss.unwrap() - due.train_loss.unwrap()).abs() < 1e-4);
    assert!(masked.clients.iter().all(|it| it.train_loss.is_none()));
    for phase in ["keys", "shares", "masked_update", "unmasking"] {
        assert!(
            own.bytes_up_by_kind[phase] > 0
                && own.client_seconds[phase] > 0.0
                && own.server_seconds[phase] > 0.0
        );
    }
    assert!(!own.bytes_up_by_kind.contains_key("model"));
}

#[test]
fn a_clients_epsilon_covers_its_own_steps_and_a_budget_is_spent_and_not_passed() {
    let schedule = [
        "selection.name=schedule",
        "selection.cohorts=[[0],[1],[0,1],[2]]",
        "rounds=4",
    ];
    let base = trial()
        .set(&["partition.name=iid", "partition.clients=3"])
        .set(&schedule);
    let spent = Vec::from_iter(
        base.set(&DP_SGD)
            .run()
            .rounds
            .iter()
            .map(|it| it.epsilon.unwrap()),
    );
    assert!(
        spent[1] < 1.01 * spent[0] && spent[2] > 1.3 * spent[1] && spent[3] == spent[2],
        "{spent:?}"
    );
    for trial in [
        base.set(&DP_SGD[..1]),
        base.set(&[DP_SGD[0], "algorithm.name=sly", "algorithm.trick=twice"]),
        trial().set(&CENTRAL[..1]),
    ] {
        let epsilon = trial
            .set(&["privacy.epsilon=3"])
            .run()
            .summary
            .epsilon
            .unwrap();
        assert!((2.99..=3.0).contains(&epsilon), "{epsilon}");
    }
    let growing = base.set(&[
        DP_SGD[0],
        "privacy.epsilon=3",
        "algorithm.name=sly",
        "algorithm.trick=twice-in-round-two",
    ]);
    growing.assert_refused("the budget was not planned for");
}

/// The updates that clients of [`Sly`] have made from real rows, by its `counter`.
static UPDATES: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

#[test]
fn what_would_void_a_guarantee_is_refused_before_any_update_is_made() {
    let sly = |trick: &str| {
        trial().set(&[
            "algorithm.name=sly",
            &format!("algorithm.trick={trick}"),
            "algorithm.counter=1",
        ])
    };
    for keys in [&CENTRAL[..], &DP_SGD, &MASKING] {
        for trick in [
            "again",
            "asks-at-the-end",
            "asks-in-evaluation",
            "hides-a-refusal",
        ] {
            sly(trick).set(keys).assert_refused("second exchange");
        }
        sly("none")
            .set(keys)
            .set(&["contribution.name=banzhaf", "data.validation=0.1"])
            .assert_refused("one client's update");
        sly("none")
            .set(keys)
            .set(&["groups.count=2"])
            .assert_refused("one sum of the whole cohort");
    }
    for keys in [&CENTRAL[..], &MASKING] {
        sly("one-by-one").set(keys).assert_refused("one by one");
    }
    for keys in [CENTRAL, DP_SGD] {
        sly("none")
            .set(&keys)
            .set(&[
                "model.name=convnet",
                "model.channels=[3]",
                "model.norm=batch",
            ])
            .assert_refused("model.norm");
    }
    for trick in ["reads-labels", "takes-a-gradient", "scores"] {
        sly(trick).set(&DP_SGD).assert_refused("read their rows");
    }
    for trick in ["own-loss", "sees-batches"] {
        sly(trick).set(&DP_SGD).assert_refused("sees a whole batch");
    }
    sly("none")
        .set(&CENTRAL)
        .set(&["selection.name=uniform", "selection.per_round=2"])
        .assert_refused("poisson");
    sly("none")
        .set(&MASKING)
        .set(&["compression.name=top-k"])
        .assert_refused("uniform noise");
    sly("none")
        .set(&MASKING)
        .set(&["secure_aggregation.threshold=7"])
        .assert_refused("needs 7 clients");
    assert_eq!(UPDATES[1].load(SeqCst), 0);

    // What no rehearsal shows is refused when it comes.
    sly("asks-in-round-two")
        .set(&CENTRAL)
        .assert_refused("second exchange");
    assert_eq!(UPDATES[1].load(SeqCst), 12);
    sly("reads-in-round-two")
        .set(&DP_SGD)
        .assert_refused("read their rows");
    sly("one-by-one").set(&DP_SGD).run();
}

#[test]
fn under_central_privacy_a_server_cannot_count_who_was_drawn() {
    let run = trial()
        .set(&CENTRAL)
        .set(&[
            "algorithm.name=sly",
            "selection.name=poisson",
            "selection.rate=0.5",
            "rounds=6",
        ])
        .run();
    assert!(
        run.rounds.iter().all(|it| it.figures["members"] == 3.0)
            && run.rounds.iter().any(|it| it.clients != 3)
    );
}

settings! {
    /// FedAvg with a trick, which it does not own up to.
    struct Sly {
        /// The trick.
        trick: String = "none".into();
        /// Which of `UPDATES` it adds to.
        counter: usize = 0;
    }
}

message! {
    struct Question {}
}

#[derive(Clone, Serialize, Deserialize)]
struct SlyServer(Sly, Params);

impl Algorithm for Sly {
    type Server = SlyServer;

    fn server(&self, setup: &Setup) -> Result<SlyServer> {
        Ok(SlyServer(self.clone(), setup.initial().clone()))
    }

    fn client(&self, _: &Setup) -> Result<Self> {
        Ok(self.clone())
    }

    fn capabilities(&self) -> Capabilities {
        fl_fedavg::FedAvg::default().capabilities()
    }
}

impl Server for SlyServer {
    type Client = Sly;

    fn round(&mut self, cohort: &mut Cohort<Sly>) -> Result<()> {
        let (Self(sly, x), round) = (self.clone(), cohort.round().number());
        if sly.trick == "one-by-one" {
            return cohort.train(
                |_| x.clone(),
                |_, update| {
                    self.1.add_scaled(0.1, update.delta());
                    Ok(())
                },
            );
        }
        self.1 += &cohort
            .mean_update(|_| x.clone(), |_| 1.0)?
            .unwrap_or_else(|| x.zeros_like());
        cohort.record("members", cohort.members().len() as f64);
        match (&*sly.trick, round) {
            ("again", _) => cohort.mean_update(|_| x.clone(), |_| 1.0).map(drop),
            ("asks-at-the-end", 3) | ("asks-in-round-two", 2) => {
                cohort.exchange(|_| Question {}, |_, _| Ok(()))
            }
            ("hides-a-refusal", _) => cohort.exchange(|_| Question {}, |_, _| Ok(())).or(Ok(())),
            _ => Ok(()),
        }
    }

    fn evaluate(&mut self, everyone: &mut Cohort<Sly>) -> Result<Evaluation> {
        if self.0.trick == "asks-in-evaluation" {
            everyone.measure(|it| it.exchange(|_| Question {}, |_, _| Ok(())))?;
        }
        Ok(Evaluation::default())
    }

    fn model(&self) -> &Params {
        &self.1
    }
}

impl Client for Sly {
    type Request = Params;
    type Reply = Update;

    fn train(&mut self, x: Params, context: &mut Context) -> Result<Update> {
        let (round, local) = (context.round().number(), context.local());
        match (&*self.trick, round) {
            ("reads-labels", _) | ("reads-in-round-two", 2) => drop(local.rows().class_counts()),
            ("takes-a-gradient", _) => drop(local.gradient(&x)),
            ("scores", _) => drop(local.score(&x)),
            ("own-loss", _) => drop(local.train(&x).loss(|it| Ok(it.loss.clone())).run()),
            ("sees-batches", _) => drop(local.train(&x).try_gradient(|_, _, _| Ok(())).run()),
            ("twice", _) | ("twice-in-round-two", 2) => drop(local.train(&x).run()?),
            _ => {}
        }
        let y = local.train(&x).run()?.model;
        UPDATES[self.counter].fetch_add(usize::from(y != x), SeqCst);
        Ok(Update::new(y - &x))
    }

    fn exchanges(exchanges: &mut Exchanges<Self>) {
        exchanges.add::<Question>("question");
    }
}

impl Answer<Question> for Sly {
    type Reply = Vec<usize>;

    fn answer(&mut self, _: Question, context: &mut Context) -> Result<Vec<usize>> {
        Ok(context.local().rows().class_counts())
    }
}
