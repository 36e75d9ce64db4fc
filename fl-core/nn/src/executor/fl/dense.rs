use burn::tensor::Tensor;
use fl_kernels::dense::Shape;
use fl_kernels::math::{activate, add_sums, before_activation, floor, plain_channel_sums};

use super::result;
use crate::backend::Array;
use crate::pass::{Pass, Weight};

pub(crate) fn dense(
    x: Tensor<2>,
    weight: &Weight,
    bias: &Weight,
    relu: bool,
    pass: &mut Pass,
) -> Tensor<2> {
    let ([outputs, inputs], (x, node)) = (pass.shape(weight), Array::of(x));
    let shape = Shape {
        rows: x.len() / inputs,
        inputs,
        outputs,
    };
    let (weight, bias, scale, floor) = (
        pass.operand(weight),
        pass.operand(bias),
        pass.scale,
        floor(relu),
    );
    let y = Array::new([shape.rows, outputs], |y| {
        shape.forward(y, &x, &weight.values());
        activate(y, &bias.values(), scale, floor);
    });
    result(
        y,
        node,
        weight.is_trained() || bias.is_trained(),
        pass,
        move |dy, y, needed| {
            let g = before_activation(dy, y, scale, floor);
            let dx = needed.then(|| {
                Array::new([shape.rows, inputs], |dx| {
                    shape.to_inputs(dx, &g, &weight.values())
                })
            });
            weight.descend(|sums| shape.to_weights(sums, &g, &x));
            bias.add_gradient(|gradient| add_sums(gradient, &plain_channel_sums(&g, outputs)));
            dx
        },
    )
}
