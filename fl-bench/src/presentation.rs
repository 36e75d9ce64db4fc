//! What a study says of its tables and figures. None of it changes a run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The keys of a study's `[table]`, and its baseline.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MainTable {
    pub caption: Option<String>,
    /// LaTeX's `\label`.
    pub label: Option<String>,
    /// By its name in the CSV file.
    pub measure: Option<String>,
    /// The method that the others are set against.
    pub baseline: Option<String>,
}

/// The keys of a study's `[figures]`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Curves {
    /// The odd number of evaluations that each point is the mean of.
    pub smooth: Option<usize>,
    /// The ends of some axes: `y`, or a cost by its name in the CSV file.
    pub ranges: BTreeMap<String, [f64; 2]>,
}

impl Curves {
    /// These keys, and those of `base` that they leave open.
    pub fn over(&self, base: &Self) -> Self {
        let ranges = base.ranges.clone().into_iter().chain(self.ranges.clone());
        Self {
            smooth: self.smooth.or(base.smooth),
            ranges: ranges.collect(),
        }
    }
}

/// Whether `\label` takes `text` as it is.
pub fn is_latex_label(text: &str) -> bool {
    let is_fit = |c: char| c.is_ascii_alphanumeric() || ":-_.".contains(c);
    !text.is_empty() && text.chars().all(is_fit)
}
