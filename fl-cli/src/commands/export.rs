//! `fl export`.

use std::io::Write;
use std::path::{Path, PathBuf};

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
    /// Write a folder as PEFT saves a LoRA adapter, in place of the file
    #[arg(long)]
    adapter: bool,
    /// Write the frozen tensors too, with any LoRA adapter merged into them
    #[arg(long, conflicts_with = "adapter")]
    merged: bool,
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
        let (weights, inputs) = (
            self.which.weights(&saved)?,
            output::inputs(saved.experiment()),
        );
        let write = |path: &Path, bytes: &[u8]| {
            output::replace(path, &inputs, |mut file| {
                file.write_all(bytes)
                    .map_err(|cause| Error::writing(path, cause))
            })
        };
        if self.merged {
            return write(&self.out, &saved.model().merged(&weights)?.to_safetensors());
        } else if !self.adapter {
            return write(&self.out, &weights.to_safetensors());
        } else if saved.model().lora().is_none() || fl_engine::RunFolder::owns(&self.out) {
            let cause =
                "it needs a run with [lora], and an --out that is none of a run's own files";
            return Err(Error::input(cause).at("--adapter"));
        }
        let files = saved
            .adapter(&weights)
            .map_err(|cause| cause.at("--adapter"))?;
        std::fs::create_dir_all(&self.out).map_err(|cause| Error::writing(&self.out, cause))?;
        files
            .iter()
            .try_for_each(|(name, bytes)| write(&self.out.join(name), bytes))
    }
}
