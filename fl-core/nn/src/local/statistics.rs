use serde::{Deserialize, Serialize};

use crate::params::{Buffer, Params};
use fl_base::{Error, Result};

/// Sums of norm layers' batch statistics, which add up across clients. The default is empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NormStatistics {
    sums: Params,
    /// The batches in each sum. A batch with one value for each channel has no variance.
    batches: Vec<u64>,
}

impl NormStatistics {
    pub(super) fn empty(model: &Params) -> Self {
        let sums = model.statistics().zeros_like();
        Self {
            batches: vec![0; sums.entries().len()],
            sums,
        }
    }

    pub(super) fn observe(&mut self, name: &str, values: &Buffer) {
        if let Some(index) = self.sums.layout().position(name) {
            self.sums.buffers_mut()[index].add_scaled(1.0, values);
            self.batches[index] += 1;
        }
    }

    /// The sums over the batches.
    pub fn sums(&self) -> &Params {
        &self.sums
    }

    /// The number of batches.
    pub fn batches(&self) -> u64 {
        self.batches.iter().copied().max().unwrap_or(0)
    }

    /// Adds another client's sums. An error changes nothing.
    pub fn add(&mut self, other: &Self) -> Result<()> {
        let is_first = self.sums.is_empty();
        if other.batches.len() != other.sums.entries().len()
            || !(is_first || self.sums.layout() == other.sums.layout())
        {
            return Err(Error::input(
                "these norm statistics are of another model or width",
            ));
        }
        if is_first {
            *self = other.clone();
        } else {
            self.sums += &other.sums;
            self.batches
                .iter_mut()
                .zip(&other.batches)
                .for_each(|(sum, &n)| *sum = sum.saturating_add(n));
        }
        Ok(())
    }

    /// Sets the running statistics of `model` to the plain means. One that no batch had stays.
    pub fn apply(&self, model: &mut Params) -> Result<()> {
        let targets = model.layout().locate_all(self.sums.layout())?;
        for ((target, sum), &batches) in targets
            .into_iter()
            .zip(self.sums.buffers())
            .zip(&self.batches)
        {
            if batches > 0 {
                let mean = &mut model.buffers_mut()[target];
                *mean = sum.clone();
                mean.scale(1.0 / batches as f32);
            }
        }
        Ok(())
    }
}
