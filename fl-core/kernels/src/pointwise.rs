//! Functions of single values: the parts of activations, and dropout's mask.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use crate::math::{exp, sweep};

/// Sets each value of `out` from its index and the values of `a` and `b` there.
#[inline(always)]
pub fn fill(out: &mut [f32], [a, b]: [&[f32]; 2], f: impl Fn(u32, f32, f32) -> f32 + Copy + Sync) {
    assert!(a.len() == out.len() && b.len() == out.len());
    sweep(
        out,
        16,
        #[inline(always)]
        move |start, out| {
            for (index, (out, (&a, &b))) in out
                .iter_mut()
                .zip(a[start..].iter().zip(&b[start..]))
                .enumerate()
            {
                *out = f((start as u32).wrapping_add(index as u32), a, b);
            }
        },
    );
}

/// The standard normal's distribution and density, within 2e-7 (Abramowitz and Stegun, 7.1.26).
#[inline(always)]
pub fn normal(x: f32) -> (f32, f32) {
    let (t, bell) = (
        1.0 / (1.0 + 0.327_591_1 * FRAC_1_SQRT_2 * x.abs()),
        exp(-0.5 * x * x),
    );
    let series = 0.254_829_6
        + t * (-0.284_496_72 + t * (1.421_413_8 + t * (-1.453_152_1 + t * 1.061_405_4)));
    let tail = 0.5 * t * series * bell;
    (
        if x < 0.0 { tail } else { 1.0 - tail },
        bell * (0.5 * FRAC_1_SQRT_2 * FRAC_2_SQRT_PI),
    )
}

/// The logistic function.
#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    // `exp` is for numbers up to 0.
    let small = exp(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

/// The hyperbolic tangent, within 2e-7.
#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    2.0 * sigmoid(2.0 * x) - 1.0
}

/// What GELU's tanh form takes the sigmoid of, and the slope of that.
#[inline(always)]
pub fn gelu_argument(x: f32) -> (f32, f32) {
    const FACTOR: f32 = 2.0 * FRAC_1_SQRT_2 * FRAC_2_SQRT_PI;
    let cubic = 0.044_715 * x * x;
    (FACTOR * x * (1.0 + cubic), FACTOR * (1.0 + 3.0 * cubic))
}

/// Multipliers that mix well, and are below 2³¹ so that their products fit an `i64`.
pub const MIX: [u32; 2] = [0x21f0_aaad, 0x735a_2d97];

/// A dropout mask, as a keyed hash of each value's index.
///
/// Nothing is stored, a GPU needs no upload, and every device gives the same mask.
#[derive(Clone, Copy, Debug)]
pub struct Mask {
    pub keys: [u32; 2],
    /// Values whose hash is below this are dropped.
    pub threshold: u32,
    pub gain: f32,
}

impl Mask {
    pub fn new(share: f64, keys: [u32; 2]) -> Self {
        Self {
            keys,
            threshold: (share * 2f64.powi(32)) as u32,
            gain: (1.0 / (1.0 - share)) as f32,
        }
    }

    /// What the value at `index` is multiplied by.
    #[inline(always)]
    pub fn factor(&self, index: u32) -> f32 {
        let fold = |x: u32, by: u32| x ^ (x >> by);
        let x = fold(index.wrapping_add(self.keys[0]), 16).wrapping_mul(MIX[0]) ^ self.keys[1];
        let x = fold(fold(x, 15).wrapping_mul(MIX[1]), 15);
        if x >= self.threshold { self.gain } else { 0.0 }
    }
}
