//! `fl join`.

use std::path::PathBuf;

use clap::Args;
use fl_core::{Registry, Result};

use crate::flags::Hardware;
use crate::interrupt::Interrupt;
use crate::network::{Insecure, Joining};

#[derive(Args)]
pub struct Join {
    /// A client's own file, under `fl serve --sites`; one for each client, in order
    #[arg(long, value_name = "PATH")]
    file: Vec<PathBuf>,
    /// Where the clients' states are kept; give the same to rejoin [default: runs/nodes]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    #[command(flatten)]
    joining: Joining,
    #[command(flatten)]
    insecure: Insecure,
    #[command(flatten)]
    hardware: Hardware,
}

impl Join {
    pub fn execute(self, registry: &Registry) -> Result<()> {
        let options = self.hardware.options()?;
        Interrupt::watch(&options.stop)?;
        let mut join = self.joining.join(&self.insecure);
        join.files = self.file;
        join.state = self.state.unwrap_or(join.state);
        fl_net::join(&join, registry, &options)?;
        crate::terminal::note("the run has ended");
        Ok(())
    }
}
