//! Graph learning's claims. `fixtures/make.py` made the graph and PyTorch's answers.

mod own_network;

use std::path::Path;

use fl_core::config::Config;
use fl_testing::{Trial, conformance_on_graphs};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
const MODES: [&str; 3] = [
    "algorithm.exchange=every-round",
    "algorithm.exchange=lazy",
    "algorithm.exchange=none",
];

fn trial() -> Trial {
    let config = Config::load(&Path::new(FIXTURES).join("graph.toml")).unwrap();
    Trial::new(fl_fed_gnn::register).config(config)
}

#[test]
fn it_conforms_in_every_mode() {
    for mode in MODES {
        conformance_on_graphs(fl_fed_gnn::register, "fed-gnn", &[mode]);
    }
}

#[test]
fn one_client_equals_pytorch_and_four_with_every_round_equal_one() {
    for model in ["gcn", "sage"] {
        let (name, init) = (
            format!("model.name={model}"),
            format!("model.init={FIXTURES}/{model}.safetensors"),
        );
        let four = trial().set(&[&name, &init]);
        let one = four.set(&["partition.clients=1"]).run();
        one.assert_matches(&std::fs::read_to_string(format!("{FIXTURES}/{model}.json")).unwrap());
        assert!(four.run().distance(&one) < 1e-5, "{model}");
        assert!(four.set(&[MODES[2]]).run().distance(&one) > 1e-3, "{model}");
        assert!(
            four.set(&[MODES[2], "partition.clients=1"])
                .run()
                .distance(&one)
                < 1e-5
        );

        let lazy = four.set(&[MODES[1]]);
        assert!(
            lazy.run()
                .distance(&lazy.set(&["partition.clients=1"]).run())
                < 1e-5,
            "{model}"
        );
    }
}

#[test]
fn bytes_are_those_counted_by_hand() {
    // Client 0 holds a and b, and client 1 holds c and d. The cut edges are a-c and b-c, so a, b
    // and c each cross once: three rows up, and three down.
    let folder = tempfile::tempdir().unwrap();
    let keys = [
        (
            "data.path",
            "nodes.csv",
            "id,x,y,label,split\na,1,2,0,train\nb,3,1,1,train\nc,2,2,0,test\nd,0,1,1,train\n",
        ),
        ("data.edges", "edges.csv", "a,b\na,c\nb,c\nc,d\n"),
        (
            "partition.path",
            "split.json",
            r#"{"0": [0, 1], "1": [2, 3]}"#,
        ),
    ];
    let keys = keys.map(|(key, file, text)| {
        std::fs::write(folder.path().join(file), text).unwrap();
        format!("{key}={}", folder.path().join(file).display())
    });
    let tiny = trial().set(&["partition.name=file", "model.hidden=[5]", "rounds=3"]);
    let tiny = tiny.set(&keys.each_ref().map(String::as_str));
    let (features, hidden, model) = (3 * 2 * 4, 3 * 5 * 4, (3 * 5 + 6 * 2) * 4);

    // Features, hidden rows, their gradients, and hidden rows again to validate.
    let every = tiny.run();
    for round in &every.rounds {
        assert_eq!(round.bytes_up_by_kind["embeddings"], features + 3 * hidden);
        assert_eq!(
            round.bytes_down_by_kind["embeddings"],
            features + 3 * hidden
        );
        assert_eq!(round.bytes_up_by_kind["gradient"], 2 * model);
        assert_eq!(round.bytes_down_by_kind["model"], 2 * 2 * model);
    }
    assert_eq!(every.summary.bytes_up_by_kind["node_ids"], 6 * 4);
    assert_eq!(
        every.clients[1].bytes_up_by_kind["embeddings"],
        (2 + 2 * 5 + 2 * 5) * 4
    );

    for rounds in ["rounds=1", "rounds=7"] {
        let lazy = tiny.set(&[MODES[1], rounds]).run().summary;
        assert_eq!(lazy.bytes_up_by_kind["embeddings"], features + hidden);
        assert_eq!(lazy.bytes_down_by_kind["embeddings"], features + hidden);
    }
    let none = tiny.set(&[MODES[2]]).run().summary;
    assert_eq!(
        (none.bytes_up, none.bytes_down),
        (3 * 2 * model, 3 * 4 * model)
    );
}

