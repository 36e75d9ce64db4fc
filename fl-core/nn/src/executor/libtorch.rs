//! Each operation in terms of burn's, which run on any device and bring their own backward pass.

use burn::tensor::ops::{ConvOptions, MaxPoolOptions};
use burn::tensor::{Bool, DType, Int, Tensor, activation, module};
use fl_kernels::norm::EPSILON;
use fl_kernels::optimizer::{self, BETAS};
use fl_kernels::pointwise::MIX;

use super::{After, Mask, Rule, Window};
use crate::params::Buffer;
use crate::pass::{Batch, Pass, Weight};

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

/// What each of `len` values is multiplied by.
fn mask_factors(mask: Mask, len: usize, device: &burn::tensor::Device) -> Tensor<1> {
    let low = |x: Tensor<1, Int>| x.bitwise_and_scalar(i64::from(u32::MAX));
    let fold = |x: Tensor<1, Int>, by: i64| x.clone().bitwise_xor(x.bitwise_right_shift_scalar(by));
    let index = Tensor::<1, Int>::arange(0..len as i64, (device, DType::I64));
    let x = fold(low(index + i64::from(mask.keys[0])), 16);
    let x = low(x * i64::from(MIX[0])).bitwise_xor_scalar(i64::from(mask.keys[1]));
    let x = fold(low(fold(x, 15) * i64::from(MIX[1])), 15);
    x.greater_equal_scalar(i64::from(mask.threshold)).float() * mask.gain
}

pub(crate) fn dropout<const D: usize>(x: Tensor<D>, mask: Mask, pass: &mut Pass) -> Tensor<D> {
    let dims = x.dims();
    let factors = mask_factors(mask, dims.iter().product(), &pass.device().burn());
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

/// Many batches at a time, since each transfer waits for the device.
pub(super) fn load_size() -> usize {
    16 << 20
}

pub(super) fn divide(loaded: Batch, ends: &[usize]) -> Vec<Batch> {
    let (targets, each) = (loaded.targets(), loaded.labels.len() / loaded.rows());
    let batch = |(&start, &end): (&usize, &usize)| Batch {
        device: loaded.device.clone(),
        inputs: loaded.inputs().narrow(0, start, end - start),
        labels: loaded.labels[start * each..end * each].to_vec(),
        targets: Some(
            targets
                .clone()
                .narrow(0, start * each, (end - start) * each),
        ),
        positions: loaded.positions[start..end].to_vec(),
    };
    [0].iter().chain(ends).zip(ends).map(batch).collect()
}

pub(super) fn is_synchronous() -> bool {
    false
}

/// They are clipped here, so that no step waits for their norm.
pub(super) fn clip(gradients: Vec<&mut Buffer>, limit: f32) -> f32 {
    if gradients.is_empty() {
        return 1.0;
    }
    let device = gradients[0].device();
    let squares = gradients
        .iter()
        .map(|g| g.tensor(&device).square().sum())
        .collect();
    let factor = ((Tensor::cat(squares, 0).sum().sqrt() + 1e-6).recip() * limit).clamp_max(1.0);
    for g in gradients {
        *g = (g.tensor(&device) * factor.clone()).into();
    }
    1.0
}

pub(super) fn step(rule: Rule, y: &mut Buffer, g: &Buffer, moments: &mut [&mut Buffer]) {
    let (device, [rate, root]) = (y.device(), rule.corrected);
    let (old, g) = (y.tensor(&device), g.tensor(&device));
    let g = if rule.decay == 0.0 {
        g
    } else {
        g + old.clone() * rule.decay
    };
    let blend = |moment: &mut Buffer, keep: f32, new: Tensor<1>| {
        let blended = moment.tensor(&device) * keep + new;
        *moment = blended.clone().into();
        blended
    };
    let new = match moments {
        [velocity] => old - blend(velocity, rule.momentum, g) * rule.lr,
        [m, v] => {
            let m = blend(m, BETAS[0] as f32, g.clone() * (1.0 - BETAS[0]));
            let v = blend(v, BETAS[1] as f32, g.square() * (1.0 - BETAS[1]));
            old * rule.shrink - m * rate / (v.sqrt() / root + optimizer::EPSILON)
        }
        _ => old - g * rule.lr,
    };
    *y = new.into();
}
