//! `fl edge`.

use clap::Args;
use fl_core::{Registry, Result};
use fl_net::Listen;

use crate::flags::Hardware;
use crate::interrupt::Interrupt;
use crate::network::{Insecure, Joining, Listening};

#[derive(Args)]
pub struct Edge {
    #[command(flatten)]
    joining: Joining,
    #[command(flatten)]
    listening: Listening,
    #[command(flatten)]
    insecure: Insecure,
    #[command(flatten)]
    hardware: Hardware,
}

impl Edge {
    pub fn execute(self, registry: &Registry) -> Result<()> {
        let options = self.hardware.options()?;
        Interrupt::watch(&options.stop)?;
        let listen = self.listening.over(Listen::default(), &self.insecure)?;
        fl_net::edge(
            &self.joining.join(&self.insecure),
            &listen,
            registry,
            &options,
        )?;
        crate::terminal::note("the run has ended");
        Ok(())
    }
}
