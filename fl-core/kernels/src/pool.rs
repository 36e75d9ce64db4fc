//! Max pooling over squares of 2×2, and over those of 3×3 that overlap.

use crate::crew::{PASS, each, stretches};
use crate::simd::vectorized;

/// As in PyTorch, the first of equals wins, and a NaN beats every number.
#[inline(always)]
fn beats(later: f32, earlier: f32) -> bool {
    (later > earlier) | later.is_nan()
}

/// The largest at each index, and which of the four had it.
#[inline(always)]
pub fn larger_of_four(candidates: [&[f32]; 4], largest: &mut [f32], chosen: &mut [u8]) {
    let [a, b, c, d] = candidates;
    let fours = a.iter().zip(b).zip(c.iter().zip(d));
    for ((largest, chosen), ((&a, &b), (&c, &d))) in largest.iter_mut().zip(chosen).zip(fours) {
        let (takes_b, takes_d) = (beats(b, a), beats(d, c));
        let (upper, lower) = (if takes_b { b } else { a }, if takes_d { d } else { c });
        let takes_lower = beats(lower, upper);
        *largest = if takes_lower { lower } else { upper };
        *chosen = if takes_lower {
            2 + u32::from(takes_d)
        } else {
            u32::from(takes_b)
        } as u8;
    }
}

/// Where the first corner of each 2×2 square of an image is, and how far all four are from it.
fn squares([channels, height, width]: [usize; 3]) -> (impl Iterator<Item = usize>, [usize; 4]) {
    let line = width * channels;
    let lines = (0..height / 2).map(move |down| 2 * down * line);
    let starts = lines
        .flat_map(move |start| (0..width / 2).map(move |across| start + 2 * across * channels));
    (starts, [0, channels, line, line + channels])
}

/// Pools `x`, of this shape, into `y`. Returns which corner each value came from.
pub fn pool(y: &mut [f32], x: &[f32], [rows, channels, height, width]: [usize; 4]) -> Vec<u8> {
    let (mut corners, size) = (vec![0; y.len()], (y.len() / rows).max(1));
    let images = y
        .chunks_mut(size)
        .zip(corners.chunks_mut(size))
        .zip(x.chunks(x.len() / rows));
    each(images, PASS * x.len(), |((y, corners), x)| {
        pool_image(y, corners, x, [channels, height, width])
    });
    corners
}

fn pool_image(y: &mut [f32], corners: &mut [u8], x: &[f32], shape: [usize; 3]) {
    let (channels, (starts, [a, b, c, d])) = (shape[0], squares(shape));
    let outputs = y.chunks_mut(channels).zip(corners.chunks_mut(channels));
    vectorized(
        #[inline(always)]
        move || {
            for ((y, corners), start) in outputs.zip(starts) {
                larger_of_four(
                    [
                        &x[start + a..],
                        &x[start + b..],
                        &x[start + c..],
                        &x[start + d..],
                    ],
                    y,
                    corners,
                );
            }
        },
    );
}

/// Sets `dx`: each gradient of `dy` goes to the corner that [`pool`] took its value from.
pub fn unpool(
    dx: &mut [f32],
    dy: &[f32],
    corners: &[u8],
    [_, channels, height, width]: [usize; 4],
) {
    let (size, pooled) = (
        channels * height * width,
        channels * (height / 2) * (width / 2),
    );
    stretches(dx, size, PASS * dx.len(), |start, dx| {
        for (image, dx) in (start / size..).zip(dx.chunks_mut(size)) {
            let (starts, shifts) = squares([channels, height, width]);
            let positions = dy[image * pooled..]
                .chunks(channels)
                .zip(corners[image * pooled..].chunks(channels));
            if (height | width) % 2 == 1 {
                dx.fill(0.0);
            }
            vectorized(
                #[inline(always)]
                || {
                    for (start, (dy, corners)) in starts.zip(positions) {
                        for (corner, shift) in (0..).zip(shifts) {
                            for ((dx, &dy), &chosen) in
                                dx[start + shift..].iter_mut().zip(dy).zip(corners)
                            {
                                *dx = if chosen == corner { dy } else { 0.0 };
                            }
                        }
                    }
                },
            );
        }
    });
}

/// For each output pixel of a pooling over 3×3 with a stride of 2 and a padding of 1, where the
/// input pixels that it covers start.
fn windows([rows, channels, height, width]: [usize; 4]) -> impl Iterator<Item = Vec<usize>> {
    let around = |at: usize, size: usize| at.saturating_sub(1)..size.min(at + 2);
    let lines = (0..rows).flat_map(move |row| (0..height).step_by(2).map(move |y| (row, y)));
    lines.flat_map(move |(row, y)| {
        (0..width).step_by(2).map(move |x| {
            let line =
                move |y| around(x, width).map(move |x| ((row * height + y) * width + x) * channels);
            around(y, height).flat_map(line).collect()
        })
    })
}

/// As [`pool`], over those windows.
pub fn pool_overlapping(y: &mut [f32], x: &[f32], shape: [usize; 4]) -> Vec<u8> {
    let (mut places, channels) = (vec![0; y.len()], shape[1]);
    for ((y, places), starts) in y
        .chunks_mut(channels)
        .zip(places.chunks_mut(channels))
        .zip(windows(shape))
    {
        y.fill(f32::NEG_INFINITY);
        for (place, start) in (0..).zip(starts) {
            for ((y, chosen), &x) in y.iter_mut().zip(&mut *places).zip(&x[start..]) {
                (*y, *chosen) = if beats(x, *y) {
                    (x, place)
                } else {
                    (*y, *chosen)
                };
            }
        }
    }
    places
}

/// As [`unpool`], adding to `dx`, for [`pool_overlapping`].
pub fn unpool_overlapping(dx: &mut [f32], dy: &[f32], places: &[u8], shape: [usize; 4]) {
    let channels = shape[1];
    for ((dy, places), starts) in dy
        .chunks(channels)
        .zip(places.chunks(channels))
        .zip(windows(shape))
    {
        for (channel, (&dy, &place)) in dy.iter().zip(places).enumerate() {
            dx[starts[usize::from(place)] + channel] += dy;
        }
    }
}
