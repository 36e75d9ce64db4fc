//! One step of `torch.optim`'s SGD, Adam or AdamW, after clipping by the norm over all parameters.

use burn::tensor::Tensor;

use super::{LocalConfig, Optimizer};
use crate::backend::simd::vectorized;
use crate::nn::Store;
use crate::params::Buffer;

const BETAS: [f64; 2] = [0.9, 0.999];
const EPSILON: f32 = 1e-8;

pub(super) struct Stepper {
    rule: Rule,
    clip_norm: Option<f32>,
    steps: i32,
    trained: Vec<Trained>,
}

/// One tensor that is trained.
struct Trained {
    index: usize,
    /// SGD's velocity, or Adam's two moments.
    state: Vec<Buffer>,
    /// What each of its steps is multiplied by.
    factors: Option<Buffer>,
}

/// The numbers of one step.
#[derive(Clone, Copy)]
struct Rule {
    moments: usize,
    lr: f32,
    momentum: f32,
    /// Weight decay through the gradient, and what AdamW multiplies the weights by.
    decay: f32,
    shrink: f32,
    /// What clipping multiplies the gradient by.
    clip: f32,
    /// Adam's rate and the root of its second moment's divisor, with their bias corrections.
    corrected: [f32; 2],
}

impl Stepper {
    /// An optimiser of the tensors at `indices`.
    pub(super) fn new(config: &LocalConfig, lr: f64, indices: &[usize]) -> Self {
        let (decay, shrink) = match config.optimizer {
            Optimizer::AdamW => (0.0, 1.0 - lr * config.weight_decay),
            Optimizer::Sgd | Optimizer::Adam => (config.weight_decay, 1.0),
        };
        let rule = Rule {
            moments: if config.optimizer == Optimizer::Sgd {
                usize::from(config.momentum != 0.0)
            } else {
                2
            },
            lr: lr as f32,
            momentum: config.momentum as f32,
            decay: decay as f32,
            shrink: shrink as f32,
            clip: 1.0,
            corrected: [0.0; 2],
        };
        let trained = indices.iter().map(|&index| Trained {
            index,
            state: Vec::new(),
            factors: None,
        });
        Self {
            rule,
            clip_norm: config.clip_norm.map(|norm| norm as f32),
            steps: 0,
            trained: trained.collect(),
        }
    }

    /// Multiplies each step of the tensor at `index` by `factors`, value by value.
    pub(super) fn scale(&mut self, index: usize, factors: Buffer) {
        if let Some(trained) = self.trained.iter_mut().find(|it| it.index == index) {
            trained.factors = Some(factors);
        }
    }

    /// Whether a step is linear in the gradients so far.
    fn is_linear(&self) -> bool {
        self.rule.moments < 2 && self.rule.decay == 0.0 && self.clip_norm.is_none()
    }

    /// The rate, if a step does nothing but subtract the gradient times it.
    pub(super) fn plain_rate(&self) -> Option<f32> {
        let is_scaled = self.trained.iter().any(|it| it.factors.is_some());
        (self.is_linear() && self.rule.moments == 0 && !is_scaled).then_some(self.rule.lr)
    }

    /// Takes the store's gradients, and steps and shifts each tensor that has not had its step.
    pub(super) fn step(&mut self, store: &mut Store) {
        self.steps = self.steps.saturating_add(1);
        let mut rule = self.rule;
        if rule.moments == 2 {
            let [first, second] = BETAS.map(|beta| 1.0 - beta.powi(self.steps));
            rule.corrected = [rule.lr / first as f32, second.sqrt() as f32];
        }
        if let Some(limit) = self.clip_norm {
            rule.clip = clip(store, limit);
        }
        let is_linear = self.is_linear();
        for Trained {
            index,
            state,
            factors,
        } in &mut self.trained
        {
            if std::mem::take(&mut store.slots[*index].stepped) {
                continue;
            }
            let (mut g, y) = (
                store.take_gradient(*index),
                &mut store.params.buffers_mut()[*index],
            );
            state.resize_with(rule.moments, || y.full_like(0.0));
            // Scaling the gradient is quicker and rounds less, where it comes to the same.
            let mut start = None;
            match &*factors {
                Some(factors) if is_linear => g.zip(factors, |g, f| g * f, |g, f| g * f),
                Some(factors) => start = Some((y.clone(), factors)),
                None => {}
            }
            match y {
                Buffer::Host(_) => rule.on_host(y.host_mut(), &g.values(), state),
                Buffer::Device(y) => **y = rule.on_device(Tensor::clone(y), &g, state),
            }
            if let Some((start, factors)) = start {
                y.add_scaled(-1.0, &start);
                y.zip(factors, |step, f| step * f, |step, f| step * f);
                y.add_scaled(1.0, &start);
            }
            if let Some(shift) = &store.slots[*index].shift {
                y.add_scaled(1.0, shift);
            }
        }
    }
}

