//! The manual and the configs keep up with the code.

use std::path::{Path, PathBuf};

use fl_core::config::Config;
use fl_engine::Experiment;

use crate::support::{Desk, root};

fn toml_files(folder: &Path, found: &mut Vec<PathBuf>) {
    for path in std::fs::read_dir(folder)
        .unwrap()
        .map(|it| it.unwrap().path())
    {
        if path.is_dir() {
            toml_files(&path, found);
        } else if path.extension().is_some_and(|it| it == "toml") {
            found.push(path);
        }
    }
}

#[test]
fn every_config_and_study_is_valid() {
    let (registry, desk, mut files) = (fl_cli::registry(), Desk::new(), Vec::new());
    toml_files(&root().join("configs"), &mut files);
    assert!(!files.is_empty());
    for file in files {
        let config = Config::load(&file).unwrap();
        if config.has_section("methods") {
            let mut plan = desk.command("compare --dry-run --out out");
            crate::support::Ended::from(plan.arg(&file).output().unwrap()).ok();
        } else if let Err(error) = Experiment::new(&config, &registry) {
            panic!("{error}");
        }
    }
}
