//! `[privacy]` and `fl privacy`, as a user meets them.

use serde_json::Value;

use crate::network_support::*;
use crate::support::{TestDir, files_under};

const CENTRAL: &str = "--set privacy.name=central --set privacy.noise_multiplier=0.1 --set selection.name=poisson --set selection.rate=0.7";
const DP_SGD: &str = "--set privacy.name=dp-sgd --set privacy.noise_multiplier=1";
const SECRET: &str = "--set privacy.randomness=secret";

#[test]
fn the_command_finds_epsilon_and_the_noise_and_agrees_with_a_run() {
    let desk = small();
    let ask = |flags: &str| {
        serde_json::from_str::<Value>(&desk.fl(&format!("privacy --json {flags}")).ok().stdout)
            .unwrap()
    };
    desk.fl(&format!("run small.toml {CENTRAL} --out run")).ok();
    assert_eq!(
        ask("--rate 0.7 --steps 3 --noise-multiplier 0.1")["epsilon"],
        desk.json("run/summary.json")["epsilon"]
    );
    assert_eq!(
        desk.fl("privacy --rate 0.01 --steps 1000 --delta 1e-5 --epsilon 1.83")
            .ok()
            .stdout,
        "noise_multiplier 0.9998\n"
    );
    for (flags, words) in [
        ("--rate 0 --noise-multiplier 1", "--rate"),
        ("--rate NaN --noise-multiplier 1", "--rate"),
        ("--rate 1 --noise-multiplier 0", "no guarantee"),
        ("--rate 1 --noise-multiplier -1", "--noise-multiplier"),
        ("--rate 1 --epsilon 1 --delta 1", "--delta"),
        (
            "--rate 1 --epsilon 1e-12 --delta 1e-30",
            "no noise_multiplier",
        ),
    ] {
        desk.fl(&format!("privacy --steps 5 {flags}"))
            .ends(2, &[words]);
    }
}

#[test]
fn a_budget_is_not_extended_and_given_noise_goes_on_being_accounted_for() {
    let desk = small();
    desk.fl("run small.toml --set privacy.name=central --set privacy.epsilon=5 --out budget")
        .ok();
    desk.fl("resume budget --rounds 4")
        .ends(2, &["past that budget"]);
    desk.fl(&format!(
        "run small.toml {DP_SGD} --rounds 1 --out extended"
    ))
    .ok();
    desk.fl("resume extended --rounds 3").ok();
    let closing = desk
        .fl(&format!("run small.toml {DP_SGD} --out whole"))
        .ok()
        .stdout;
    desk.assert_same_run("extended", "whole");
    for words in [
        "at δ 1.00e-5",
        "Each training row",
        "whoever knows the seed",
        "preprocessing.json",
    ] {
        assert!(closing.contains(words), "{closing}");
    }
    desk.fl("run small.toml --set privacy.name=central")
        .ends(2, &["either noise_multiplier or epsilon"]);
    desk.fl("run small.toml --set privacy.noise_multiplier=0 --out clipped")
        .ok();
    assert!(desk.json("clipped/summary.json")["epsilon"].is_null());
}

#[test]
fn with_the_seeds_randomness_a_served_run_is_the_simulated_one() {
    let desk = small();
    let budget =
        "--set privacy.name=dp-sgd --set privacy.epsilon=4 --set secure_aggregation.name=masking";
    for (run, flags) in [("a", CENTRAL), ("b", DP_SGD), ("c", budget)] {
        let flags = format!("small.toml {flags} --set privacy.randomness=seed");
        desk.fl(&format!("run {flags} --out {run}")).ok();
        let (serve, url) = Process::listening(&desk, &format!("serve {flags} --out served-{run}"));
        all_succeed([
            Process::join(&desk, &url, "0-1"),
            Process::join(&desk, &url, "2-4"),
            serve,
        ]);
        assert_same_training(&desk, run, &format!("served-{run}"));
    }
}

