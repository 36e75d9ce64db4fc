//! Which run stands where in a comparison: the content of `comparison.json`.

use std::path::{Path, PathBuf};

use fl_core::{Error, Result};
use serde::{Deserialize, Serialize};

const FILE: &str = "comparison.json";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Index {
    format: u32,
    pub columns: Vec<Column>,
    pub notes: Vec<String>,
}

/// Methods that compete on the same problem.
#[derive(Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub target: Option<f64>,
    pub cells: Vec<Cell>,
}

/// One method in one column.
#[derive(Default, Serialize, Deserialize)]
pub struct Cell {
    pub method: String,
    /// A run for each seed.
    pub runs: Vec<Entry>,
    /// The values that tuning chose.
    pub chosen: toml::Table,
    /// All that it tried.
    pub trials: Vec<Trial>,
}

#[derive(Serialize, Deserialize)]
pub struct Trial {
    pub tuned: toml::Table,
    pub validation_accuracy: Option<f64>,
    pub run: Entry,
}

/// One run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub seed: u64,
    /// Relative to the comparison's folder.
    pub folder: PathBuf,
    /// The build that started it.
    pub build: String,
    /// Why it did not finish.
    pub error: Option<Error>,
}

impl Cell {
    /// Its runs, and those that tuning tried.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.runs.iter().chain(self.trials.iter().map(|it| &it.run))
    }
}

impl Entry {
    pub fn is_by_another_build(&self) -> bool {
        self.build != fl_engine::build_id()
    }
}

impl Index {
    pub fn new(columns: Vec<Column>, notes: Vec<String>) -> Self {
        Self {
            format: FORMAT,
            columns,
            notes,
        }
    }

    pub fn is_in(folder: &Path) -> bool {
        folder.join(FILE).exists()
    }

    pub fn load(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let index: Self = crate::files::read_json(&path)?;
        match index.format {
            FORMAT => Ok(index),
            other => Err(Error::reading(
                &path,
                format!("it has format {other}, and this version reads {FORMAT}"),
            )),
        }
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        crate::files::write_json(&folder.join(FILE), self)
    }
}
