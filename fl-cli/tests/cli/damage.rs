//! A run's folder in careless hands: files damaged or removed, the folder moved or replaced.

use std::fs;
use std::path::Path;

use crate::network_support::{Process, small};
use crate::support::{Ended, TestDir, files_under, wait_until};

/// It has artifacts, states on both sides, and all three logs.
const CONFIG: &str = r#"
rounds = 3
partition = { clients = 3 }
model = { name = "linear" }
algorithm = { name = "scaffold" }
checkpoint = { every_s = 0 }
log = { tensorboard = true }
"#;

const ENDLESS: &str = "run --out run --rounds 1000000 --workers 1 --model linear";

/// A desk with a finished run in `base`, and the same with a round more in `whole`.
fn desk() -> TestDir {
    let desk = TestDir::new();
    desk.write("a.toml", CONFIG);
    desk.fl("run a.toml --out base").ok();
    desk.fl("run a.toml --out whole --rounds 4").ok();
    desk
}

/// The names of the files of `base`, which are copied to `run` afresh.
fn copy(desk: &TestDir) -> Vec<String> {
    let _ = fs::remove_dir_all(desk.path("run"));
    let copy = |file: std::path::PathBuf| {
        let name = file
            .strip_prefix(desk.path("base"))
            .unwrap()
            .to_str()
            .unwrap();
        desk.write(&format!("run/{name}"), fs::read(&file).unwrap());
        name.to_owned()
    };
    files_under(&desk.path("base"), "*")
        .into_iter()
        .map(copy)
        .collect()
}

/// Changes a digit past the middle for another, so that text stays well formed; or else a byte.
fn change(path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    let middle = bytes.len() / 2;
    let digit = bytes[middle..]
        .iter()
        .position(|it| (b'2'..=b'9').contains(it));
    bytes[middle + digit.unwrap_or(0)] ^= 1;
    fs::write(path, bytes).unwrap();
}

const DAMAGES: [fn(&Path); 3] = [
    |path| fs::remove_file(path).unwrap(),
    |path| fs::write(path, &fs::read(path).unwrap()[..20]).unwrap(),
    change,
];

#[test]
fn any_one_damaged_or_missing_file_is_named_before_training_and_got_round() {
    let desk = desk();
    let names = copy(&desk);
    assert!(names.len() > 18, "{names:?}");
    for (name, (kind, damage)) in (names.iter().filter(|it| *it != ".lock"))
        .flat_map(|name| DAMAGES.iter().enumerate().map(move |damage| (name, damage)))
    {
        copy(&desk);
        if name == "config.toml" && kind == 2 {
            // What may be an edit is not undone unasked; see the test of a changed config.
            continue;
        }
        damage(&desk.path("run").join(name));
        let ended = desk.fl("resume run --rounds 4 --workers 1");
        let Ended { stderr, .. } = ended.ok();
        let (before, _) = stderr.split_once("going on after round").expect(name);
        // The older checkpoint is not needed, and neither are lost checksums.
        let is_old_state = name.ends_with(".state") && stderr.contains("after round 3");
        let is_spare = name.contains("round-000000000002")
            || name.ends_with("results.json")
            || (name.ends_with("3.json") && kind == 0)
            || is_old_state;
        assert_eq!(before.contains(name), !is_spare, "{name}, {kind}: {stderr}");
        assert_eq!(
            before.contains("warning"),
            !is_spare,
            "{name}, {kind}: {stderr}"
        );

        let lost = desk.json("run/summary.json")["damaged_logs"].clone();
        if lost.is_null() {
            desk.assert_same_run("whole", "run");
        } else {
            assert_eq!(lost[0], **name);
        }
        for file in [
            "model.safetensors",
            "config.toml",
            "holdings.json",
            "preprocessing.json",
        ] {
            let [found, expected] = ["run", "whole"].map(|run| desk.read(&format!("{run}/{file}")));
            assert!(found == expected, "{file} after {name}, {kind}");
        }
        let events = |run| {
            desk.read(&format!("{run}/tensorboard/events.out.tfevents.fl"))
                .len()
        };
        assert_eq!(events("run"), events("whole"), "{name}, {kind}");
    }
}

