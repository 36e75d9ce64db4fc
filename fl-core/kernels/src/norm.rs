//! Batch and group norm, on blocks of values whose channel is last.

use crate::math::{channel_sums, floored, plain_channel_sums, tiled};
use crate::simd::vectorized;

/// Added to a variance before its root is taken, as in PyTorch.
pub const EPSILON: f32 = 1e-5;

/// The statistics of one block of values, given for each channel.
pub struct Moments {
    pub mean: Vec<f32>,
    pub variance: Vec<f32>,
}

/// The means of groups of `group` channels from each channel's sum of `count` terms, by channel.
fn group_means(sums: &[f64], group: usize, count: usize) -> Vec<f32> {
    let mean = |sums: &[f64]| (sums.iter().sum::<f64>() / (group * count) as f64) as f32;
    sums.chunks(group)
        .flat_map(|sums| std::iter::repeat_n(mean(sums), group))
        .collect()
}

impl Moments {
    pub fn of(x: &[f32], channels: usize, group: usize) -> Self {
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

    pub fn normalize(&self, y: &mut [f32], x: &[f32], [scale, shift]: [&[f32]; 2], floor: f32) {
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
    pub fn backward(&self, g: &mut [f32], x: &[f32], scale: &[f32], group: usize) -> [Vec<f64>; 2] {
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
