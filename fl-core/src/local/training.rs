use std::cell::Cell;
use std::sync::Arc;
use std::time::Instant;

use burn::tensor::Tensor;

use super::losses::Losses;
use super::optimizer::Stepper;
use super::{Batch, Local, take_gradients};
use crate::nn::{Mode, Pass, cross_entropy};
use crate::params::{Entry, Layout, Params};
use crate::{Error, Model, Result, Stream};

type LossHook<'a> = dyn FnMut(&Forward<'_>) -> Result<Tensor<1>> + 'a;
type LogitsHook<'a> = dyn FnMut(Tensor<2>) -> Tensor<2> + 'a;
type GradientHook<'a> = dyn FnMut(&mut Params, &Params) + 'a;
type StepHook<'a> = dyn FnMut(&mut Params) + 'a;
type Filter<'a> = dyn Fn(&Entry) -> bool + 'a;

/// Local training that is yet to [`run`](Self::run), and its hooks.
///
/// A step is: features and logits, the [`logits`](Self::logits) hook, the mean cross-entropy, the
/// [`loss`](Self::loss) hook, its gradient, the [`gradient`](Self::gradient) hook, clipping, the
/// optimiser with any [`step_factors`](Self::step_factors), the [`shift`](Self::shift), and the
/// [`after_step`](Self::after_step) hook.
#[must_use = "nothing is trained until `run` is called"]
pub struct Training<'a> {
    local: &'a mut Local,
    start: Params,
    logits: Option<Box<LogitsHook<'a>>>,
    loss: Option<Box<LossHook<'a>>>,
    gradient: Option<Box<GradientHook<'a>>>,
    after_step: Option<Box<StepHook<'a>>>,
    only: Option<Box<Filter<'a>>>,
    shift: Option<Params>,
    step_factors: Option<Params>,
    width: f64,
    metered: bool,
}

/// What training came to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trained {
    /// y: all the tensors that training started from, trained or not.
    pub model: Params,
    /// K, the number of steps.
    pub steps: usize,
    /// The mean cross-entropy over the labels trained on, or 0 if there were none.
    pub loss: f64,
}

/// One batch's forward pass, as the loss hook sees it.
#[non_exhaustive]
pub struct Forward<'a> {
    /// The batch.
    pub batch: &'a Batch,
    /// What the head was given, with a row for each label.
    pub features: Tensor<2>,
    /// What the head gave.
    pub logits: Tensor<2>,
    /// The mean cross-entropy, which is the loss without a hook.
    pub loss: Tensor<1>,
    model: &'a Model,
    task: usize,
    work: &'a Cell<u64>,
}

impl Forward<'_> {
    /// The features that other weights give this batch, in evaluation mode and with no gradient.
    pub fn features_of(&self, params: &Params) -> Result<Tensor<2>> {
        self.frozen(params).map(|(features, _)| features)
    }

    /// The logits that other weights give this batch, in evaluation mode and with no gradient.
    pub fn logits_of(&self, params: &Params) -> Result<Tensor<2>> {
        self.frozen(params).map(|(_, logits)| logits)
    }

    fn frozen(&self, params: &Params) -> Result<(Tensor<2>, Tensor<2>)> {
        let mut pass = Pass::new(
            self.model,
            params,
            self.task,
            Mode::Evaluate,
            Stream::new(0),
        )?;
        let outputs = self.model.forward(self.batch.inputs(), &mut pass);
        self.work.set(self.work.get() + pass.work);
        Ok(outputs)
    }
}

impl<'a> Training<'a> {
    pub(super) fn new(local: &'a mut Local, x: &Params) -> Self {
        Self {
            local,
            start: x.clone(),
            logits: None,
            loss: None,
            gradient: None,
            after_step: None,
            only: None,
            shift: None,
            step_factors: None,
            width: 1.0,
            metered: true,
        }
    }

    /// Changes the logits, `[labels, classes]`, before any loss is taken.
    pub fn logits(mut self, hook: impl FnMut(Tensor<2>) -> Tensor<2> + 'a) -> Self {
        self.logits = Some(Box::new(hook));
        self
    }

