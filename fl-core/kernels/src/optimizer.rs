//! One step of `torch.optim`'s SGD, Adam or AdamW.

use crate::crew::{PASS, each, portion};
use crate::simd::vectorized;

pub const BETAS: [f64; 2] = [0.9, 0.999];
pub const EPSILON: f32 = 1e-8;

/// Moments below these are set to zero. A dead unit's would otherwise decay into subnormal numbers and
/// stay there, and on Intel's CPUs each operation on those takes a hundred cycles.
const LEAST_FIRST: f32 = 1e-28;
const LEAST_SECOND: f32 = 1e-37;
/// The least gradient whose square still adds that much.
const LEAST_SQUARED: f32 = 1e-17;

#[inline(always)]
fn flushed(value: f32, least: f32) -> f32 {
    if value.abs() < least { 0.0 } else { value }
}

/// The numbers of one step.
#[derive(Clone, Copy, PartialEq)]
pub struct Rule {
    pub lr: f32,
    pub momentum: f32,
    /// Weight decay through the gradient, and what AdamW multiplies the weights by.
    pub decay: f32,
    pub shrink: f32,
    /// What clipping multiplies the gradient by.
    pub clip: f32,
    /// Adam's rate and the root of its second moment's divisor, with their bias corrections.
    pub corrected: [f32; 2],
}

impl Rule {
    /// One pass over the values, in place. `state` is SGD's velocity, or Adam's two moments.
    pub fn apply(self, y: &mut [f32], g: &[f32], state: &mut [&mut [f32]]) {
        let work = PASS * y.len() * (1 + state.len());
        let len = portion(y.len(), 16, work);
        let mut states = Vec::from_iter(state.iter_mut().map(|it| it.chunks_mut(len)));
        let parts = y.chunks_mut(len).zip(g.chunks(len));
        let parts = parts.map(|it| {
            (
                it,
                Vec::from_iter(states.iter_mut().filter_map(Iterator::next)),
            )
        });
        each(parts, work, |((y, g), mut state)| {
            self.apply_alone(y, g, &mut state)
        });
    }

    fn apply_alone(self, y: &mut [f32], g: &[f32], state: &mut [&mut [f32]]) {
        let Self {
            lr,
            momentum,
            decay,
            shrink,
            clip,
            corrected: [rate, root],
        } = self;
        let ([b1, b2], [c1, c2]) = (
            BETAS.map(|beta| beta as f32),
            BETAS.map(|beta| (1.0 - beta) as f32),
        );
        vectorized(
            #[inline(always)]
            move || match state {
                [velocity] => {
                    for ((y, g), v) in y.iter_mut().zip(g).zip(velocity.iter_mut()) {
                        *v = flushed(*v * momentum + (g * clip + decay * *y), LEAST_FIRST);
                        *y -= lr * *v;
                    }
                }
                [m, v] => {
                    for ((y, g), (m, v)) in y.iter_mut().zip(g).zip(m.iter_mut().zip(v.iter_mut()))
                    {
                        let g = g * clip + decay * *y;
                        let large = flushed(g, LEAST_SQUARED);
                        *m = flushed(*m * b1 + g * c1, LEAST_FIRST);
                        *v = flushed(*v * b2 + large * large * c2, LEAST_SECOND);
                        *y = *y * shrink - rate * root * *m / (v.sqrt() + EPSILON * root);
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
}