#[test]
fn each_clients_time_is_reported_by_phase() {
    let phases = Vec::from_iter(trial().run().clients[4].seconds.keys().cloned()).join(" ");
    let due = "compute_embeddings embedding_exchange gradient_reduction load metric_reduction train validate";
    assert_eq!(phases, due);
}

#[test]
fn it_resumes_exactly_in_the_middle_of_any_layer() {
    let noisy = trial().set(&["model.dropout=0.3", "data.validation=0.2", "rounds=3"]);
    let lazy = noisy.set(&[MODES[1]]);
    let whole = lazy.run();
    assert_eq!(whole.rounds.len(), 3 * 3);
    whole.assert_same(
        &lazy.interrupted_after(&[1, 2, 3, 4, 5, 6, 7, 8]).run(),
        "between rounds",
    );
    for trial in [lazy, noisy] {
        for exchange in ["compute_embeddings", "train", "validate"] {
            trial
                .run()
                .assert_same(&trial.interrupted_in(exchange).run(), exchange);
        }
    }
}

#[test]
fn the_weights_with_the_best_validation_accuracy_are_kept() {
    let trial = trial().set(&["data.validation=0.4", "algorithm.server_lr=0.1"]);
    let run = trial.set(&["rounds=30"]).run();
    let latest = Vec::from_iter(
        run.rounds
            .iter()
            .map(|it| it.figures["latest_validation_accuracy"]),
    );
    let best = latest.iter().copied().fold(0.0, f64::max);
    let round = 1 + latest.iter().position(|&it| it == best).unwrap();
    assert!(round < 30 && run.summary.validation_accuracy == Some(best));
    let stopped = trial.set(&[&format!("rounds={round}")]).run();
    assert_eq!(run.distance(&stopped), 0.0);
    assert_eq!(run.summary.test_accuracy, stopped.summary.test_accuracy);
}

#[test]
fn with_clients_missing_the_scores_are_still_the_saved_models_on_the_whole_graph() {
    let absences = [
        &["selection.name=uniform", "selection.per_round=2"][..],
        &["network.dropout=0.3"],
    ];
    for (mode, scored_as) in MODES.into_iter().zip([MODES[0], MODES[0], MODES[2]]) {
        for absence in absences {
            let whole = trial().set(&["data.validation=0.2"]);
            let partial = whole.set(&[mode]).set(absence);
            let run = partial.run();
            let init = format!(
                "model.init={}",
                run.path().join("model.safetensors").display()
            );
            let still = [scored_as, &init, "rounds=1", "algorithm.server_lr=1e-12"];
            let (found, due) = (&run.summary, whole.set(&still).run().summary);
            assert_eq!(found.test_accuracy, due.test_accuracy, "{mode} {absence:?}");
            assert_eq!(found.validation_accuracy, due.validation_accuracy);
            assert!((found.test_loss.unwrap() - due.test_loss.unwrap()).abs() < 1e-5);

            let rarely = partial.set(&["eval.every=100"]).run();
            assert_eq!(run.distance(&rarely), 0.0, "scoring steers {mode}");
            assert_eq!(found.bytes_up, rarely.summary.bytes_up);
        }
    }
}

#[test]
fn what_makes_no_sense_on_a_graph_is_refused() {
    let fedavg = trial()
        .register(fl_fedavg::register)
        .set(&["algorithm.name=fedavg"]);
    fedavg.assert_refused("would train on the test nodes");
    trial()
        .set(&["model.name=mlp"])
        .assert_refused("these suit the data: gcn, sage");
    trial()
        .set(&["local.lr=0.5"])
        .assert_refused("would have no effect");
    trial()
        .set(&["partition.holdout=0.2"])
        .assert_refused("out of the graph");
    trial()
        .set(&["corruption.share=0.5"])
        .assert_refused("on a graph");
    trial()
        .set(&["tasks.name=permuted"])
        .assert_refused("on a graph");
    Trial::new(fl_fed_gnn::register).assert_refused("needs a graph's data");
}
