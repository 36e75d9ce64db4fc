use burn::tensor::Tensor;
use fl_kernels::layer_norm::Normalized;

use super::by_row::add_channel_sums;
use super::result;
use crate::backend::Array;
use crate::pass::{Operand, Pass, Weight};

pub(crate) fn layer_norm(
    x: Tensor<2>,
    scale: &Weight,
    shift: Option<&Weight>,
    epsilon: f64,
    pass: &mut Pass,
) -> Tensor<2> {
    let (shape, (x, node), mut rows) = (x.dims(), Array::of(x), None);
    let (scale, shift) = (pass.operand(scale), shift.map(|it| pass.operand(it)));
    let y = Array::filled(shape, |y| {
        let shift = shift.as_ref().map(Operand::values);
        rows = Some(Normalized::forward(
            y,
            &x,
            &scale.values(),
            shift.as_ref().map(|it| &it[..]),
            epsilon as f32,
        ))
    });
    let trained = scale.is_trained() || shift.as_ref().is_some_and(Operand::is_trained);
    result(y, node, trained, pass, move |dy, _, needed| {
        let (rows, mut sums) = (rows?, Default::default());
        if scale.apart().is_some() {
            let products = Vec::from_iter(dy.iter().zip(rows.values()).map(|(dy, it)| dy * it));
            add_channel_sums(&scale, &products, shape[1]);
        }
        if let Some(shift) = shift.as_ref().filter(|it| it.apart().is_some()) {
            add_channel_sums(shift, dy, shape[1]);
        }
        let dx = Array::filled(shape, |dx| sums = rows.backward(dx, dy, &scale.values()));
        for (weight, sums) in [scale]
            .into_iter()
            .chain(shift)
            .zip(sums)
            .filter(|it| it.0.apart().is_none())
        {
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
