//! Batch and group norm, which differ only in the values that share a mean and a variance.

use burn::tensor::Tensor;

use super::math::{add_sums, channel_sums, floor, floored, plain_channel_sums, tiled};
use super::result;
use crate::backend::Array;
use crate::backend::simd::vectorized;
use crate::nn::{Pass, Weight};
use crate::ops::{EPSILON, composed};
use crate::params::{Buffer, Floats};

/// The statistics of one block of values, given for each channel.
struct Moments {
    mean: Vec<f32>,
    variance: Vec<f32>,
}

/// The means of groups of `group` channels from each channel's sum of `count` terms, by channel.
fn group_means(sums: &[f64], group: usize, count: usize) -> Vec<f32> {
    let mean = |sums: &[f64]| (sums.iter().sum::<f64>() / (group * count) as f64) as f32;
    sums.chunks(group)
        .flat_map(|sums| std::iter::repeat_n(mean(sums), group))
        .collect()
}

impl Moments {
    fn of(x: &[f32], channels: usize, group: usize) -> Self {
        let mean = group_means(&plain_channel_sums(x, channels), group, x.len() / channels);
        let centres = tiled(&mean);
        let squares = vectorized(
            #[inline(always)]
            || {
                channel_sums(
                    x.len(),
                    channels,
                    #[inline(always)]
                    |sums, start| {
                        for ((sum, x), mean) in sums.iter_mut().zip(&x[start..]).zip(&centres) {
                            *sum += (x - mean) * (x - mean);
                        }
                    },
                )
            },
        );
        Self {
            mean,
            variance: group_means(&squares, group, x.len() / channels),
        }
    }

    fn inverse_deviations(&self) -> Vec<f32> {
        self.variance
            .iter()
            .map(|variance| 1.0 / (variance + EPSILON).sqrt())
            .collect()
    }

    fn normalize(&self, y: &mut [f32], x: &[f32], [scale, shift]: [&[f32]; 2], floor: f32) {
        let gain: Vec<_> = self
            .inverse_deviations()
            .iter()
            .zip(scale)
            .map(|(a, b)| a * b)
            .collect();
        let [mean, gain, shift] = [&self.mean[..], &gain, shift].map(tiled);
        vectorized(
            #[inline(always)]
            move || {
                for (y, x) in y.chunks_mut(mean.len()).zip(x.chunks(mean.len())) {
                    for ((y, x), ((mean, gain), shift)) in
                        y.iter_mut().zip(x).zip(mean.iter().zip(&gain).zip(&shift))
                    {
                        *y = floored((x - mean) * gain + shift, floor);
                    }
                }
            },
        );
    }

    /// Turns `g` from the gradient of the output into that of `x`. Returns those of scale and shift.
    fn backward(&self, g: &mut [f32], x: &[f32], scale: &[f32], group: usize) -> [Vec<f64>; 2] {
        let (channels, mean, inverse) = (scale.len(), tiled(&self.mean), self.inverse_deviations());
        let times = |sums: &[f64], by: &[f32]| {
            sums.iter()
                .zip(by)
                .map(|(sum, &by)| sum * f64::from(by))
                .collect::<Vec<_>>()
        };
        let to_shift = plain_channel_sums(g, channels);
        let along = vectorized(
            #[inline(always)]
            || {
                channel_sums(
                    x.len(),
                    channels,
                    #[inline(always)]
                    |sums, start| {
                        for ((sum, g), (x, mean)) in sums
                            .iter_mut()
                            .zip(&g[start..])
                            .zip(x[start..].iter().zip(&mean))
                        {
                            *sum += g * (x - mean);
                        }
                    },
                )
            },
        );
        let to_scale = times(&along, &inverse);
        // With n = (x − mean) / σ and h = g × scale: dx = (h − mean(h) − n × mean(h n)) / σ.
        let [mean_h, mean_hn] = [&to_shift, &to_scale]
            .map(|sums| group_means(&times(sums, scale), group, x.len() / channels));
        let by_channel = |f: &dyn Fn(usize) -> f32| {
            tiled(&(0..channels).map(|c| f(c) * inverse[c]).collect::<Vec<_>>())
        };
        let (gain, drift) = (by_channel(&|c| scale[c]), by_channel(&|c| mean_h[c]));
        let pull = by_channel(&|c| mean_hn[c] * inverse[c]);
        vectorized(
            #[inline(always)]
            || {
                for (g, x) in g.chunks_mut(mean.len()).zip(x.chunks(mean.len())) {
                    let terms = gain.iter().zip(&drift).zip(mean.iter().zip(&pull));
                    for ((g, x), ((gain, drift), (mean, pull))) in g.iter_mut().zip(x).zip(terms) {
                        *g = *g * gain - drift - (x - mean) * pull;
                    }
                }
            },
        );
        [to_scale, to_shift]
    }
}

