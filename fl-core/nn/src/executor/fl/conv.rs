use burn::tensor::Tensor;
use fl_kernels::conv::{Geometry, Window};
use fl_kernels::math::{activate, before_activation, floor};

use super::by_row::{add_channel_sums, of_row};
use super::result;
use crate::backend::Array;
use crate::executor::After;
use crate::pass::{ByRow, Pass, Weight};

pub(crate) fn conv(
    x: Tensor<4>,
    weight: &Weight,
    bias: Option<&Weight>,
    window: Window,
    after: After,
    pass: &mut Pass,
) -> Tensor<4> {
    let ([rows, inputs, height, width], [outputs, ..]) = (x.dims(), pass.shape::<4>(weight));
    let geometry = Geometry {
        rows,
        inputs,
        outputs,
        window,
        size: [height, width],
        pool: if after == After::ReluPool { 2 } else { 1 },
    };
    let (weight, bias) = (pass.operand(weight), bias.map(|bias| pass.operand(bias)));
    let (scale, floor) = (pass.scale, floor(after != After::Nothing));
    let (shape, (x, node)) = (x.dims(), Array::of(x));
    let ([height, width], mut corners) = (geometry.output_size(), None);
    let y = Array::filled([rows, outputs, height, width], |y| {
        corners = geometry.forward(y, &x, &weight.values());
        match &bias {
            Some(bias) => activate(y, &bias.values(), scale, floor),
            None if scale == 1.0 && after == After::Nothing => {}
            None => activate(y, &[0.0], scale, floor),
        }
    });
    let trained = weight.is_trained() || bias.as_ref().is_some_and(|bias| bias.is_trained());
    result(y, node, trained, pass, move |dy, y, needed| {
        let changed = (scale != 1.0 || after != After::Nothing)
            .then(|| before_activation(dy, y, scale, floor));
        let g = changed.as_deref().unwrap_or(dy);
        if let Some(bias) = bias {
            add_channel_sums(&bias, g, outputs);
        }
        if let Some(apart) = weight.apart() {
            weight.add_by_row(by_row(
                geometry,
                apart,
                [g.to_vec(), x.to_vec()],
                corners.clone(),
            ));
        }
        let backward = geometry.backward(g, corners);
        if weight.apart().is_none() {
            weight.add_gradient(|gradient| backward.to_weights(gradient, &x));
        }
        needed.then(|| Array::filled(shape, |dx| backward.to_inputs(dx, &weight.values())))
    })
}

/// The kernels' gradient from each of `rows` rows.
fn by_row(all: Geometry, rows: usize, [g, x]: [Vec<f32>; 2], corners: Option<Vec<u8>>) -> ByRow {
    let own = Geometry {
        rows: all.rows / rows,
        ..all
    };
    ByRow::Other(Box::new(move |row, gradient| {
        let backward = own.backward(
            of_row(&g, row, rows),
            corners.as_ref().map(|it| of_row(it, row, rows).into()),
        );
        backward.to_weights(gradient, of_row(&x, row, rows));
    }))
}
