//! `fl export`.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use fl_core::{Error, Registry, Result};

use super::which::{Which, is_global_trained};
use crate::flags::Hardware;
use crate::output;

#[derive(Args)]
pub struct Export {
    /// The folder of a finished run, or a node's folder for one client
    dir: PathBuf,
    /// The safetensors file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    hardware: Hardware,
}

impl Export {
    pub fn execute(self, registry: &Registry) -> Result<()> {
        let saved = self
            .which
            .open(&self.dir, registry, &self.hardware.options()?)?;
        if self.which.client.is_none() && !is_global_trained(&self.dir, registry)? {
            tracing::warn!(
                "some or all of this run's global model was not trained; choose a client's own \
                 with --client NAME"
            );
        }
        let bytes = self.which.weights(&saved)?.to_safetensors();
        output::replace(
            &self.out,
            &output::inputs(saved.experiment()),
            |mut file| {
                file.write_all(&bytes)
                    .map_err(|cause| Error::writing(&self.out, cause))
            },
        )
    }
}