#[test]
fn resuming_a_finished_run_restores_its_results() {
    let desk = desk();
    for name in ["model.safetensors", "preprocessing.json", "run.json"] {
        copy(&desk);
        let path = format!("run/{name}");
        change(&desk.path(&path));
        if name != "run.json" {
            desk.fl("eval run")
                .ends(0, &[&format!("warning: {path} is not as the run left it")]);
        }
        desk.fl("resume run")
            .ends(0, &[&format!("{path} is damaged")]);
        for file in [name, "summary.json"] {
            assert!(
                desk.read(&format!("run/{file}")) == desk.read(&format!("base/{file}")),
                "{file}"
            );
        }
        assert!(
            !desk
                .fl("resume run")
                .ends(0, &["has finished"])
                .stderr
                .contains("warning")
        );
    }
}

#[test]
fn a_finished_run_whose_last_checkpoint_is_damaged_is_mended_and_its_results_are_kept() {
    let desk = desk();
    for (name, damage) in copy(&desk)
        .iter()
        .flat_map(|name| DAMAGES.map(|damage| (name, damage)))
    {
        if !name.ends_with("3.ckpt") && !name.contains("clients/0-") {
            continue;
        }
        copy(&desk);
        damage(&desk.path("run").join(name));
        let is_needed = desk
            .command("eval run --client 0")
            .output()
            .unwrap()
            .status
            .code()
            != Some(0);
        let ended = desk.fl("resume run");
        assert_eq!(ended.ok().stderr.contains(name), is_needed, "{name}");
        desk.fl("eval run --client 0").ok();
        desk.assert_same_run("base", "run");
        assert!(
            !is_needed || desk.read("run/replaced/rounds.jsonl") == desk.read("base/rounds.jsonl")
        );
    }
}

#[test]
fn a_run_without_checksums_is_held_against_its_checkpoint() {
    let desk = desk();
    let cut_a_line: fn(&Path) = |path| {
        let text = fs::read_to_string(path).unwrap();
        fs::write(path, text.split_inclusive('\n').take(2).collect::<String>()).unwrap();
    };
    for (name, damage) in [
        ("model.safetensors", DAMAGES[1]),
        ("model.safetensors", change),
        ("rounds.jsonl", cut_a_line),
    ] {
        let sums = copy(&desk)
            .into_iter()
            .filter(|it| it.starts_with("checkpoint") && it.ends_with(".json"));
        sums.for_each(|name| fs::remove_file(desk.path("run").join(name)).unwrap());
        damage(&desk.path("run").join(name));
        desk.fl("resume run").ends(0, &[&format!("run/{name} is")]);
        desk.assert_same_run("base", "run");
    }
}

#[test]
fn a_run_that_lost_lines_of_its_log_is_reported_with_a_warning() {
    let desk = desk();
    for damage in [DAMAGES[0], |path: &Path| {
        fs::write(path, &fs::read(path).unwrap()[1..]).unwrap()
    }] {
        copy(&desk);
        damage(&desk.path("run/rounds.jsonl"));
        desk.fl("resume run").ok();
        desk.fl("report run")
            .ends(0, &["of the run's 3 rounds, so its curves have gaps"]);
    }
}

#[test]
fn a_changed_config_is_refused_even_without_the_manifest() {
    let desk = desk();
    copy(&desk);
    fs::remove_file(desk.path("run/run.json")).unwrap();
    let config = desk.text("run/config.toml");
    desk.write("run/config.toml", config.replace("seed = 0", "seed = 1"));
    desk.fl("resume run --rounds 4")
        .ends(2, &["run.json is missing", "seed has changed", "remove it"]);
}

