use super::Batch;
use super::hooks::Measured;
use crate::params::Buffer;
use fl_base::{Error, Result};

/// The losses so far. A GPU's stay on it until they are settled, so that no step waits for them.
#[derive(Default)]
pub(super) struct Losses {
    pub(super) sum: f64,
    pub(super) labels: u64,
    pending: Vec<Buffer>,
    /// For each pending loss, its step and the labels that it is a mean over.
    sources: Vec<(usize, usize)>,
}

/// What the loss of `batch` is a mean over: its labels, or its rows if none has one.
pub(super) fn terms(batch: &Batch) -> usize {
    match batch.count() {
        0 => batch.rows(),
        labels => labels,
    }
}

impl Losses {
    /// Notes a loss of the step `index`, which counts for `labels`. What a loss hook gave is
    /// checked, but counts for none.
    pub(super) fn add(&mut self, measured: Measured, index: usize, labels: usize) {
        self.labels += labels as u64;
        self.pending.push(measured.objective);
        self.sources.push((index + 1, labels));
        if let Some(hooked) = measured.hooked {
            self.pending.push(hooked);
            self.sources.push((index + 1, 0));
        }
    }

    /// Adds up the pending losses, and refuses one that is not finite.
    pub(super) fn settle(&mut self) -> Result<()> {
        let losses = Buffer::read(std::mem::take(&mut self.pending));
        for (loss, (step, labels)) in losses.into_iter().zip(self.sources.drain(..)) {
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
