//! `cargo xtask lint`.

use std::ffi::OsString;

use crate::cargo::Cargo;
use crate::libtorch::Build;
use crate::{Result, process};

const DENY: [&str; 2] = ["-D", "warnings"];

/// Runs rustfmt, clippy and rustdoc, the quickest first.
pub fn run(args: &[OsString], build: Build) -> Result {
    let (cargo, _) = Cargo::as_asked(args, build)?;
    process::run(cargo.command("fmt").args(["--all", "--check"]))?;
    let mut clippy = cargo.compile("clippy");
    process::run(clippy.args(["--all-targets", "--"]).args(DENY))?;
    let flags = cargo.flags("RUSTDOCFLAGS", &DENY);
    process::run(cargo.compile("doc").arg("--no-deps").envs([flags]))
}
