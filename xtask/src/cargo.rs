//! Calling cargo in one way only, so that burn is compiled once.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;
use crate::libtorch::{self, Build};
use crate::process::{self, variable};

/// What separates flags in cargo's `CARGO_ENCODED_*` variables.
const SEPARATOR: &str = "\x1f";

/// Has the bindings read a tensor's storage directly, and not by a virtual call. libtorch 2.10 moved
/// the virtual functions but kept the fields, so `gpu-check --pack` needs this to run on later wheels.
const DIRECT_STORAGE: &str = "-DC10_DISABLE_TENSORIMPL_EXTENSIBILITY";

/// The workspace's top folder.
pub fn root() -> Result<PathBuf> {
    // Read at run time: a binary from a shared build cache may have been compiled in another clone.
    let package = variable("CARGO_MANIFEST_DIR").map(PathBuf::from);
    let root = package.as_deref().and_then(Path::parent);
    Ok(root.ok_or("start this with `cargo xtask`")?.into())
}

/// Cargo, set up to build on libtorch.
pub struct Cargo {
    root: PathBuf,
    libtorch: PathBuf,
    build: Build,
    mpi: bool,
}

impl Cargo {
    pub fn with_libtorch(build: Build) -> Result<Self> {
        if cfg!(unix) && variable("CXX").is_none() && process::find(&["c++"]).is_none() {
            return Err("libtorch's bindings need a C++ compiler: install g++ or clang".into());
        }
        let (root, libtorch) = (root()?, libtorch::locate(build)?);
        Ok(Self {
            root,
            libtorch,
            build,
            mpi: false,
        })
    }

    /// As [`with_libtorch`](Self::with_libtorch), and with MPI if `args` has `--mpi`. Also gives
    /// the other arguments.
    pub fn as_asked(args: &[OsString], build: Build) -> Result<(Self, Vec<&OsString>)> {
        let others: Vec<_> = args.iter().filter(|arg| *arg != "--mpi").collect();
        let mpi = others.len() < args.len();
        // The `mpi` crate's own ways to be told of a library with no `mpicc` on the PATH.
        let is_named = ["MPICC", "MPI_PKG_CONFIG", "CRAY_MPICH_DIR", "MSMPI_INC"].map(variable);
        if mpi && is_named.iter().all(Option::is_none) && process::find(&["mpicc"]).is_none() {
            return Err(
                "--mpi needs mpicc and libclang: load your cluster's MPI module, or \
                        install libmpich-dev, mpich and libclang-dev"
                    .into(),
            );
        }
        Ok((
            Self {
                mpi,
                ..Self::with_libtorch(build)?
            },
            others,
        ))
    }

    /// A program that can load libtorch.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        // Windows has no rpath.
        if cfg!(windows) {
            let mut path = self.libtorch.join("lib").into_os_string();
            path.extend([";".into(), variable("PATH").unwrap_or_default()]);
            command.env("PATH", path);
        }
        command
    }

    /// `cargo SUBCOMMAND`, at the top of the workspace.
    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = self.program(variable("CARGO").unwrap_or("cargo".into()));
        command.current_dir(&self.root).arg(subcommand);
        // `cargo run` set these to describe xtask. Some build scripts watch them, and would run again.
        for (name, _) in env::vars_os() {
            let text = name.to_string_lossy();
            if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
                command.env_remove(&name);
            }
        }
        command
    }

    /// A subcommand that compiles. Another profile, or `--package`, which unifies features
    /// differently, would compile burn again.
    pub fn compile(&self, subcommand: &str) -> Command {
        let mut command = self.command(subcommand);
        command
            .args(["--release", "--workspace"])
            .args(self.mpi.then_some("--features=fl-cli/mpi"))
            .env("LIBTORCH", &self.libtorch)
            // torch-sys accepts 2.9.0 alone; the series was checked when libtorch was located.
            .env("LIBTORCH_BYPASS_VERSION_CHECK", "1")
            .envs([self.flags("RUSTFLAGS", &[])])
            .envs([self.flags("RUSTDOCFLAGS", &[])]);
        if self.build == Build::Cuda && cfg!(target_os = "linux") {
            let mut flags = variable("CXXFLAGS").unwrap_or_default();
            flags.extend([" ", DIRECT_STORAGE].map(OsStr::new));
            command.env("CXXFLAGS", flags);
        }
        command
    }

    /// The variable and value that add our flags, and then `more`, to those that the user gave in
    /// `name`, which is `RUSTFLAGS` or `RUSTDOCFLAGS`.
    pub fn flags(&self, name: &str, more: &[&str]) -> (String, OsString) {
        let read = |name: &str| env::var(name).ok();
        let encoded_name = format!("CARGO_ENCODED_{name}");
        let encoded = read(&encoded_name);
        let plain = read(name).or_else(|| read(&format!("CARGO_BUILD_{name}")));
        let mut flags: Vec<&str> = match (&encoded, &plain) {
            (Some(flags), _) => flags.split_terminator(SEPARATOR).collect(),
            (None, Some(flags)) => flags.split_whitespace().collect(),
            (None, None) => Vec::new(),
        };
        let rpath = format!(
            "link-arg=-Wl,-rpath,{}",
            self.libtorch.join("lib").display()
        );
        let ours = [["--cfg", "fl_libtorch"], ["-C", &rpath]];
        for pair in &ours[..if cfg!(windows) { 1 } else { 2 }] {
            if !flags.windows(2).any(|given| given == pair) {
                flags.extend(pair);
            }
        }
        flags.extend(more);
        if encoded.is_some() || flags.iter().any(|flag| flag.contains(char::is_whitespace)) {
            (encoded_name, flags.join(SEPARATOR).into())
        } else {
            (name.into(), flags.join(" ").into())
        }
    }

    /// Builds `fl`, and says where it is.
    pub fn build_fl(&self) -> Result<PathBuf> {
        process::run(self.compile("build").args(["--bin", "fl"]))?;
        let fl = format!("release/fl{}", env::consts::EXE_SUFFIX);
        let fl = self.target()?.join(fl);
        if self.build == Build::Cuda {
            check_loads_cuda(&fl)?;
        }
        Ok(fl)
    }

    /// The folder for what is built.
    pub fn target(&self) -> Result<PathBuf> {
        // This program is TARGET/debug/xtask, wherever the user has cargo put TARGET.
        let xtask = env::current_exe().map_err(|cause| cause.to_string())?;
        Ok(xtask.ancestors().nth(2).unwrap_or(&self.root).into())
    }

    /// The folder that holds libtorch's `lib` and `include`.
    pub fn libtorch(&self) -> &Path {
        &self.libtorch
    }
}

/// Only a constant in burn-tch keeps the linker from dropping libtorch's CUDA half, and a program
/// without it would say that there is no GPU. Nothing is checked where there is no `ldd`.
fn check_loads_cuda(fl: &Path) -> Result {
    let Some(loaded) = process::output(Command::new("ldd").arg(fl)) else {
        return Ok(());
    };
    let fl = fl.display();
    if let Some(line) = loaded.lines().find(|line| line.contains("not found")) {
        return Err(format!(
            "{fl} cannot start: {}. Add that library's folder to LD_LIBRARY_PATH",
            line.trim()
        ));
    }
    if !loaded.contains("libtorch_cuda.so") {
        return Err(format!(
            "{fl} does not load libtorch_cuda.so, so it would find no GPU. If that library is \
             newer than the build, run `cargo clean --release` and build again"
        ));
    }
    Ok(())
}
