use burn::tensor::Tensor;
use fl_kernels::pool::{pool, pool_overlapping, unpool, unpool_overlapping};

use super::result;
use crate::backend::Array;
use crate::pass::Pass;

pub(crate) fn max_pool(x: Tensor<4>, pass: &mut Pass) -> Tensor<4> {
    let (shape @ [rows, channels, height, width], (x, node)) = (x.dims(), Array::of(x));
    let mut corners = Vec::new();
    let y = Array::filled([rows, channels, height / 2, width / 2], |y| {
        corners = pool(y, &x, shape)
    });
    result(y, node, false, pass, move |dy, _, _| {
        Some(Array::filled(shape, |dx| unpool(dx, dy, &corners, shape)))
    })
}

pub(crate) fn overlapping_max_pool(x: Tensor<4>, pass: &mut Pass) -> Tensor<4> {
    let (shape @ [rows, channels, height, width], (x, node)) = (x.dims(), Array::of(x));
    let mut places = Vec::new();
    let y = Array::new(
        [rows, channels, height.div_ceil(2), width.div_ceil(2)],
        |y| places = pool_overlapping(y, &x, shape),
    );
    result(y, node, false, pass, move |dy, _, _| {
        Some(Array::new(shape, |dx| {
            unpool_overlapping(dx, dy, &places, shape)
        }))
    })
}
