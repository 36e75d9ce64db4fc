use burn::tensor::Tensor;

use super::Batch;
use crate::backend::Array;
use crate::{Error, Result};

/// The losses so far. A GPU's stay on it until they are settled, so that no step waits for them.
#[derive(Default)]
pub(super) struct Losses {
    pub(super) sum: f64,
    pub(super) labels: u64,
    pub(super) rows: usize,
    steps: usize,
    pending: Vec<Tensor<1>>,
    /// For each pending loss, its step and the labels that it is a mean over.
    sources: Vec<(usize, usize)>,
}

impl Losses {
    /// An `objective` from a hook is checked, but counts for no label.
    pub(super) fn add(&mut self, loss: &Tensor<1>, objective: Option<&Tensor<1>>, batch: &Batch) {
        self.steps += 1;
        self.rows += batch.rows();
        self.labels += batch.count() as u64;
        self.pending.push(loss.clone().without_autodiff());
        self.sources.push((self.steps, batch.count()));
        if let Some(objective) = objective {
            self.pending
                .push(objective.clone().without_autodiff().sum());
            self.sources.push((self.steps, 0));
        }
    }

    /// Adds up the pending losses, and refuses one that is not finite.
    pub(super) fn settle(&mut self) -> Result<()> {
        let losses = match self.pending.len() {
            0 => return Ok(()),
            1 => self.pending.remove(0),
            _ => Tensor::cat(std::mem::take(&mut self.pending), 0),
        };
        for (&loss, (step, labels)) in Array::download(losses).iter().zip(self.sources.drain(..)) {
            if !loss.is_finite() {
                return Err(Error::diverged(format!(
                    "the loss is {loss} at local step {step}; try a lower local.lr, or local.clip_norm"
                )));
            }
            self.sum += f64::from(loss) * labels as f64;
        }
        Ok(())
    }
}
