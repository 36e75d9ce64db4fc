use burn::tensor::Tensor;
use fl_kernels::math::floored;
use fl_kernels::pointwise::{Mask, fill, gelu_argument, normal, sigmoid};

use super::result;
use crate::backend::Array;
use crate::executor::Activation;
use crate::pass::Pass;

/// An operation from its value and its slope, each given an index and the input there.
#[inline(always)]
fn pointwise<const D: usize>(
    x: Tensor<D>,
    pass: &mut Pass,
    value: impl Fn(u32, f32) -> f32 + Copy + Sync,
    slope: impl Fn(u32, f32) -> f32 + Copy + Send + Sync + 'static,
) -> Tensor<D> {
    let (shape, (x, node)) = (x.dims(), Array::of(x));
    let y = Array::filled(shape, |y| {
        fill(
            y,
            [&x, &x],
            #[inline(always)]
            move |index, x, _| value(index, x),
        )
    });
    result(y, node, false, pass, move |dy, _, _| {
        Some(Array::filled(shape, |dx| {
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

pub(crate) fn activation(x: Tensor<2>, kind: Activation, pass: &mut Pass) -> Tensor<2> {
    match kind {
        Activation::Gelu => gated(x, pass, normal),
        Activation::Silu => gated(
            x,
            pass,
            #[inline(always)]
            |x| logistic((x, 1.0)),
        ),
        Activation::GeluTanh => gated(
            x,
            pass,
            #[inline(always)]
            |x| logistic(gelu_argument(x)),
        ),
    }
}

/// The sigmoid of a function and its slope, from that function's value and slope.
#[inline(always)]
fn logistic((value, slope): (f32, f32)) -> (f32, f32) {
    let share = sigmoid(value);
    (share, share * (1.0 - share) * slope)
}

/// x times a gate, of which `gate` gives the value and the slope.
#[inline(always)]
fn gated(
    x: Tensor<2>,
    pass: &mut Pass,
    gate: impl Fn(f32) -> (f32, f32) + Copy + Send + Sync + 'static,
) -> Tensor<2> {
    pointwise(
        x,
        pass,
        #[inline(always)]
        move |_, x| x * gate(x).0,
        #[inline(always)]
        move |_, x| {
            let (share, slope) = gate(x);
            share + x * slope
        },
    )
}
