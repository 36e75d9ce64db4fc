use burn::tensor::Tensor;

use super::{Torch, layer, relu_if, scaled};
use crate::executor::{After, Window};
use crate::pass::{Pass, Weight};

/// `[K·B, C, H, W]` as `[B, K·C, H, W]`, so that each client is a group of channels.
///
/// The channel is last in memory, as libtorch's fastest operations want it. Here and in
/// [`one_after_another`] it is last at each reshape too, and so also in the gradients.
pub(super) fn side_by_side(x: &Torch, clients: i64) -> Torch {
    let (rows, channels, height, width) = x.size4().expect("an image has four axes");
    let mut x = x.permute([0, 2, 3, 1]);
    if clients > 1 {
        x = x.reshape([clients, -1, channels]).transpose(0, 1);
    }
    (x.contiguous()
        .view([rows / clients, height, width, clients * channels]))
    .permute([0, 3, 1, 2])
}

/// Undoes [`side_by_side`].
pub(super) fn one_after_another(y: Torch, clients: i64) -> Torch {
    let (rows, channels, height, width) = y.size4().expect("an image has four axes");
    if clients == 1 {
        return y;
    }
    let y = y
        .permute([0, 2, 3, 1])
        .reshape([-1, clients, channels / clients])
        .transpose(0, 1);
    (y.contiguous().view([clients * rows, height, width, -1])).permute([0, 3, 1, 2])
}

fn pooled(x: &Torch) -> Torch {
    x.max_pool2d([2, 2], [2, 2], [0, 0], [1, 1], false)
}

pub(crate) fn conv(
    x: Tensor<4>,
    weight: &Weight,
    bias: Option<&Weight>,
    window: Window,
    after: After,
    pass: &mut Pass,
) -> Tensor<4> {
    let ([_, inputs, side, _], scale) = (pass.shape(weight).map(|it| it as i64), pass.scale);
    let [stride, padding] = [window.stride, window.padding].map(|it| it as i64);
    layer(
        [x],
        &Vec::from_iter([weight].into_iter().chain(bias)),
        pass,
        |[x], w| {
            let (clients, kernels) = (w[0].size()[0], w[0].reshape([-1, inputs, side, side]));
            let bias = w.get(1).map(|bias| bias.reshape([-1]));
            // oneDNN writes out of bounds for the gradient of a 1×1 kernel with a stride, if the channel
            // is last (libtorch 2.9). Leaving the other pixels out first is the same convolution.
            let (x, stride, padding) = match side == 1 && stride > 1 {
                true => {
                    let padded = if padding == 0 {
                        x.shallow_clone()
                    } else {
                        x.constant_pad_nd([padding; 4])
                    };
                    (
                        padded
                            .slice(2, None, None, stride)
                            .slice(3, None, None, stride),
                        1,
                        0,
                    )
                }
                false => (x.shallow_clone(), stride, padding),
            };
            let y = side_by_side(&x, clients).convolution(
                &kernels,
                bias,
                [stride; 2],
                [padding; 2],
                [1, 1],
                false,
                [0, 0],
                clients,
            );
            // Pooling before ReLU gives the same result from a quarter of the values.
            let y = if after == After::ReluPool {
                pooled(&y)
            } else {
                y
            };
            one_after_another(relu_if(after != After::Nothing, scaled(y, scale)), clients)
        },
    )
}

pub(crate) fn max_pool(x: Tensor<4>, pass: &mut Pass) -> Tensor<4> {
    layer([x], &[], pass, |[x], _| pooled(x))
}

pub(crate) fn overlapping_max_pool(x: Tensor<4>, pass: &mut Pass) -> Tensor<4> {
    layer([x], &[], pass, |[x], _| {
        x.max_pool2d([3, 3], [2, 2], [1, 1], [1, 1], false)
    })
}