/// Normalises each of `blocks` equal blocks of rows by itself, in groups of `group` channels.
fn normalize<const D: usize>(
    x: Tensor<D>,
    affine: [&Weight; 2],
    [blocks, group]: [usize; 2],
    relu: bool,
    pass: &mut Pass,
    mut observe: impl FnMut(&Moments),
) -> Tensor<D> {
    let (shape, (x, node)) = (x.dims(), Array::of(x));
    let (block, floor, mut moments) = (x.len() / blocks, floor(relu), Vec::new());
    let [scale, shift] = affine.map(|weight| pass.operand(weight));
    let y = Array::new(shape, |y| {
        for (y, x) in y.chunks_mut(block).zip(x.chunks(block)) {
            let own = Moments::of(x, shape[1], group);
            own.normalize(y, x, [&scale.values(), &shift.values()], floor);
            observe(&own);
            moments.push(own);
        }
    });
    result(
        y,
        node,
        scale.is_trained() || shift.is_trained(),
        pass,
        move |dy, y, needed| {
            let dx = Array::new(shape, |dx| {
                for ((dx, &dy), &y) in dx.iter_mut().zip(&dy[..]).zip(&y[..]) {
                    *dx = if y <= floor { 0.0 } else { dy };
                }
                for ((g, x), moments) in dx.chunks_mut(block).zip(x.chunks(block)).zip(moments) {
                    let [to_scale, to_shift] = moments.backward(g, x, &scale.values(), group);
                    scale.add_gradient(|gradient| add_sums(gradient, &to_scale));
                    shift.add_gradient(|gradient| add_sums(gradient, &to_shift));
                }
            });
            needed.then_some(dx)
        },
    )
}

pub(crate) fn batch_norm<const D: usize>(
    x: Tensor<D>,
    affine: [&Weight; 2],
    relu: bool,
    pass: &mut Pass,
) -> (Tensor<D>, [Buffer; 2]) {
    let mut statistics = [Floats::default(), Floats::default()];
    let keep =
        |moments: &Moments| statistics = [moments.mean[..].into(), moments.variance[..].into()];
    let y = normalize(x, affine, [1, 1], relu, pass, keep);
    (y, statistics.map(Buffer::from))
}

pub(crate) fn group_norm<const D: usize>(
    x: Tensor<D>,
    affine: [&Weight; 2],
    groups: usize,
    relu: bool,
    pass: &mut Pass,
) -> Tensor<D> {
    let shape = x.dims();
    normalize(x, affine, [shape[0], shape[1] / groups], relu, pass, |_| {})
}

pub(crate) fn running_norm<const D: usize>(
    x: Tensor<D>,
    affine: [&Weight; 2],
    running: [&Weight; 2],
    relu: bool,
    pass: &mut Pass,
) -> Tensor<D> {
    // Evaluation trains no weight, so only a network that tracks its own input needs a gradient.
    if x.is_tracked() {
        return composed::running_norm(x, affine, running, relu, pass);
    }
    let [scale, shift] = affine.map(|weight| pass.operand(weight).values());
    let [mean, variance] = running.map(|weight| pass.operand(weight).values().to_vec());
    let (shape, (x, _)) = (x.dims(), Array::of(x));
    Array::new(shape, |y| {
        Moments { mean, variance }.normalize(y, &x, [&scale, &shift], floor(relu))
    })
    .tensor()
}
