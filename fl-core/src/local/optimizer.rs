//! One step of `torch.optim`'s SGD, Adam or AdamW, after clipping by the norm over all parameters.

use burn::tensor::Tensor;

use super::{LocalConfig, Optimizer};
use crate::params::{Buffer, Params};

const BETAS: [f64; 2] = [0.9, 0.999];
const EPSILON: f32 = 1e-8;

pub(super) struct Stepper {
    kind: Optimizer,
    lr: f32,
    momentum: f32,
    decay: f32,
    clip_norm: Option<f32>,
    steps: i32,
    /// For each trained tensor: SGD's velocity, or Adam's two moments.
    state: Vec<Vec<Buffer>>,
}

impl Stepper {
    pub(super) fn new(config: &LocalConfig, lr: f64, tensors: usize) -> Self {
        Self {
            kind: config.optimizer,
            lr: lr as f32,
            momentum: config.momentum as f32,
            decay: config.weight_decay as f32,
            clip_norm: config.clip_norm.map(|norm| norm as f32),
            steps: 0,
            state: vec![Vec::new(); tensors],
        }
    }

    /// Moves the tensors of `y` at `indices` against `gradient`, which has just those.
    pub(super) fn step(&mut self, y: &mut Params, indices: &[usize], mut gradient: Params) {
        self.steps = self.steps.saturating_add(1);
        if let Some(limit) = self.clip_norm {
            clip(&mut gradient, limit);
        }
        let Self {
            lr,
            momentum,
            decay,
            ..
        } = *self;
        let [first_bias, second_bias] = BETAS.map(|beta| (1.0 - beta.powi(self.steps)) as f32);
        let ([b1, b2], [c1, c2]) = (
            BETAS.map(|beta| beta as f32),
            BETAS.map(|beta| (1.0 - beta) as f32),
        );
        for ((&index, g), state) in indices
            .iter()
            .zip(gradient.buffers_mut())
            .zip(&mut self.state)
        {
            let y = &mut y.buffers_mut()[index];
            match self.kind {
                _ if decay == 0.0 => {}
                Optimizer::AdamW => y.scale(1.0 - lr * decay),
                Optimizer::Sgd | Optimizer::Adam => g.add_scaled(decay, y),
            }
            let moments = if self.kind == Optimizer::Sgd {
                usize::from(momentum != 0.0)
            } else {
                2
            };
            state.resize_with(moments, || g.full_like(0.0));
            match &mut state[..] {
                [velocity] => {
                    velocity.zip(g, |v, g| v * momentum + g, |v, g| v * momentum + g);
                    y.add_scaled(-lr, velocity);
                }
                [m, v] => {
                    m.zip(g, |m, g| m * b1 + g * c1, |m, g| m * b1 + g * c1);
                    v.zip(
                        g,
                        |v, g| v * b2 + g * g * c2,
                        |v, g| v * b2 + g.square() * c2,
                    );
                    let (root, mut direction) = (second_bias.sqrt(), m.clone());
                    direction.zip(
                        v,
                        |m, v| m / (v.sqrt() / root + EPSILON),
                        |m, v| m / (v.sqrt() / root + EPSILON),
                    );
                    y.add_scaled(-lr / first_bias, &direction);
                }
                _ => y.add_scaled(-lr, g),
            }
        }
    }
}

fn clip(gradient: &mut Params, limit: f32) {
    let Some(Buffer::Device(first)) = gradient.buffers().first() else {
        let factor = f64::from(limit) / (gradient.norm() + 1e-6);
        if factor < 1.0 {
            *gradient *= factor;
        }
        return;
    };
    // The norm stays on the device, so that the step does not wait for it.
    let device = first.device();
    let squares = gradient
        .buffers()
        .iter()
        .map(|g| g.tensor(&device).square().sum())
        .collect();
    let factor = ((Tensor::cat(squares, 0).sum().sqrt() + 1e-6).recip() * limit).clamp_max(1.0);
    for g in gradient.buffers_mut() {
        *g = (g.tensor(&device) * factor.clone()).into();
    }
}
