//! Batch and group norm, on blocks of values whose channel is last.

use crate::math::{channel_sums, floored, plain_channel_sums, sweep, tiled};

/// Added to a variance before its root is taken, as in PyTorch.
pub const EPSILON: f32 = 1e-5;

/// The statistics of one block of values, given for each channel.
#[derive(Default)]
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
        let [squares] = channel_sums(
            x.len(),
            channels,
            #[inline(always)]
            |[sums], start| {
                for ((sum, x), mean) in sums.iter_mut().zip(&x[start..]).zip(&centres) {
                    *sum += (x - mean) * (x - mean);
                }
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
        let tiles = [&self.mean[..], &gain, shift].map(tiled);
        let [mean, gain, shift] = tiles.each_ref().map(|it| &it[..]);
        sweep(
            y,
            mean.len(),
            #[inline(always)]
            move |start, y| {
                for (y, x) in y.chunks_mut(mean.len()).zip(x[start..].chunks(mean.len())) {
                    for ((y, x), ((mean, gain), shift)) in
                        y.iter_mut().zip(x).zip(mean.iter().zip(gain).zip(shift))
                    {
                        *y = floored((x - mean) * gain + shift, floor);
                    }
                }
            },
        );
    }

    /// Sets `dx`, from the gradient `dy` of the output `y`. Returns the gradients of scale and shift.
    pub fn backward(
        &self,
        dx: &mut [f32],
        [x, y, dy]: [&[f32]; 3],
        scale: &[f32],
        group: usize,
        floor: f32,
    ) -> [Vec<f64>; 2] {
        let (channels, mean, inverse) = (
            scale.len(),
            &tiled(&self.mean)[..],
            self.inverse_deviations(),
        );
        let times = |sums: &[f64], by: &[f32]| {
            Vec::from_iter(sums.iter().zip(by).map(|(sum, &by)| sum * f64::from(by)))
        };
        let [to_shift, along] = channel_sums(
            x.len(),
            channels,
            #[inline(always)]
            move |[plain, along], start| {
                let len = plain.len();
                let (x, y, dy, mean, along) = (
                    &x[start..][..len],
                    &y[start..][..len],
                    &dy[start..][..len],
                    &mean[..len],
                    &mut along[..len],
                );
                for at in 0..len {
                    let g = passed(dy[at], y[at], floor);
                    plain[at] += g;
                    along[at] += g * (x[at] - mean[at]);
                }
            },
        );
        let to_scale = times(&along, &inverse);
        // With n = (x − mean) / σ and h = g × scale: dx = (h − mean(h) − n × mean(h n)) / σ.
        let [mean_h, mean_hn] = [&to_shift, &to_scale]
            .map(|sums| group_means(&times(sums, scale), group, x.len() / channels));
        let by_channel = |f: &dyn Fn(usize) -> f32| {
            tiled(&(0..channels).map(|c| f(c) * inverse[c]).collect::<Vec<_>>())
        };
        let tiles = [
            by_channel(&|c| scale[c]),
            by_channel(&|c| mean_h[c]),
            by_channel(&|c| mean_hn[c] * inverse[c]),
        ];
        let [gain, drift, pull] = tiles.each_ref().map(|it| &it[..]);
        sweep(
            dx,
            mean.len(),
            #[inline(always)]
            move |start, dx| {
                for (dx, start) in dx.chunks_mut(mean.len()).zip((start..).step_by(mean.len())) {
                    let len = dx.len();
                    let (x, y, dy) = (&x[start..][..len], &y[start..][..len], &dy[start..][..len]);
                    let (gain, drift, mean, pull) =
                        (&gain[..len], &drift[..len], &mean[..len], &pull[..len]);
                    for at in 0..len {
                        dx[at] = passed(dy[at], y[at], floor) * gain[at]
                            - drift[at]
                            - (x[at] - mean[at]) * pull[at];
                    }
                }
            },
        );
        [to_scale, to_shift]
    }
}

/// The gradient before the floor.
#[inline(always)]
fn passed(dy: f32, y: f32, floor: f32) -> f32 {
    if y <= floor { 0.0 } else { dy }
}
