//! PI-Fed's claims. Its known answers are among the CLI's tests.

use fl_core::{Params, Part};
use fl_pi_fed::importance;
use fl_testing::{Finished, Trial, conformance};

const OTHER_MODES: [&str; 2] = ["algorithm.importance=all-heads", "algorithm.mask=client"];

fn tasks(count: usize) -> Trial {
    let trial = Trial::new(fl_pi_fed::register).register(fl_fedavg::register);
    trial.set(&["tasks.name=split", &format!("tasks.count={count}")])
}

fn fedavg(trial: &Trial) -> Finished {
    (trial.set(&["algorithm.name=fedavg", "algorithm.weighting=uniform"])).run()
}

fn masks(run: &Finished) -> Params {
    let bytes = std::fs::read(run.path().join("importance.safetensors")).unwrap();
    let trunk = run.model().select(|entry| entry.part() == Part::Trunk);
    Params::from_safetensors(&bytes, trunk.layout()).unwrap()
}

#[test]
fn it_conforms_in_every_mode() {
    conformance(fl_pi_fed::register, "pi-fed", &[]);
    conformance(fl_pi_fed::register, "pi-fed", &OTHER_MODES);
}

#[test]
fn importance_is_the_tanh_of_the_standardised_gradient_and_never_nan() {
    let m = importance(&Params::from_named(&[
        ("spread", &[4], &[1.0, 2.0, 3.0, 6.0]),
        ("single", &[1], &[5.0]),
        ("constant", &[3], &[0.1; 3]),
    ]));
    for (found, expected) in m.values(0).iter().zip([0.728639, 0.432453, 0.0, 0.882891]) {
        assert!((found - expected).abs() < 1e-6, "{m:?}");
    }
    assert_eq!(*m.values(1), [0.0]);
    assert_eq!(*m.values(2), [0.0; 3]);
}

#[test]
fn with_a_single_task_it_is_uniform_fedavg() {
    let reference = fedavg(&tasks(1));
    assert_eq!(tasks(1).run().distance(&reference), 0.0);
    assert_eq!(tasks(1).set(&OTHER_MODES).run().distance(&reference), 0.0);
}

#[test]
fn with_several_tasks_the_mask_and_each_option_change_the_result() {
    let plain = tasks(3).run();
    assert!(plain.distance(&fedavg(&tasks(3))) > 1e-3);
    for option in OTHER_MODES {
        assert!(
            tasks(3).set(&[option]).run().distance(&plain) > 1e-3,
            "{option}"
        );
    }
}

#[test]
fn for_one_plain_step_a_mask_at_the_client_is_a_mask_at_the_server() {
    // A third task would tell them apart, since importance is taken at y, which only one masks.
    let trial = tasks(2).set(&["local.steps=1"]);
    let at_client = trial.set(&["algorithm.mask=client"]).run();
    assert!(at_client.distance(&trial.run()) < 1e-5);
    assert!(at_client.distance(&fedavg(&trial)) > 1e-3);
}

#[test]
fn so_it_is_for_one_step_of_any_optimiser() {
    for keys in [
        &["local.optimizer=adam"][..],
        &["local.optimizer=adamw", "local.weight_decay=0.5"],
        &["local.weight_decay=0.5"],
        &["local.clip_norm=0.1"],
    ] {
        let trial = tasks(2)
            .set(&["local.steps=1", "local.lr=0.02", "rounds=1"])
            .set(keys);
        let at_client = trial.set(&["algorithm.mask=client"]).run();
        assert!(at_client.distance(&trial.run()) < 1e-6, "{keys:?}");
        assert!(at_client.distance(&fedavg(&trial)) > 1e-5, "{keys:?}");
    }
}

#[test]
fn under_adam_the_client_mask_forgets_far_less_than_fedavg() {
    let config = "rounds = 6
        algorithm = { name = 'pi-fed', mask = 'client' }
        tasks = { name = 'permuted', count = 4 }
        local = { optimizer = 'adam', lr = 0.003 }";
    let trial =
        tasks(4).config(fl_core::config::Config::parse(config, "adam.toml".as_ref()).unwrap());
    let lost = |run: Finished| -run.summary.continual.unwrap().backward_transfer;
    let (masked, plain) = (lost(trial.run()), lost(fedavg(&trial)));
    assert!(plain > 0.15 && masked < plain / 2.0, "{masked} and {plain}");
}

#[test]
fn a_task_that_ends_with_no_reply_is_recorded_as_unprotected() {
    let cohorts = [
        "selection.name=schedule",
        "selection.cohorts=[[0, 1], [], [2], [3]]",
    ];
    let figures = tasks(2)
        .set(&cohorts)
        .set(&["rounds=2"])
        .run()
        .summary
        .figures;
    let unprotected = figures
        .keys()
        .filter(|name| name.starts_with("unprotected"));
    assert_eq!(Vec::from_iter(unprotected), ["unprotected_task.0"]);
}

#[test]
fn it_resumes_exactly_when_stopped_within_an_importance_pass() {
    for trial in [tasks(3), tasks(3).set(&OTHER_MODES)] {
        let (whole, resumed) = (trial.run(), trial.interrupted_in("importance").run());
        whole.assert_same(&resumed, "it resumes exactly");
        assert!(masks(&whole) == masks(&resumed));
    }
}

#[test]
fn each_pass_is_accounted_for_and_reports_the_saved_masks_means() {
    let run = tasks(2).run();
    let m = masks(&run);
    for round in &run.rounds {
        let passed = round.round % 3 == 0;
        let bytes = passed.then(|| round.clients as u64 * m.bytes());
        assert_eq!(round.bytes_up_by_kind.get("importance").copied(), bytes);
        assert_eq!(round.client_seconds.contains_key("importance"), passed);
        assert_eq!(round.figures.contains_key("importance.layers.0"), passed);
    }
    let [first, last] = [2, 5].map(|round| run.rounds[round].figures["importance.layers.0"]);
    assert!(0.0 < first && first < last);
    assert!((last - m.sum() / m.len() as f64).abs() < 1e-6);
}

#[test]
fn a_client_with_no_rows_of_a_task_sits_it_out() {
    let skewed = [
        "partition.name=labels",
        "partition.per_client=1",
        "partition.clients=10",
    ];
    let run = tasks(5).set(&skewed).set(&["rounds=1"]).run();
    assert!(run.rounds.iter().all(|round| round.clients == 2));
    assert!(masks(&run).is_finite());
}

#[test]
fn more_tasks_than_the_classes_allow_are_refused() {
    tasks(11).assert_refused("classes");
}
