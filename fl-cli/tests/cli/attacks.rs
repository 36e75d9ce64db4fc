//! `[attack]` with every algorithm, and on nodes.

use crate::network_support::*;

#[test]
fn an_attack_changes_each_algorithm_that_sends_updates_and_the_others_are_refused() {
    let (desk, mut refused) = (small(), Vec::new());
    for (name, flags) in every_algorithm() {
        let run = |more: &str, out: &str| {
            desk.fl(&format!(
                "run small.toml {flags} --set selection.name=uniform --set selection.per_round=3 {more} --out {out}-{name}"
            ))
        };
        let flipped = run("--set attack.share=1", "flipped");
        if flipped.status != Some(0) {
            flipped.ends(2, &["no update"]);
            refused.push(name);
            continue;
        }
        run("", "plain").ok();
        // A method with personal models alone shows it in the loss, and a late reply in the model.
        let [plain, flipped] = ["plain", "flipped"].map(|it| {
            let summary = desk.json(&format!("{it}-{name}/summary.json"));
            ["train_loss", "test_loss"].map(|key| summary[key].clone())
        });
        assert_ne!(plain, flipped, "{name}");
        if desk.json(&format!("plain-{name}/summary.json"))["staleness"].is_null() {
            run(
                "--set attack.name=little-is-enough --set attack.share=0.4",
                "little",
            )
            .ok();
        }
    }
    assert_eq!(refused, ["local", "fed-gnn", "fedproto", "lazy"]);
}

#[test]
fn nodes_attack_as_simulated_clients_do_and_score_the_backdoor_for_a_coordinator_with_no_data() {
    let desk = small();
    let flags = "small.toml --set attack.name=backdoor --set attack.clients=[0,3] --set attack.scale=2 --set secure_aggregation.name=masking";
    let (serve, url) = Process::listening(&desk, &format!("serve {flags} --no-data --out served"));
    all_succeed([
        Process::join(&desk, &url, "0-1"),
        Process::join(&desk, &url, "2-4"),
        serve,
    ]);
    assert!(
        desk.fl(&format!("run {flags} --out run"))
            .ok()
            .stdout
            .contains("attack success rate")
    );
    assert_same_model(&desk, "run", "served");
    let [run, served] = ["run", "served"].map(|it| {
        desk.json(&format!("{it}/summary.json"))["attack_success_rate"]
            .as_f64()
            .unwrap()
    });
    assert_eq!(run, served);
}
