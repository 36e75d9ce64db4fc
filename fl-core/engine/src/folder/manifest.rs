//! What a run writes before its first round.

use fl_core::data::Schema;
use fl_core::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::{Federation, RunFolder};

/// `run.json`: what made the run, and from what.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Manifest {
    /// The version of the folder's files.
    pub format: u32,
    /// The product's version.
    pub version: String,
    /// The [`build_id`](crate::build_id) of the program that started the run; with that of each
    /// other program that resumed it after a `+`.
    pub build: String,
    /// The backend and device.
    pub device: String,
    /// The [fingerprint](crate::Federation::fingerprint) of the data.
    pub data: String,
    /// The shape of the data's rows.
    pub schema: Schema,
    /// The classes of each task's head.
    pub heads: Vec<usize>,
    /// The files that the data's reader left in the folder.
    pub artifacts: Vec<String>,
    /// The config that the run started with, against which `config.toml` is checked on resuming.
    pub config: String,
    /// Whether `fl serve` began it, so that the clients' states are on their nodes.
    #[serde(default)]
    pub served: bool,
}

impl Manifest {
    /// Refuses data other than that which the run in `folder` began with.
    pub(crate) fn check_data(&self, folder: &RunFolder, federation: &Federation) -> Result<()> {
        let cause = match self.served {
            true => {
                "its data, split or starting weights have changed since the run began, or \
                     its clients brought files of their own"
            }
            false => "its data, split or starting weights have changed since the run began",
        };
        match self.data == federation.fingerprint() {
            true => Ok(()),
            false => Err(Error::input(cause).at(folder.path().display())),
        }
    }
}

/// `holdings.json`: who holds how much of each class.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Holdings {
    /// The classes' names; the single class `all` for text, or past 4 million counts.
    pub classes: Vec<String>,
    /// For each client, its rows of each class.
    pub counts: Vec<Vec<usize>>,
    /// The clients that `[corruption]` chose.
    pub corrupted: Vec<usize>,
}
