//! `torch.optim`'s SGD, Adam and AdamW, after clipping by the norm over all parameters.

use std::sync::Arc;

use fl_base::{Error, Result};
use fl_kernels::optimizer::BETAS;
use serde::{Deserialize, Serialize};

use super::{LocalConfig, Optimizer};
use crate::Device;
use crate::executor::{Descent, Executor, Rule};
use crate::params::{Layout, Params};
use crate::pass::Store;

/// An optimiser, with what it remembers. It can be kept in a server's or a client's state.
///
/// ```
/// use fl_core::{LocalConfig, OptimizerState, Params};
///
/// let mut y = Params::from_named(&[("w", &[1], &[1.0])]);
/// let mut optimizer = OptimizerState::new(&LocalConfig::default(), 0.25);
/// let g = y.full_like(2.0);
/// optimizer.step(&mut y, &g)?;
/// assert_eq!(*y.values(0), [0.5]);
/// # Ok::<(), fl_core::Error>(())
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OptimizerState {
    /// η, which may be changed between steps.
    pub lr: f64,
    /// The steps so far.
    pub steps: u32,
    /// SGD's velocity, or Adam's two moments. There are none before the first step.
    pub moments: Vec<Params>,
    optimizer: Optimizer,
    momentum: f64,
    weight_decay: f64,
    clip_norm: Option<f64>,
}

impl OptimizerState {
    /// The optimiser, momentum, weight decay and clipping of `config`, at the rate `lr`.
    pub fn new(config: &LocalConfig, lr: f64) -> Self {
        Self {
            lr,
            steps: 0,
            moments: Vec::new(),
            optimizer: config.optimizer,
            momentum: config.momentum,
            weight_decay: config.weight_decay,
            clip_norm: config.clip_norm,
        }
    }

    /// Steps the tensors of `y` that the gradient `g` has, which must be the same each time.
    pub fn step(&mut self, y: &mut Params, g: &Params) -> Result<()> {
        let (indices, device) = (y.layout().locate_all(g.layout())?, Device::current());
        self.check(g.layout())?;
        let mut store = Store::new(std::mem::take(y).to_device(&device));
        for (&index, gradient) in indices.iter().zip(g.to_device(&device).buffers()) {
            store.add_gradient(index, gradient.clone());
        }
        self.step_store(&mut store, (&indices, g.layout()), &device);
        *y = store.params;
        Ok(())
    }

    pub(super) fn check(&self, trained: &Arc<Layout>) -> Result<()> {
        match self.moments.iter().all(|moment| moment.layout() == trained) {
            true => Ok(()),
            false => Err(Error::failed(
                "an optimiser must get the same tensors at each step",
            )),
        }
    }

    fn moment_count(&self) -> usize {
        match self.optimizer {
            Optimizer::Sgd => usize::from(self.momentum != 0.0),
            Optimizer::Adam | Optimizer::AdamW => 2,
        }
    }

    /// Whether a step is linear in the gradients so far.
    fn is_linear(&self) -> bool {
        self.optimizer == Optimizer::Sgd && self.weight_decay == 0.0 && self.clip_norm.is_none()
    }

    /// The rate, if a step does nothing but subtract the gradient times it.
    pub(super) fn plain_rate(&self) -> Option<f32> {
        (self.is_linear() && self.momentum == 0.0).then_some(self.lr as f32)
    }

    fn rule(&self) -> Rule {
        let (decay, shrink) = match self.optimizer {
            Optimizer::AdamW => (0.0, 1.0 - self.lr * self.weight_decay),
            Optimizer::Sgd | Optimizer::Adam => (self.weight_decay, 1.0),
        };
        let steps = i32::try_from(self.steps).unwrap_or(i32::MAX);
        let [first, second] = BETAS.map(|beta| 1.0 - beta.powi(steps));
        Rule {
            lr: self.lr as f32,
            momentum: self.momentum as f32,
            decay: decay as f32,
            shrink: shrink as f32,
            clip: 1.0,
            corrected: [self.lr as f32 / first as f32, second.sqrt() as f32],
        }
    }

    /// Takes the store's gradients, and steps and shifts the `trained` tensors, given by their
    /// indices and their layout.
    pub(super) fn step_store(
        &mut self,
        store: &mut Store,
        (indices, trained): (&[usize], &Arc<Layout>),
        device: &Device,
    ) {
        self.steps = self.steps.saturating_add(1);
        let descent = Descent {
            rule: self.rule(),
            clip_norm: self.clip_norm.map(|limit| limit as f32),
            is_linear: self.is_linear(),
            moment_count: self.moment_count(),
            moments: &mut self.moments,
            trained,
            indices,
        };
        Executor::of(device).descend(store, descent);
    }
}
