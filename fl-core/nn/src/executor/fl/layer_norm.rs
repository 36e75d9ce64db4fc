use burn::tensor::Tensor;
use fl_kernels::layer_norm::Normalized;

use super::result;
use crate::backend::Array;
use crate::pass::{Pass, Weight};

pub(crate) fn layer_norm(x: Tensor<2>, affine: [&Weight; 2], pass: &mut Pass) -> Tensor<2> {
    let (shape, (x, node), mut rows) = (x.dims(), Array::of(x), None);
    let [scale, shift] = affine.map(|weight| pass.operand(weight));
    let y = Array::new(shape, |y| {
        rows = Some(Normalized::forward(y, &x, &scale.values(), &shift.values()))
    });
    let trained = scale.is_trained() || shift.is_trained();
    result(y, node, trained, pass, move |dy, _, needed| {
        let (rows, mut sums) = (rows?, Default::default());
        let dx = Array::new(shape, |dx| sums = rows.backward(dx, dy, &scale.values()));
        for (weight, sums) in [scale, shift].into_iter().zip(sums) {
            weight.add_gradient(|gradient| {
                gradient
                    .iter_mut()
                    .zip(sums)
                    .for_each(|(it, sum)| *it += sum)
            });
        }
        needed.then_some(dx)
    })
}