impl Rule {
    /// One pass over the values, in place.
    fn on_host(self, y: &mut [f32], g: &[f32], state: &mut [Buffer]) {
        let Self {
            lr,
            momentum,
            decay,
            shrink,
            clip,
            corrected: [rate, root],
            ..
        } = self;
        let ([b1, b2], [c1, c2]) = (
            BETAS.map(|beta| beta as f32),
            BETAS.map(|beta| (1.0 - beta) as f32),
        );
        vectorized(
            #[inline(always)]
            move || match state {
                [velocity] => {
                    for ((y, g), v) in y.iter_mut().zip(g).zip(velocity.host_mut()) {
                        *v = *v * momentum + (g * clip + decay * *y);
                        *y -= lr * *v;
                    }
                }
                [m, v] => {
                    for ((y, g), (m, v)) in y
                        .iter_mut()
                        .zip(g)
                        .zip(m.host_mut().iter_mut().zip(v.host_mut()))
                    {
                        let g = g * clip + decay * *y;
                        (*m, *v) = (*m * b1 + g * c1, *v * b2 + g * g * c2);
                        *y = *y * shrink - rate * *m / (v.sqrt() / root + EPSILON);
                    }
                }
                _ => {
                    for (y, g) in y.iter_mut().zip(g) {
                        *y -= lr * (g * clip + decay * *y);
                    }
                }
            },
        );
    }

    fn on_device(self, y: Tensor<1>, g: &Buffer, state: &mut [Buffer]) -> Tensor<1> {
        let Self {
            lr,
            momentum,
            decay,
            shrink,
            corrected: [rate, root],
            ..
        } = self;
        let device = y.device();
        let g = if decay == 0.0 {
            g.tensor(&device)
        } else {
            g.tensor(&device) + y.clone() * decay
        };
        let blend = |moment: &mut Buffer, keep: f32, new: Tensor<1>| {
            let blended = moment.tensor(&device) * keep + new;
            *moment = blended.clone().into();
            blended
        };
        match state {
            [velocity] => y - blend(velocity, momentum, g) * lr,
            [m, v] => {
                let m = blend(m, BETAS[0] as f32, g.clone() * (1.0 - BETAS[0]));
                let v = blend(v, BETAS[1] as f32, g.square() * (1.0 - BETAS[1]));
                y * shrink - m * rate / (v.sqrt() / root + EPSILON)
            }
            _ => y - g * lr,
        }
    }
}

/// The factor that clips the store's gradients. A GPU's are clipped here, so that no step waits.
fn clip(store: &mut Store, limit: f32) -> f32 {
    let gradients: Vec<_> = store
        .slots
        .iter_mut()
        .filter_map(|slot| slot.gradient.as_mut())
        .collect();
    let Some(Buffer::Device(first)) = gradients.first() else {
        let squares: f64 = gradients.iter().map(|g| g.dot(g)).sum();
        return (f64::from(limit) / (squares.sqrt() + 1e-6)).min(1.0) as f32;
    };
    let device = first.device();
    let squares = gradients
        .iter()
        .map(|g| g.tensor(&device).square().sum())
        .collect();
    let factor = ((Tensor::cat(squares, 0).sum().sqrt() + 1e-6).recip() * limit).clamp_max(1.0);
    for g in gradients {
        *g = (g.tensor(&device) * factor.clone()).into();
    }
    1.0
}
