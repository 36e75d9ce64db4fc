//! Loops and functions in forms that the compiler can vectorise.

use crate::Scratch;
use crate::crew::{self, PASS, stretches};
use crate::simd::{LANES, is_fused, vectorized};

/// eˣ for x ≤ 0, within 3 units in the last place; 0 below −87.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    // Adding 1.5 × 2²³ rounds to a whole number, and leaves that number in the low bits.
    const ROUND: f32 = 12_582_912.0;
    // ln 2 in two parts, the first so short that its products are exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    let shifted = x * std::f32::consts::LOG2_E + ROUND;
    let power = shifted - ROUND;
    let r = x - power * LN_2[0] - power * LN_2[1];
    let tail = 1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0));
    let series = 1.0 + r * (1.0 + r * (0.5 + r * (1.0 / 6.0 + r * tail)));
    let scale = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    if x < -87.0 { 0.0 } else { series * scale }
}

/// ReLU that keeps a NaN, so that divergence shows.
#[inline(always)]
pub fn floored(x: f32, floor: f32) -> f32 {
    if x < floor { floor } else { x }
}

/// The floor of ReLU, or of nothing.
pub fn floor(relu: bool) -> f32 {
    if relu { 0.0 } else { f32::NEG_INFINITY }
}

/// Folds `term` of each pair of values, in several lanes at once.
#[inline(always)]
pub fn reduce(
    [a, b]: [&[f32]; 2],
    start: f32,
    term: impl Fn(f32, f32) -> f32,
    join: impl Fn(f32, f32) -> f32,
) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut lanes = [start; LANES];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            lanes[lane] = join(lanes[lane], term(a[lane], b[lane]));
        }
    }
    let mut total = start;
    for (&a, &b) in a_rest.iter().zip(b_rest) {
        total = join(total, term(a, b));
    }
    let [a, b, c, d, e, f, g, h] = lanes;
    join(
        total,
        join(join(join(a, e), join(c, g)), join(join(b, f), join(d, h))),
    )
}

#[inline(always)]
pub fn sum(values: &[f32]) -> f32 {
    reduce([values, values], 0.0, |a, _| a, |a, b| a + b)
}

#[inline(always)]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    reduce([a, b], 0.0, |a, b| a * b, |a, b| a + b)
}

/// Repeats a value for each channel, so that loops over few channels still fill whole vectors.
pub fn tiled(by_channel: &[f32]) -> Vec<f32> {
    by_channel.repeat(tile_len(by_channel.len()) / by_channel.len())
}

pub fn tile_len(channels: usize) -> usize {
    if channels >= 64 {
        channels
    } else {
        channels * 64_usize.div_ceil(channels).next_multiple_of(LANES)
    }
}

/// `N` sums for each channel of `len` values whose channel is last.
///
/// `add(sums, start)` adds the terms from `start` on to each of `sums`, which span whole positions.
#[inline(always)]
pub fn channel_sums<const N: usize>(
    len: usize,
    channels: usize,
    add: impl Fn([&mut [f32]; N], usize) + Sync,
) -> [Vec<f64>; N] {
    // Short sums in single precision go into long ones in double, and those of the pieces are added in order.
    const RUN: usize = 64;
    const PIECE: usize = 32 << 10;
    let tile = tile_len(channels);
    let pieces = crew::blocks(len, PIECE.next_multiple_of(RUN * tile));
    let pieces = crew::map(pieces, PASS * len, |piece| {
        let (mut totals, mut sums) = (vec![0.0; N * channels], vec![0.0; N * tile]);
        vectorized(
            #[inline(always)]
            || {
                for first in piece.clone().step_by(RUN * tile) {
                    for start in (first..piece.end.min(first + RUN * tile)).step_by(tile) {
                        let mut each = sums.chunks_exact_mut(tile);
                        add(
                            [(); N].map(|()| {
                                &mut each.next().expect("there are N")[..tile.min(len - start)]
                            }),
                            start,
                        );
                    }
                    for (totals, sums) in totals.chunks_mut(channels).zip(sums.chunks(tile)) {
                        for sums in sums.chunks(channels) {
                            totals
                                .iter_mut()
                                .zip(sums)
                                .for_each(|(total, &sum)| *total += f64::from(sum));
                        }
                    }
                    sums.fill(0.0);
                }
            },
        );
        totals
    });
    std::array::from_fn(|index| {
        let mut totals = vec![0.0; channels];
        for piece in &pieces {
            totals
                .iter_mut()
                .zip(&piece[index * channels..])
                .for_each(|(total, it)| *total += it);
        }
        totals
    })
}

