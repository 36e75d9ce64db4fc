//! The `fl` command, with all that comes with it.

fn main() -> std::process::ExitCode {
    fl_cli::main(fl_cli::registry())
}
