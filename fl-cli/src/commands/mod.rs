//! The commands, a module each.

mod compare;
mod edge;
mod eval;
mod export;
mod generate;
mod join;
mod list;
mod partition;
mod predict;
mod privacy;
mod report;
mod run;
mod serve;
mod status;
mod which;

use clap::{CommandFactory, Parser, Subcommand};
use fl_core::{Registry, Result};

use crate::terminal;

/// Federated-learning experiments: the same bytes from the same seed.
#[derive(Parser)]
#[command(name = "fl", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run one experiment; with no config, FedAvg on the built-in digits
    Run(run::Start),
    /// Go on from a run's last checkpoint, or extend a finished run
    Resume(run::Resume),
    /// Score a finished run's model: at any width, on any task, by client, or on a new file
    Eval(eval::Eval),
    /// Write a finished run's predictions as CSV: for its test rows, or for a new file
    Predict(predict::Predict),
    /// Write one of a finished run's models as safetensors: the best, a client's, or a narrower one
    Export(export::Export),
    /// Continue a prompt with a finished run's language model
    Generate(generate::Generate),
    /// Coordinate an experiment whose clients are on other machines
    Serve(serve::Serve),
    /// Host some clients of a served experiment
    Join(join::Join),
    /// Stand between a group's nodes and the coordinator, and play the group's rounds
    Edge(edge::Edge),
    /// Show a coordinator's round, its nodes, and what it is waiting for
    Status(status::Status),
    /// Show everything that can be selected by name, or the keys of one name or section
    List(list::List),
    /// Run several methods over several seeds, then tabulate and plot them
    Compare(compare::Compare),
    /// Write tables, figures and report.html for finished runs
    Report(report::Report),
    /// Show who holds what, as a table and a picture, and save the split
    Partition(partition::Partition),
    /// Work out the ε of some noise, or the noise for an ε
    Privacy(privacy::Privacy),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

impl Cli {
    pub fn execute(self, registry: &Registry) -> Result<()> {
        match self.command {
            Command::Run(command) => command.execute(registry),
            Command::Resume(command) => command.execute(registry),
            Command::Eval(command) => command.execute(registry),
            Command::Predict(command) => command.execute(registry),
            Command::Export(command) => command.execute(registry),
            Command::Generate(command) => command.execute(registry),
            Command::Serve(command) => command.execute(registry),
            Command::Join(command) => command.execute(registry),
            Command::Edge(command) => command.execute(registry),
            Command::Status(command) => command.execute(),
            Command::List(command) => command.execute(registry),
            Command::Compare(command) => command.execute(registry),
            Command::Report(command) => command.execute(registry),
            Command::Partition(command) => command.execute(registry),
            Command::Privacy(command) => command.execute(registry),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "fl", &mut script);
                terminal::say(String::from_utf8_lossy(&script).trim_end());
                Ok(())
            }
        }
    }
}