/// The sum of the values of each channel.
pub fn plain_channel_sums(values: &[f32], channels: usize) -> Vec<f64> {
    // Few values are not worth the tiles.
    if values.len() <= 1024 {
        let mut sums = vec![0.0; channels];
        for position in values.chunks(channels) {
            sums.iter_mut()
                .zip(position)
                .for_each(|(sum, &value)| *sum += f64::from(value));
        }
        return sums;
    }
    let [sums] = channel_sums(
        values.len(),
        channels,
        #[inline(always)]
        |[sums], start| {
            sums.iter_mut()
                .zip(&values[start..])
                .for_each(|(sum, value)| *sum += value)
        },
    );
    sums
}

/// Sets `out` to `f` of each value, over `divisor`.
///
/// A product with the reciprocal and two fused multiply-adds give the quotient itself in a third of the
/// time (Brisebarre, Muller and Raina, 2004). But a zero may lose its sign, a value below 10⁻³⁰ may round
/// otherwise, and an overflow gives NaN.
#[inline(always)]
pub fn quotients<T: Copy>(out: &mut [f32], values: &[T], f: impl Fn(T) -> f32, divisor: f32) {
    let (pairs, reciprocal) = (out.iter_mut().zip(values), 1.0 / divisor);
    if values.len() < LANES || !is_fused() {
        return pairs.for_each(|(out, &value)| *out = f(value) / divisor);
    }
    vectorized(
        #[inline(always)]
        move || {
            for (out, &value) in pairs {
                let value = f(value);
                let near = value * reciprocal;
                *out = near.mul_add(-divisor, value).mul_add(reciprocal, near);
            }
        },
    );
}

pub fn add(to: &mut [f32], values: &[f32]) {
    vectorized(
        #[inline(always)]
        || {
            to.iter_mut()
                .zip(values)
                .for_each(|(to, value)| *to += value)
        },
    );
}

/// Calls `f` on stretches of whole `unit`s of `values` with their starts, on the threads at hand and with the widest vectors.
///
/// Mark it as [`vectorized`] says.
#[inline(always)]
pub fn sweep(values: &mut [f32], unit: usize, f: impl Fn(usize, &mut [f32]) + Copy + Sync) {
    stretches(values, unit, PASS * values.len(), |start, own| {
        vectorized(
            #[inline(always)]
            move || f(start, own),
        )
    });
}

pub fn add_sums(to: &mut [f32], sums: &[f64]) {
    to.iter_mut()
        .zip(sums)
        .for_each(|(to, &sum)| *to += sum as f32);
}

/// Turns products into a layer's outputs: bias, the scaler and, from `floor`, ReLU.
pub fn activate(y: &mut [f32], bias: &[f32], scale: f32, floor: f32) {
    let bias = &tiled(bias)[..];
    sweep(
        y,
        bias.len(),
        #[inline(always)]
        move |_, y| {
            for y in y.chunks_mut(bias.len()) {
                y.iter_mut()
                    .zip(bias)
                    .for_each(|(y, bias)| *y = floored((*y + bias) * scale, floor));
            }
        },
    );
}

/// The gradient before [`activate`], from that after it.
pub fn before_activation(
    dy: &[f32],
    y: &[f32],
    scale: f32,
    floor: f32,
) -> impl std::ops::Deref<Target = [f32]> + use<> {
    let mut gradient = Scratch::new(dy.len());
    crate::pointwise::fill(
        &mut gradient,
        [dy, y],
        #[inline(always)]
        move |_, dy, y| if y <= floor { 0.0 } else { dy * scale },
    );
    gradient
}
