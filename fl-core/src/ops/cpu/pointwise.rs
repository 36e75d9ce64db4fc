use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use burn::tensor::Tensor;

use super::math::{exp, floored};
use super::result;
use crate::backend::Array;
use crate::backend::simd::vectorized;
use crate::nn::Pass;
use crate::ops::Mask;

/// Sets each value of `out` from its index and the values of `a` and `b` there.
#[inline(always)]
fn fill(out: &mut [f32], [a, b]: [&[f32]; 2], f: impl Fn(u32, f32, f32) -> f32) {
    vectorized(
        #[inline(always)]
        move || {
            for (index, (out, (&a, &b))) in out.iter_mut().zip(a.iter().zip(b)).enumerate() {
                *out = f(index as u32, a, b);
            }
        },
    );
}

/// An operation from its value and its slope, each given an index and the input there.
#[inline(always)]
fn pointwise<const D: usize>(
    x: Tensor<D>,
    pass: &mut Pass,
    value: impl Fn(u32, f32) -> f32,
    slope: impl Fn(u32, f32) -> f32 + Send + 'static,
) -> Tensor<D> {
    let (shape, (x, node)) = (x.dims(), Array::of(x));
    let y = Array::new(shape, |y| {
        fill(
            y,
            [&x, &x],
            #[inline(always)]
            move |index, x, _| value(index, x),
        )
    });
    result(y, node, false, pass, move |dy, _, _| {
        Some(Array::new(shape, |dx| {
            fill(
                dx,
                [&x, dy],
                #[inline(always)]
                move |index, x, dy| slope(index, x) * dy,
            )
        }))
    })
}

pub(crate) fn relu<const D: usize>(x: Tensor<D>, pass: &mut Pass) -> Tensor<D> {
    pointwise(
        x,
        pass,
        |_, x| floored(x, 0.0),
        |_, x| if x <= 0.0 { 0.0 } else { 1.0 },
    )
}

pub(crate) fn dropout<const D: usize>(x: Tensor<D>, mask: Mask, pass: &mut Pass) -> Tensor<D> {
    pointwise(
        x,
        pass,
        #[inline(always)]
        move |index, x| x * mask.factor(index),
        #[inline(always)]
        move |index, _| mask.factor(index),
    )
}

/// The standard normal's distribution and density, within 2e-7 (Abramowitz and Stegun, 7.1.26).
#[inline(always)]
fn normal(x: f32) -> (f32, f32) {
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

pub(crate) fn gelu(x: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
    pointwise(
        x,
        pass,
        #[inline(always)]
        |_, x| x * normal(x).0,
        #[inline(always)]
        |_, x| {
            let (below, density) = normal(x);
            below + x * density
        },
    )
}
