//! Passes over a client's rows that change no weight.
//!
//! They run once over the rows, in local batches and in training mode, without augmentation.

use burn::tensor::Tensor;

use super::hooks::Hooks;
use super::{Batch, Batches, Local, NormStatistics};
use crate::lockstep::Stopwatch;
use crate::params::{Entry, Params};
use crate::pass::{Mode, Pass};
use fl_base::{Error, Result};

impl Local {
    /// The gradient at `x` of the mean loss over all rows, for the [trainable](Self::trainable) tensors.
    pub fn gradient(&mut self, x: &Params) -> Result<Params> {
        let (loss, mut total) = (self.model.loss().clone(), 0.0);
        let sum = self.gradient_sum_of(x, self.task, |logits, batch| {
            let weight = loss.weight(batch);
            total += weight;
            loss.of_batch(logits, batch) * weight as f32
        })?;
        Ok(sum / if total > 0.0 { total } else { 1.0 })
    }

    /// The sum over the batches of the gradients at `x` of their mean losses, unclipped.
    pub fn gradient_sum(&mut self, x: &Params) -> Result<Params> {
        let loss = self.model.loss().clone();
        self.gradient_sum_of(x, self.task, |logits, batch| loss.of_batch(logits, batch))
    }

    /// The sum over the batches of the gradients at `x` of `loss`, given the logits of `head`.
    ///
    /// It covers the parameters of the trunk, the norms and that head.
    pub fn gradient_sum_of(
        &mut self,
        x: &Params,
        head: usize,
        mut loss: impl FnMut(Tensor<2>, &Batch) -> Tensor<1>,
    ) -> Result<Params> {
        let start = Stopwatch::start();
        let (mut pass, mut batches) = self.one_epoch(x, head, Mode::Train)?;
        let wanted = |entry: &Entry| !entry.is_statistic() && entry.serves(head);
        pass.train(wanted);
        let mut hooks = Hooks {
            objective: Some(Box::new(|outputs, batch| {
                Ok(loss(outputs.logits.clone(), batch))
            })),
            ..Hooks::default()
        };
        for batch in &mut batches {
            self.check_stop()?;
            hooks.backward(&self.model, &mut pass, &batch, &Default::default())?;
        }
        let sum = pass.store().take_gradients(&x.layout().select(wanted));
        self.account(3 * pass.work, batches.seconds, start);
        if Params::are_finite(std::slice::from_ref(&sum)) {
            Ok(sum)
        } else {
            Err(Error::diverged("the gradient is not finite"))
        }
    }

    /// The statistics pass of static norm: each norm layer's batch means and unbiased variances.
    ///
    /// It covers the statistics that `x` has, at the width of `x`.
    pub fn norm_statistics(&mut self, x: &Params) -> Result<NormStatistics> {
        let start = Stopwatch::start();
        let (mut pass, mut batches) = self.one_epoch(x, self.task, Mode::Observe)?;
        let mut statistics = NormStatistics::empty(&pass.store().params);
        for batch in &mut batches {
            self.check_stop()?;
            self.model.forward(batch.inputs(), &mut pass);
            for (index, values) in pass.observed.drain(..) {
                statistics.observe(x.entries()[index].name(), &values);
            }
        }
        self.account(pass.work, batches.seconds, start);
        Ok(statistics)
    }

    fn one_epoch(&mut self, x: &Params, head: usize, mode: Mode) -> Result<(Pass, Batches)> {
        let steps = self
            .rows
            .len()
            .div_ceil(self.config.batch_rows(self.rows.len()).max(1));
        self.begin(x, (head, mode), &self.config.clone(), steps)
            .map(|(pass, cursor, _)| (pass, Batches::new(cursor)))
    }
}
