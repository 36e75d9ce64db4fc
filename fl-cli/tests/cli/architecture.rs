//! What each crate must not know, as `docs/architecture.md` has it.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::{files_under, root};

/// A member of the workspace.
struct Crate {
    name: String,
    folder: PathBuf,
    /// What its own code is built with, tests and benchmarks aside.
    dependencies: Vec<String>,
}

fn crates() -> Vec<Crate> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--format-version=1", "--no-deps", "--offline"]);
    let output = cargo.current_dir(root()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let member = |package: &Value| {
        let all = package["dependencies"].as_array().unwrap().iter();
        let own = all.filter(|it| it["kind"] != "dev");
        Crate {
            name: text(&package["name"]),
            folder: Path::new(&text(&package["manifest_path"])).with_file_name(""),
            dependencies: own.map(|it| text(&it["name"])).collect(),
        }
    };
    let packages = metadata["packages"].as_array().unwrap();
    packages.iter().map(member).collect()
}

impl Crate {
    fn is_algorithm(&self) -> bool {
        let is_below = self.folder.parent().unwrap().ends_with("fl-algos");
        is_below && self.name != "fl-testing" || self.name == "fl-template"
    }

    /// Whether it may depend on `other`, which is a member too.
    fn may_use(&self, other: &Self) -> bool {
        let allowed: &[&str] = match &*self.name {
            "fl-base" | "fl-kernels" | "xtask" => &[],
            "fl-nn" => &["fl-base", "fl-kernels"],
            "fl-core" => &["fl-base", "fl-nn"],
            "fl-data" | "fl-engine" | "fl-models" => &["fl-core"],
            "fl-pretrained" => &["fl-core", "fl-data"],
            "fl-bench" | "fl-net" => &["fl-core", "fl-engine"],
            "fl-testing" => &["fl-core", "fl-data", "fl-engine", "fl-models"],
            "fl-cli" => &[
                "fl-algos",
                "fl-bench",
                "fl-core",
                "fl-data",
                "fl-engine",
                "fl-models",
                "fl-net",
                "fl-pretrained",
            ],
            name if name == "fl-algos" || self.is_algorithm() => {
                return other.name == "fl-core" || other.is_algorithm();
            }
            name => panic!("give {name} its place here, and in docs/architecture.md"),
        };
        allowed.contains(&&*other.name)
    }

    /// Checks that no line of its code, comments aside, has any of `words`.
    fn assert_never_says(&self, words: &[impl AsRef<str>]) {
        assert_never_says(&self.folder.join("src"), words);
    }
}

fn assert_never_says(folder: &Path, words: &[impl AsRef<str>]) {
    let files = files_under(folder, "rs");
    assert!(!files.is_empty(), "{} has no code", folder.display());
    for file in files {
        let code = std::fs::read_to_string(&file).unwrap();
        for (line, number) in code.lines().zip(1..) {
            let said = words.iter().any(|word| line.contains(word.as_ref()));
            let is_comment = line.trim_start().starts_with("//");
            assert!(!said || is_comment, "{}:{number}: {line}", file.display());
        }
    }
}

#[test]
fn the_training_stack_depends_one_way_and_only_its_lowest_modules_ask_which_executor_runs() {
    let order = [
        "backend", "params", "pass", "executor", "nn", "model", "local",
    ];
    for (place, module) in order.iter().enumerate() {
        let folder = root().join("fl-core/nn/src").join(module);
        let later = order[place + 1..].iter().map(|it| format!("crate::{it}"));
        assert_never_says(&folder, &Vec::from_iter(later));
        if !["backend", "params", "executor"].contains(module) {
            assert_never_says(&folder, &["is_host", "Executor::Fl", "Executor::Libtorch"]);
        }
    }
}

#[test]
fn each_crate_depends_only_on_those_below_it() {
    let crates = crates();
    assert!(crates.iter().any(Crate::is_algorithm));
    for user in &crates {
        for used in &crates {
            let (is_allowed, uses) = (user.may_use(used), user.dependencies.contains(&used.name));
            assert!(is_allowed || !uses, "{} uses {}", user.name, used.name);
        }
    }
}

#[test]
fn backends_and_transports_each_have_one_crate_and_xtask_has_no_dependency() {
    let crates = crates();
    for (library, owner) in [
        ("tch", "fl-nn"),
        ("tokio", "fl-net"),
        ("tonic", "fl-net"),
        ("mpi", "fl-net"),
    ] {
        let users = crates
            .iter()
            .filter(|it| it.dependencies.iter().any(|it| it == library));
        assert_eq!(Vec::from_iter(users.map(|it| &it.name)), [owner]);
    }
    for member in &crates {
        match &*member.name {
            "xtask" => assert_eq!(member.dependencies, [""; 0]),
            "fl-nn" => {}
            _ => member.assert_never_says(&["fl_libtorch"]),
        }
    }
}

#[test]
fn an_algorithm_knows_nothing_of_files_sockets_threads_clocks_or_the_engine() {
    let words = [
        "std::fs",
        "std::net",
        "std::thread",
        "std::time",
        "runtime::",
    ];
    for algorithm in crates().iter().filter(|it| it.is_algorithm()) {
        algorithm.assert_never_says(&words);
    }
}

#[test]
fn the_core_the_engine_and_the_transports_name_no_algorithm_model_or_data_set() {
    let registry = fl_cli::registry();
    let names = registry.listings().into_iter();
    let names = names.filter(|it| ["algorithm", "model", "data"].contains(&it.section));
    // `local` is also a section, and the other two are kinds of rows.
    let names = names
        .map(|it| &*it.name)
        .filter(|&name| !["local", "images", "text"].contains(&name));
    let quoted = |name| [format!("\"{name}\""), format!("`{name}`")];
    let words: Vec<_> = names.flat_map(quoted).collect();
    let mut checked = 0;
    for member in crates() {
        if member
            .folder
            .starts_with(root().join("fl-core").canonicalize().unwrap())
        {
            member.assert_never_says(&words);
            checked += 1;
        }
    }
    assert_eq!(checked, 6);
}
