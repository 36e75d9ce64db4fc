use burn::tensor::Tensor;
use fl_kernels::lstm::Recurrence;

use super::by_row::{add_channel_sums, add_product};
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
        let (all, mut g, mut before) = found?;
        if weight.apart().or(bias.apart()).is_some() {
            [g, before] = [g, before].map(|it| row_after_row(&it, positions / length, length));
        }
        add_product(&weight, all, &g, &before);
        add_channel_sums(&bias, &g, gates);
        needed.then_some(d_given)
    })
}

/// Values that lie step after step, in the order of the layer's inputs.
fn row_after_row(values: &[f32], rows: usize, length: usize) -> Vec<f32> {
    let lines = Vec::from_iter(values.chunks(values.len() / (rows * length)));
    (0..rows * length)
        .flat_map(|at| lines[at % length * rows + at / length])
        .copied()
        .collect()
}
