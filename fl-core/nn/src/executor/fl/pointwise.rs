use burn::tensor::Tensor;
use fl_kernels::math::floored;
use fl_kernels::pointwise::{Mask, fill, normal};

use super::result;
use crate::backend::Array;
use crate::pass::Pass;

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
