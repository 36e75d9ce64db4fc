use burn::tensor::Tensor;
use fl_kernels::lstm::Recurrence;
use fl_kernels::math::{add_sums, plain_channel_sums};

use super::result;
use crate::backend::Array;
use crate::pass::{Pass, Weight};

pub(crate) fn lstm(
    given: Tensor<2>,
    recurrent: [&Weight; 2],
    length: usize,
    pass: &mut Pass,
) -> Tensor<2> {
    let (shape @ [positions, gates], (given, node), mut steps) =
        (given.dims(), Array::of(given), None);
    let [weight, bias] = recurrent.map(|it| pass.operand(it));
    let y = Array::new([positions, gates / 4], |y| {
        steps = Some(Recurrence::forward(
            y,
            &given,
            [&weight.values(), &bias.values()],
            length,
            pass.scale,
        ));
    });
    let is_trained = weight.is_trained() || bias.is_trained();
    result(y, node, is_trained, pass, move |dy, _, needed| {
        let (steps, mut found) = (steps?, None);
        let d_given = Array::new(shape, |dx| {
            found = Some(steps.backward(dx, dy, &weight.values()))
        });
        let (all, g, before) = found?;
        weight.descend(|sums| all.to_weights(sums, &g, &before));
        bias.add_gradient(|gradient| add_sums(gradient, &plain_channel_sums(&g, gates)));
        needed.then_some(d_given)
    })
}
