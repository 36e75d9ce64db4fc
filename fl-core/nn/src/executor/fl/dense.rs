use burn::tensor::Tensor;
use fl_kernels::dense::Shape;
use fl_kernels::math::{activate, before_activation, floor};

use super::by_row::{add_channel_sums, add_product};
use super::result;
use crate::backend::Array;
use crate::executor::Affine;
use crate::pass::{Operand, Pass};

/// With transposed weights, the kernels of the two passes change places.
pub(crate) fn dense(x: Tensor<2>, map: Affine, relu: bool, pass: &mut Pass) -> Tensor<2> {
    let ([outputs, inputs], (x, node)) = (map.sizes(pass), Array::of(x));
    let (rows, [first, second], is_transposed) =
        (x.len() / inputs, pass.shape(map.weight), map.is_transposed);
    let shape = Shape {
        rows,
        inputs: second,
        outputs: first,
    };
    let [along, back] = match is_transposed {
        true => [Shape::to_inputs, Shape::forward],
        false => [Shape::forward, Shape::to_inputs],
    };
    let (weight, bias) = (
        pass.operand(map.weight),
        map.bias.map(|it| pass.operand(it)),
    );
    let (scale, floor, is_plain) = (pass.scale, floor(relu), !relu && pass.scale == 1.0);
    let y = Array::filled([rows, outputs], |y| {
        along(shape, y, &x, &weight.values());
        match &bias {
            Some(bias) => activate(y, &bias.values(), scale, floor),
            None if is_plain => {}
            None => activate(y, &[0.0], scale, floor),
        }
    });
    let is_trained = weight.is_trained() || bias.as_ref().is_some_and(Operand::is_trained);
    // A frozen layer needs no input for its backward pass.
    let x = weight.is_trained().then_some(x);
    result(y, node, is_trained, pass, move |dy, y, needed| {
        let changed = (!is_plain).then(|| before_activation(dy, y, scale, floor));
        let g = changed.as_deref().unwrap_or(dy);
        let dx = needed
            .then(|| Array::filled([rows, inputs], |dx| back(shape, dx, g, &weight.values())));
        match &x {
            Some(x) if is_transposed => add_product(&weight, shape, x, g),
            Some(x) => add_product(&weight, shape, g, x),
            None => {}
        }
        if let Some(bias) = bias {
            add_channel_sums(&bias, g, outputs);
        }
        dx
    })
}
