//! Each operation in terms of burn's, which run on any device and bring their own backward pass.

use burn::tensor::ops::{ConvOptions, MaxPoolOptions};
use burn::tensor::{Bool, Tensor, activation, module};

use super::{After, EPSILON, Mask, Window};
use crate::Batch;
use crate::nn::{Pass, Weight};
use crate::params::Buffer;

fn scaled<const D: usize>(x: Tensor<D>, pass: &Pass) -> Tensor<D> {
    if pass.scale == 1.0 { x } else { x * pass.scale }
}

fn relu_if<const D: usize>(relu: bool, x: Tensor<D>) -> Tensor<D> {
    if relu { activation::relu(x) } else { x }
}

pub(crate) fn dense(
    x: Tensor<2>,
    weight: &Weight,
    bias: &Weight,
    relu: bool,
    pass: &mut Pass,
) -> Tensor<2> {
    let y = x.matmul(pass.tensor::<2>(weight).transpose()) + pass.tensor::<1>(bias).unsqueeze();
    relu_if(relu, scaled(y, pass))
}

pub(crate) fn conv(
    x: Tensor<4>,
    weight: &Weight,
    bias: Option<&Weight>,
    window: Window,
    after: After,
    pass: &mut Pass,
) -> Tensor<4> {
    let options = ConvOptions::new([window.stride; 2], [window.padding; 2], [1; 2], 1);
    let y = module::conv2d(
        x,
        pass.tensor(weight),
        bias.map(|bias| pass.tensor(bias)),
        options,
    );
    // Pooling before ReLU gives the same result from a quarter of the values.
    let y = if after == After::ReluPool {
        max_pool(y, pass)
    } else {
        y
    };
    relu_if(after != After::Nothing, scaled(y, pass))
}

pub(crate) fn max_pool(x: Tensor<4>, _: &mut Pass) -> Tensor<4> {
    module::max_pool2d(x, MaxPoolOptions::new([2, 2]))
}

pub(crate) fn relu<const D: usize>(x: Tensor<D>, _: &mut Pass) -> Tensor<D> {
    activation::relu(x)
}

pub(crate) fn gelu(x: Tensor<2>, _: &mut Pass) -> Tensor<2> {
    activation::gelu(x)
}

pub(crate) fn dropout<const D: usize>(x: Tensor<D>, mask: Mask, pass: &mut Pass) -> Tensor<D> {
    let dims = x.dims();
    let factors = mask.factors(dims.iter().product(), &pass.device().burn());
    match dims[..] {
        // An image's values are numbered with the channel last, as the CPU's kernels store them.
        [rows, channels, height, width] => {
            x * factors
                .reshape([rows, height, width, channels])
                .permute([0, 3, 1, 2])
                .reshape(dims)
        }
        _ => x * factors.reshape(dims),
    }
}

pub(crate) fn embedding(ids: Tensor<2>, weight: &Weight, pass: &mut Pass) -> Tensor<2> {
    let vectors = module::embedding(pass.tensor(weight), ids.int());
    scaled(vectors.flatten(0, 1), pass)
}

fn by_channel<const D: usize>(weight: &Weight, pass: &mut Pass) -> Tensor<D> {
    let mut shape = [1; D];
    [shape[1]] = pass.shape(weight);
    pass.tensor::<1>(weight).reshape(shape)
}

fn scale_and_shift<const D: usize>(
    x: Tensor<D>,
    [scale, shift]: [&Weight; 2],
    relu: bool,
    pass: &mut Pass,
) -> Tensor<D> {
    relu_if(relu, x * by_channel(scale, pass) + by_channel(shift, pass))
}

/// Also gives the batch's mean and biased variance.
pub(crate) fn batch_norm<const D: usize>(
    x: Tensor<D>,
    [scale, shift]: [&Weight; 2],
    relu: bool,
    pass: &mut Pass,
) -> (Tensor<D>, [Buffer; 2]) {
    let out = module::batch_norm_train(x, pass.tensor(scale), pass.tensor(shift), EPSILON.into());
    let statistics = [out.mean, out.variance].map(|statistic| statistic.without_autodiff().into());
    (relu_if(relu, out.output), statistics)
}

pub(crate) fn running_norm<const D: usize>(
    x: Tensor<D>,
    affine: [&Weight; 2],
    [mean, variance]: [&Weight; 2],
    relu: bool,
    pass: &mut Pass,
) -> Tensor<D> {
    let normal = (x - by_channel(mean, pass)) / (by_channel(variance, pass) + EPSILON).sqrt();
    scale_and_shift(normal, affine, relu, pass)
}

pub(crate) fn group_norm<const D: usize>(
    x: Tensor<D>,
    affine: [&Weight; 2],
    groups: usize,
    relu: bool,
    pass: &mut Pass,
) -> Tensor<D> {
    let dims = x.dims();
    let grouped: Tensor<2> = x.reshape([
        dims[0] * groups,
        dims[1..].iter().product::<usize>() / groups,
    ]);
    let centred = grouped.clone() - grouped.mean_dim(1);
    let deviation = (centred.clone().square().mean_dim(1) + EPSILON).sqrt();
    scale_and_shift((centred / deviation).reshape(dims), affine, relu, pass)
}

pub(crate) fn layer_norm(x: Tensor<2>, affine: [&Weight; 2], pass: &mut Pass) -> Tensor<2> {
    group_norm(x, affine, 1, false, pass)
}

pub(crate) fn attention(
    inputs: [Tensor<2>; 3],
    heads: usize,
    length: usize,
    pass: &mut Pass,
) -> Tensor<2> {
    let [positions, total] = inputs[0].dims();
    let (rows, width) = (positions / length, total / heads);
    let [query, key, value] =
        inputs.map(|x| x.reshape([rows, length, heads, width]).swap_dims(1, 2));
    let later = Tensor::<2, Bool>::tril_mask([length, length], 0, &pass.device().burn());
    let scores = query.matmul(key.transpose()) / (width as f32).sqrt();
    let scores = scores.mask_fill(
        later.unsqueeze::<4>().expand([rows, heads, length, length]),
        f32::NEG_INFINITY,
    );
    activation::softmax(scores, 3)
        .matmul(value)
        .swap_dims(1, 2)
        .reshape([positions, total])
}

pub(crate) fn cross_entropy(logits: Tensor<2>, batch: &Batch) -> Tensor<1> {
    let targets = batch.targets().unsqueeze_dim::<2>(1);
    let chosen = activation::log_softmax(logits, 1).gather(1, targets.clone().clamp_min(0));
    chosen.mask_fill(targets.lower_scalar(0), 0.0).sum() / -(batch.count().max(1) as f32)
}