    /// Gives the loss to minimise. The loss that is reported stays the cross-entropy.
    pub fn loss(mut self, hook: impl FnMut(&Forward<'_>) -> Result<Tensor<1>> + 'a) -> Self {
        self.loss = Some(Box::new(hook));
        self
    }

    /// Changes the gradient g of the trained parameters, given the current model y.
    pub fn gradient(mut self, hook: impl FnMut(&mut Params, &Params) + 'a) -> Self {
        self.gradient = Some(Box::new(hook));
        self
    }

    /// Changes the model y after each step.
    pub fn after_step(mut self, hook: impl FnMut(&mut Params) + 'a) -> Self {
        self.after_step = Some(Box::new(hook));
        self
    }

    /// Adds a constant to the trained parameters after each step, at less cost than a hook.
    pub fn shift(mut self, shift: &Params) -> Self {
        self.shift = Some(shift.clone());
        self
    }

    /// Multiplies the optimiser's whole step, weight decay included, value by value. Factors on
    /// the [`gradient`](Self::gradient) would not do: Adam divides them out.
    pub fn step_factors(mut self, factors: &Params) -> Self {
        self.step_factors = Some(factors.clone());
        self
    }

    /// Freezes the parameters and statistics that `keep` does not accept.
    pub fn only(mut self, keep: impl Fn(&Entry) -> bool + 'a) -> Self {
        self.only = Some(Box::new(keep));
        self
    }

    /// HeteroFL's scaler: hidden dense, convolution and embedding layers divide their output by β.
    pub fn scaler(mut self, beta: f64) -> Self {
        self.width = beta;
        self
    }

    /// Keeps this training's loss out of the round's `train_loss`. Its steps and time still count.
    pub fn unmetered(mut self) -> Self {
        self.metered = false;
        self
    }

    /// Trains. A loss that is not finite gives an error of the kind `Diverged`.
    pub fn run(mut self) -> Result<Trained> {
        let begun = Instant::now();
        let (model, task) = (self.local.model.clone(), self.local.task);
        let steps = self.local.config.steps_for(self.local.rows.len());
        let (mut pass, mut batches, stream) =
            self.local.begin(&self.start, task, Mode::Train, steps)?;
        batches.augment = Some(stream.purpose("augment"));
        let changes =
            |entry: &Entry| entry.serves(task) && self.only.as_ref().is_none_or(|keep| keep(entry));
        pass.train(changes);
        pass.scale = (1.0 / self.width) as f32;
        let trained = self
            .start
            .layout()
            .select(|entry| changes(entry) && !entry.is_statistic());
        let indices = self.start.layout().locate_all(&trained)?;
        let mut stepper = Stepper::new(&self.local.config, self.local.lr, &indices);
        let by_index = |values: &Option<Params>, name: &str| -> Result<Vec<_>> {
            let values = values.clone().unwrap_or_default();
            let values = values.select(|entry| changes(entry) && !entry.is_statistic());
            let targets = self.start.layout().locate_all(values.layout());
            let targets = targets.map_err(|error| error.at(name))?.into_iter();
            let buffers = values.buffers().iter();
            Ok(targets
                .zip(buffers.map(|it| it.to_device(model.device())))
                .collect())
        };
        for (index, shift) in by_index(&self.shift, "the shift")? {
            pass.store().slots[index].shift = Some(shift);
        }
        for (index, factors) in by_index(&self.step_factors, "the step's factors")? {
            stepper.scale(index, factors);
        }
        pass.store().descent = stepper.plain_rate().filter(|_| self.gradient.is_none());
        let (mut losses, frozen_work) = (Losses::default(), Cell::new(0));

        for batch in &mut batches {
            self.local.check_stop()?;
            let (features, mut logits) = model.forward(batch.inputs(), &mut pass);
            if let Some(hook) = &mut self.logits {
                logits = hook(logits);
            }
            let loss = cross_entropy(logits.clone(), &batch);
            let forward = Forward {
                batch: &batch,
                features,
                logits,
                loss,
                model: &model,
                task,
                work: &frozen_work,
            };
            let objective = self.loss.as_mut().map(|hook| hook(&forward)).transpose()?;
            losses.add(&forward.loss, objective.as_ref(), &batch);
            // What the loss does not depend on must be dropped first, or burn keeps its graph.
            let objective = objective.unwrap_or_else(|| forward.loss.clone());
            drop(forward);
            pass.backward(objective);
            if batch.is_host() {
                losses.settle()?;
            }

            let store = &mut *pass.store();
            if let Some(hook) = &mut self.gradient {
                let mut gradient = take_gradients(store, &trained);
                hook(&mut gradient, &store.params);
                unchanged(&gradient, &trained, "gradient")?;
                for (&index, gradient) in indices.iter().zip(gradient.buffers()) {
                    store.add_gradient(index, gradient.to_device(model.device()));
                }
            }
            stepper.step(store);
            if let Some(hook) = &mut self.after_step {
                hook(&mut store.params);
                unchanged(&store.params, self.start.layout(), "after_step")?;
            }
        }

        losses.settle()?;
        self.local
            .account(3 * pass.work + frozen_work.get(), &batches, begun);
        let meter = &mut self.local.meter;
        meter.steps += steps;
        meter.samples += losses.rows;
        if self.metered {
            meter.loss_sum += losses.sum;
            meter.loss_count += losses.labels;
        }
        let model = std::mem::take(&mut pass.store().params);
        Ok(Trained {
            model,
            steps,
            loss: losses.sum / losses.labels.max(1) as f64,
        })
    }
}

fn unchanged(params: &Params, layout: &Arc<Layout>, hook: &str) -> Result<()> {
    if params.layout() != layout {
        return Err(Error::failed(format!(
            "the `{hook}` hook may change values, but not which tensors there are"
        )));
    }
    Ok(())
}
