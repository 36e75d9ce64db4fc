//! `cargo xtask compare --peers`: fl against Python's simulators, in an environment of their own.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::cache::{CONDA_BUILD, Install, conda_create, remove_folder, unwritable};
use crate::cargo::{Cargo, root};
use crate::libtorch::VERSION;
use crate::{Result, process};

/// The peers beyond PyTorch. The benchmark goes ahead without any that cannot be installed.
const OPTIONAL: [(&str, &str); 2] = [
    ("pfl", "pfl==0.6.0"),
    ("flower", "flwr[simulation]==1.42.0"),
];

pub fn run(args: &[OsString]) -> Result {
    let (python, skipped) = environment()?;
    let cargo = Cargo::with_libtorch()?;
    let mut command = cargo.program(python);
    command.arg(root()?.join("fl-bench/peers/measure.py"));
    command.arg("--fl").arg(cargo.build_fl()?);
    for package in skipped {
        command.args(["--not-installed", package]);
    }
    process::become_(command.args(args.iter().filter(|arg| *arg != "--peers")))
}

/// The environment's Python, and the peers that it lacks.
fn environment() -> Result<(PathBuf, Vec<&'static str>)> {
    let install = Install::open(&format!("peers-{VERSION}"))?;
    let python = install.folder().join("bin/python");
    if !install.is_finished() {
        install.replace(|folder| pytorch(folder, &python))?;
    }
    let mut skipped = Vec::new();
    for (peer, package) in OPTIONAL {
        let receipt = install.folder().join(format!("{peer}.installed"));
        if fs::read_to_string(&receipt).is_ok_and(|installed| installed == package) {
            continue;
        }
        match pip_install(&python, &[package]) {
            Ok(()) => fs::write(&receipt, package).map_err(unwritable(&receipt))?,
            Err(cause) => {
                eprintln!("warning: {cause}");
                skipped.push(peer);
            }
        }
    }
    Ok((python, skipped))
}

/// Makes an environment with the PyTorch that fl's libtorch comes from.
fn pytorch(folder: &Path, python: &Path) -> Result {
    let package = format!("pytorch={VERSION}={CONDA_BUILD}_py311*");
    let Err(conda) = conda_create(folder, &[&package, "numpy", "pip", "psutil"]) else {
        return Ok(());
    };
    remove_folder(folder)?;
    let package = format!("torch=={VERSION}");
    process::run(Command::new("python3").args(["-m", "venv"]).arg(folder))
        .and_then(|()| pip_install(python, &[&package, "numpy", "psutil"]))
        .map_err(|pip| format!("every peer needs PyTorch.\n  conda-forge: {conda}\n  pip: {pip}"))
}

fn pip_install(python: &Path, packages: &[&str]) -> Result {
    eprintln!("Installing {}", packages.join(" "));
    let pip = [
        "-m",
        "pip",
        "install",
        "--quiet",
        "--root-user-action=ignore",
    ];
    process::run(Command::new(python).args(pip).args(packages))
}
