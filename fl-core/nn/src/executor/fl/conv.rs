use burn::tensor::Tensor;
use fl_kernels::Floats;
use fl_kernels::conv::{Geometry, Window};
use fl_kernels::math::{activate, before_activation, floor};
use fl_kernels::pool::pool;
use fl_kernels::winograd::Winograd;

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
    let unpadded = weight.apart().map(|_| x.to_vec());
    let crop = move |padded: &[f32]| Array::new(shape, |dx| geometry.crop(dx, padded));
    let (x, kernel) = (geometry.pad(&x), geometry.channel_last(&weight.values()));
    let ([height, width], mut corners) = (geometry.output_size(), None);
    let winograd = Winograd::new(geometry, &kernel);
    let y = Array::new([rows, outputs, height, width], |y| {
        match (&winograd, after) {
            (None, After::ReluPool) => corners = Some(geometry.multiply_and_pool(y, &x, &kernel)),
            (None, _) => geometry.multiply(y, outputs, &x, &geometry.patches(), &kernel),
            (Some(winograd), After::ReluPool) => {
                let mut unpooled = Floats::zeros(4 * y.len());
                winograd.forward(&mut unpooled, &x);
                corners = Some(pool(y, &unpooled, [rows, outputs, 2 * height, 2 * width]));
            }
            (Some(winograd), _) => winograd.forward(y, &x),
        }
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
        if let (Some(x), Some(apart)) = (unpadded, weight.apart()) {
            weight.add_by_row(by_row(geometry, apart, [g.to_vec(), x], corners.clone()));
            return needed.then(|| crop(&geometry.backward(g, corners).to_inputs(&kernel)));
        }
        let backward = geometry.backward(g, corners);
        if let Some(winograd) = winograd.filter(|_| !backward.is_sparse()) {
            let [sums, dx] = winograd.backward(g, &x);
            weight.add_gradient(|gradient| geometry.add_kernels(gradient, &sums));
            return needed.then(|| crop(&dx));
        }
        weight.add_gradient(|gradient| geometry.add_kernels(gradient, &backward.to_kernels(&x)));
        needed.then(|| crop(&backward.to_inputs(&kernel)))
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
        own.add_kernels(
            gradient,
            &backward.to_kernels(&own.pad(of_row(&x, row, rows))),
        );
    }))
}