/// Checks that `run` tells nothing of one client that it can leave out, and that it has none of `keys`.
#[track_caller]
fn assert_reveals_nothing(desk: &TestDir, run: &str, keys: &[Vec<u8>], log: &str) {
    for line in [
        desk.lines(&format!("{run}/clients.jsonl")),
        desk.lines(&format!("{run}/rounds.jsonl")),
    ]
    .concat()
    {
        assert!(
            ["train_loss", "personal_accuracy", "figures", "sites"]
                .iter()
                .all(|it| line[it].is_null()),
            "{line}"
        );
    }
    assert_eq!(
        desk.json(&format!("{run}/holdings.json"))["classes"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    let files = files_under(&desk.path(run), "*")
        .into_iter()
        .map(|it| std::fs::read(it).unwrap());
    for (file, key) in files
        .chain([log.into()])
        .flat_map(|file| keys.iter().map(move |key| (file.clone(), key)))
    {
        let hex = String::from_iter(key.iter().map(|it| format!("{it:02x}")));
        assert!(
            key.len() == 32
                && !file
                    .windows(8)
                    .any(|it| *it == key[..8] || *it == hex.as_bytes()[..8])
        );
    }
}

#[test]
fn with_a_secret_key_runs_differ_and_resume_exactly_and_keep_it_to_themselves() {
    for flags in [CENTRAL, DP_SGD] {
        let desk = small();
        let log = desk
            .fl(&format!(
                "run small.toml {flags} {SECRET} --rounds 1 --out first"
            ))
            .ok()
            .stderr;
        let [key] = &files_under(&desk.path("keys"), "*")[..] else {
            panic!("{log}")
        };
        for file in files_under(&desk.path("first"), "*") {
            desk.write(
                &format!(
                    "copy/{}",
                    file.strip_prefix(desk.path("first")).unwrap().display()
                ),
                std::fs::read(&file).unwrap(),
            );
        }
        std::fs::rename(key, desk.path("away")).unwrap();
        desk.fl("resume first --rounds 3")
            .ends(2, &["only with its secret key"]);
        std::fs::rename(desk.path("away"), key).unwrap();
        desk.fl("resume first --rounds 3 --workers 1").ok();
        desk.fl("resume copy --rounds 2").ok();
        desk.fl("resume copy --rounds 3 --workers 3").ok();
        desk.assert_same_run("first", "copy");
        desk.fl(&format!("run small.toml {flags} {SECRET} --out second"))
            .ok();
        assert!(distance(&desk, "first", "second") > 1e-3);
        assert_reveals_nothing(&desk, "first", &[std::fs::read(key).unwrap()], &log);
        assert_eq!(
            desk.lines("first/clients.jsonl").is_empty(),
            flags == CENTRAL
        );
    }
}

#[test]
fn a_served_run_is_secret_by_default_and_under_dp_sgd_only_the_nodes_have_keys() {
    let desk = small();
    let (serve, url) =
        Process::listening(&desk, &format!("serve small.toml {DP_SGD} --out served"));
    all_succeed([
        Process::join(&desk, &url, "0-1 --state a"),
        Process::join(&desk, &url, "2-4 --state b"),
    ]);
    let log = serve.wait().ok().stderr;
    let keys = ["a", "b"].map(|it| {
        std::fs::read(
            files_under(&desk.path(it), "*")
                .iter()
                .find(|it| it.ends_with("key"))
                .unwrap(),
        )
        .unwrap()
    });
    assert!(keys[0] != keys[1] && !desk.path("keys").exists());
    assert_reveals_nothing(&desk, "served", &keys, &log);
    desk.fl(&format!("run small.toml {DP_SGD} --out seeded"))
        .ok();
    assert!(distance(&desk, "served", "seeded") > 1e-3);
    assert_eq!(
        desk.json("served/summary.json")["epsilon"],
        desk.json("seeded/summary.json")["epsilon"]
    );
}

/// `combinations` has each algorithm under each kind of protection alone.
#[test]
fn what_a_further_setting_would_release_is_refused_before_round_one() {
    let desk = small();
    let convnet = "--model convnet --set model.channels=[4] --set partition.holdout=0";
    for (flags, reason) in [
        // Scoring among a client's own classes reads its training labels.
        (
            format!("{DP_SGD} --algorithm heterofl"),
            "other than by training",
        ),
        (
            format!("{DP_SGD} --algorithm heterofl {convnet} --set model.norm=static"),
            "norm",
        ),
        (
            format!("{DP_SGD} --algorithm fedbn {convnet} --set model.norm=batch"),
            "norm",
        ),
        (
            format!("{CENTRAL} {convnet} --set model.norm=batch"),
            "batch-norm statistics",
        ),
    ] {
        desk.fl(&format!("run small.toml {flags} --out run"))
            .ends(2, &["privacy", reason]);
        assert!(!desk.path("run").exists(), "{flags}");
    }
}

#[test]
fn a_comparison_plots_accuracy_against_epsilon() {
    let desk = small();
    let methods = "[methods.plain]\n[methods.private]\nset = { 'privacy.name' = 'dp-sgd', 'privacy.epsilon' = 2 }";
    desk.write(
        "study.toml",
        format!("base = 'small.toml'\nseeds = [0]\n{methods}"),
    );
    desk.fl("compare study.toml --out out").ok();
    let figure = files_under(&desk.path("out"), "csv")
        .into_iter()
        .find(|it| it.to_string_lossy().contains("by-epsilon"));
    let data = std::fs::read_to_string(figure.unwrap()).unwrap();
    assert!(
        data.matches("private").count() == 3 && !data.contains("plain") && data.contains("1.99"),
        "{data}"
    );
}

#[test]
fn a_comparisons_caption_states_the_guarantee_and_that_tuning_is_outside_it() {
    let desk = small();
    let study = "base = 'small.toml'\nseeds = [0]\nvary = { 'privacy.epsilon' = [2, 4] }\n\
                 [methods.fedavg]\ntune = { 'privacy.clip' = [0.5, 1] }";
    desk.write("study.toml", study);
    let sentence = "runs (dp-sgd) have ε from 2 to 4 and δ = 1.04e-5, not counting the tuning.";
    let printed = desk
        .fl("compare study.toml --set privacy.name=dp-sgd --set privacy.delta=1.04e-5 --out out")
        .ok()
        .stdout;
    assert!(printed.contains(sentence), "{printed}");
    assert!(desk.text("out/tables/main.tex").contains("from 2 to 4"));
}

#[test]
fn a_dry_run_lists_a_method_that_privacy_would_refuse() {
    let desk = small();
    let compare = "compare small.toml --algorithms fedavg,fedsam --seeds 2 --dry-run --out out";
    let ended = desk
        .fl(&format!("{compare} {DP_SGD}"))
        .ends(0, &["fedsam", "privacy"]);
    let refused = Vec::from_iter(ended.stdout.lines().filter(|it| it.contains("refused")));
    assert!(
        refused.len() == 1 && refused[0].contains("fedsam"),
        "{refused:?}"
    );
    assert_eq!(ended.stdout.matches("runs/fedavg").count(), 2);
    assert!(!desk.path("out").exists());
}
