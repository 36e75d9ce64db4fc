//! One step of local training, in the parts that a step of one's own is made of.

use std::cell::Cell;
use std::sync::Arc;

use fl_base::{Error, Result, Stream};

use super::hooks::Hooks;
use super::losses::{Losses, terms};
use super::{Local, OptimizerState};
use crate::executor::Executor;
use crate::params::{Layout, Params};
use crate::pass::{Batch, Mode, Pass};

/// Training at one batch, as [`Training::step`](super::Training::step) gets it. The usual step is
/// `let g = step.gradient()?; step.apply(&g)`.
pub struct Step<'a> {
    pub(super) local: &'a mut Local,
    pub(super) hooks: Hooks<'a>,
    pub(super) pass: Pass,
    /// What the layers draw from in this step, so that all its passes have one dropout mask.
    pub(super) draws: Stream,
    pub(super) optimizer: OptimizerState,
    /// The tensors that are trained, and their indices in the model.
    pub(super) trained: Arc<Layout>,
    pub(super) indices: Vec<usize>,
    pub(super) losses: Losses,
    /// The multiply-adds of other passes than `pass`.
    pub(super) other_work: Cell<u64>,
    pub(super) batch: Batch,
    pub(super) index: usize,
}

fn unchanged(params: &Params, layout: &Arc<Layout>, hook: &str) -> Result<()> {
    if params.layout() != layout {
        return Err(Error::failed(format!(
            "the `{hook}` hook may change values, but not which tensors there are"
        )));
    }
    Ok(())
}

impl Step<'_> {
    /// The batch.
    pub fn batch(&self) -> &Batch {
        &self.batch
    }

    /// The number of steps before this one.
    pub fn index(&self) -> usize {
        self.index
    }

    /// y, the model as it is now.
    pub fn model(&self) -> Params {
        self.pass.store().params.clone()
    }

    /// Takes over the values of `y`, which may have only some of the tensors.
    pub fn set_model(&mut self, y: &Params) -> Result<()> {
        let model = &mut self.pass.store().params;
        model.covers(y)?;
        model.assign(&y.to_device(self.local.model.device()));
        Ok(())
    }

    /// The optimiser, whose rate can be changed.
    pub fn optimizer(&mut self) -> &mut OptimizerState {
        &mut self.optimizer
    }

    /// g, the batch's gradient at y for the trained parameters, with the hooks applied. This is the
    /// pass whose loss is reported, and that moves the running statistics.
    pub fn gradient(&mut self) -> Result<Params> {
        self.pass.stream.clone_from(&self.draws);
        self.backward()?;
        let g = self.pass.store().take_gradients(&self.trained);
        self.hooked(g, &self.model())
    }

    /// As [`gradient`](Self::gradient), with the same dropout masks, at other weights of the same
    /// shapes. The model and the reported loss stay as they are.
    pub fn gradient_at(&mut self, y: &Params) -> Result<Params> {
        y.layout().locate_all(&self.trained)?;
        let (model, task) = (&self.local.model, self.local.task);
        let mut pass = model.pass(y, task, Mode::Train, self.draws.clone())?;
        pass.train(|entry| self.trained.position(entry.name()).is_some());
        pass.scale = self.pass.scale;
        let measured = (self.hooks).backward(model, &mut pass, &self.batch, &self.other_work)?;
        self.losses.add(measured, self.index, 0);
        self.settle()?;
        self.pass.stream.clone_from(&pass.stream);
        *self.other_work.get_mut() += 3 * pass.work;
        let g = pass.store().take_gradients(&self.trained);
        self.hooked(g, y)
    }

    /// Clips `g`, and steps with it by the optimiser. The shift and the `after_step` hook follow.
    pub fn apply(&mut self, g: &Params) -> Result<()> {
        unchanged(g, &self.trained, "step")?;
        self.optimizer.check(&self.trained)?;
        let g = g.to_device(self.local.model.device());
        for (&index, gradient) in self.indices.iter().zip(g.buffers()) {
            self.pass.store().add_gradient(index, gradient.clone());
        }
        self.descend()
    }

    /// The usual step. Where nothing needs to see the gradient, it never leaves the store.
    pub(super) fn usual(&mut self) -> Result<()> {
        if self.hooks.gradient.is_some() {
            return self.gradient().and_then(|g| self.apply(&g));
        }
        self.backward().and_then(|()| self.descend())
    }

    fn backward(&mut self) -> Result<()> {
        let model = &self.local.model;
        let measured =
            (self.hooks).backward(model, &mut self.pass, &self.batch, &self.other_work)?;
        self.losses.add(measured, self.index, terms(&self.batch));
        self.settle()
    }

    pub(super) fn settle(&mut self) -> Result<()> {
        match Executor::of(self.local.model.device()).is_synchronous() {
            true => self.losses.settle(),
            false => Ok(()),
        }
    }

    pub(super) fn hooked(&mut self, mut g: Params, y: &Params) -> Result<Params> {
        if let Some(hook) = &mut self.hooks.gradient {
            hook(&mut g, y, &self.batch)?;
            unchanged(&g, &self.trained, "gradient")?;
        }
        Ok(g)
    }

    fn descend(&mut self) -> Result<()> {
        let (store, device) = (&mut *self.pass.store(), self.local.model.device());
        (self.optimizer).step_store(store, (&self.indices, &self.trained), device);
        if let Some(hook) = &mut self.hooks.after_step {
            let layout = store.params.layout().clone();
            hook(&mut store.params, &self.batch)?;
            unchanged(&store.params, &layout, "after_step")?;
            store.params = store.params.to_device(device);
        }
        Ok(())
    }
}