#[test]
fn a_checkpoint_whose_format_is_damaged_is_not_taken_for_a_newer_one() {
    let desk = desk();
    for (place, has_companion) in [(8, true), (9, true), (9, false)] {
        copy(&desk);
        let name = "run/checkpoint/round-000000000003";
        let mut bytes = desk.read(&format!("{name}.ckpt"));
        bytes[place] ^= 0x10;
        desk.write(&format!("{name}.ckpt"), bytes);
        if !has_companion {
            fs::remove_file(desk.path(&format!("{name}.json"))).unwrap();
        }
        desk.fl("resume run --rounds 4")
            .ends(0, &["3.ckpt is damaged", "after round 2"]);
        desk.assert_same_run("whole", "run");
    }
}

#[test]
fn a_run_whose_folder_is_removed_moved_or_replaced_stops_and_writes_nothing_there() {
    for (is_moved, is_replaced) in [(false, false), (false, true), (true, false), (true, true)] {
        let desk = TestDir::new();
        let running = desk.start(&format!(
            "{ENDLESS} --algorithm scaffold --set checkpoint.every_s=0"
        ));
        wait_until("round 2", || desk.rounds_done("run") >= 2);
        running.signal("STOP");
        fs::rename(desk.path("run"), desk.path("moved")).unwrap();
        if !is_moved {
            wait_until("its removal", || {
                fs::remove_dir_all(desk.path("moved")).is_ok()
            });
        }
        if is_replaced {
            desk.fl("run --out run --rounds 2 --model linear --seed 7")
                .ok();
        }
        let contents = || {
            let files = desk
                .path("run")
                .exists()
                .then(|| files_under(&desk.path("run"), "*"));
            files.map(|it| Vec::from_iter(it.iter().map(|file| fs::read(file).unwrap())))
        };
        let before = contents();
        running.signal("CONT");
        running.wait().ends(1, &["was removed, moved or replaced"]);
        assert!(contents() == before);
        if is_moved {
            let done = desk.rounds_done("moved");
            let resumed = desk.start("resume moved");
            wait_until("another round", || desk.rounds_done("moved") > done);
            resumed.signal("TERM");
            resumed.wait().ends(130, &["going on after round"]);
        }
    }
}

#[test]
fn a_coordinator_whose_folder_is_replaced_while_it_waits_for_nodes_changes_nothing_there() {
    let desk = small();
    let (serve, url) = Process::listening(&desk, "serve small.toml --no-data --out run");
    wait_until("serve.json", || desk.path("run/serve.json").exists());
    fs::rename(desk.path("run"), desk.path("moved")).unwrap();
    fs::create_dir(desk.path("run")).unwrap();
    desk.write("run/serve.json", "another's");
    let _node = Process::join(&desk, &url, "0-4");
    serve.wait().ends(1, &["was removed, moved or replaced"]);
    assert_eq!(
        files_under(&desk.path("run"), "*"),
        [desk.path("run/serve.json")]
    );
    assert_eq!(desk.read("run/serve.json"), b"another's");
}

#[test]
fn a_hang_up_saves_the_run_unless_it_is_ignored() {
    // `env` sets each disposition, whatever the tests themselves were started with.
    for (disposition, is_ignored) in [
        ("--default-signal=HUP", false),
        ("--ignore-signal=HUP", true),
    ] {
        let desk = TestDir::new();
        let running = desk.start_under(&["env", disposition], ENDLESS);
        wait_until("round 2", || desk.rounds_done("run") >= 2);
        running.signal("HUP");
        if is_ignored {
            let done = desk.rounds_done("run");
            wait_until("more rounds", || desk.rounds_done("run") > done + 20);
            running.signal("TERM");
        }
        let ended = running.wait();
        ended.ends(
            130,
            &[&format!(
                "saved a checkpoint after {} rounds",
                desk.rounds_done("run")
            )],
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_result_that_cannot_be_written_is_a_failure() {
    let desk = TestDir::new();
    for command in [
        "run --out run --rounds 1 --model linear",
        "eval run",
        "list",
    ] {
        let full = fs::File::options().write(true).open("/dev/full").unwrap();
        let ended = Ended::from(desk.command(command).stdout(full).output().unwrap());
        ended.ends(1, &["cannot write the standard output"]);
    }
}
