//! Set-up and chores for the fl workspace. It has no dependencies, so it starts in seconds.

mod bundle;
mod cache;
mod cargo;
mod dist;
mod libtorch;
mod lint;
mod new_algo;
mod new_model;
mod peers;
mod process;
mod reproduce;

use std::ffi::OsString;
use std::process::ExitCode;

use cargo::Cargo;

/// An error is the message for the user.
type Result<T = ()> = std::result::Result<T, String>;

const USAGE: &str = "\
Usage: cargo xtask CHORE [ARGS]

  run [ARGS]       build, then `fl run ARGS`
  compare [ARGS]   build, then `fl compare ARGS`
  compare --peers  time fl against PyTorch, pfl-research and Flower; see its --help
  reproduce [NAME] rerun papers' experiments, beside their figures; --list names them,
                   and further arguments go to `fl compare`
  test [FILTER]    run the tests; further arguments go to `cargo test`
  bench [FILTER]   time the parts of a round
  build            leave the binary at target/release/fl
  dist             pack fl with its libtorch into an archive under target/dist
  lint             rustfmt, clippy and rustdoc, with warnings denied
  new-algo NAME    make fl-algos/NAME, and register it
  new-model NAME   make a network in fl-models, and register it

With --mpi, test, build and lint include MPI, which needs mpicc and libclang.
A chore that compiles first finds libtorch 2.9, or installs it in your cache folder.
";

fn main() -> ExitCode {
    let args: Vec<OsString> = std::env::args_os().skip(1).collect();
    let chore = args.first().map(|chore| chore.to_string_lossy());
    let rest = args.get(1..).unwrap_or_default();
    let at_most_mpi = rest.iter().all(|arg| arg == "--mpi");
    let outcome = match (chore.as_deref().unwrap_or("help"), rest) {
        ("compare", _) if rest.contains(&"--peers".into()) => peers::run(rest),
        ("run" | "compare", _) => fl(&args),
        ("reproduce", _) => reproduce::run(rest),
        ("test", _) => test(rest),
        ("bench", _) => bench(rest),
        ("dist", []) => dist::run(),
        ("build", _) if at_most_mpi => build(rest),
        ("lint", _) if at_most_mpi => lint::run(rest),
        ("new-algo", [name]) => new_algo::run(&name.to_string_lossy()),
        ("new-model", [name]) => new_model::run(&name.to_string_lossy()),
        ("help" | "--help" | "-h", _) => {
            print!("{USAGE}");
            Ok(())
        }
        _ => {
            let typed = args.join(" ".as_ref());
            eprint!(
                "error: cannot make sense of `{}`\n\n{USAGE}",
                typed.display()
            );
            return ExitCode::from(2);
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            eprintln!("error: {message}");
            ExitCode::FAILURE
        }
    }
}

fn fl(args: &[OsString]) -> Result {
    let cargo = Cargo::with_libtorch()?;
    process::become_(cargo.program(cargo.build_fl()?).args(args))
}

fn test(args: &[OsString]) -> Result {
    let (cargo, args) = Cargo::as_asked(args)?;
    process::become_(cargo.compile("test").args(args))
}

fn bench(args: &[OsString]) -> Result {
    let mut bench = Cargo::with_libtorch()?.compile("test");
    // `cargo bench` would take a profile of its own. The flag has criterion measure.
    process::become_(bench.args(["--bench", "parts", "--", "--bench"]).args(args))
}

fn build(args: &[OsString]) -> Result {
    println!("{}", Cargo::as_asked(args)?.0.build_fl()?.display());
    Ok(())
}
