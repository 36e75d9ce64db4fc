use burn::tensor::Tensor;

use super::result;
use crate::backend::Array;
use crate::backend::simd::vectorized;
use crate::nn::Pass;

/// The largest at each index, and which of the four had it. As in PyTorch, the first of equals wins.
#[inline(always)]
pub(super) fn larger_of_four(candidates: [&[f32]; 4], largest: &mut [f32], chosen: &mut [u8]) {
    let [a, b, c, d] = candidates;
    let fours = a.iter().zip(b).zip(c.iter().zip(d));
    for ((largest, chosen), ((&a, &b), (&c, &d))) in largest.iter_mut().zip(chosen).zip(fours) {
        let (upper, lower) = (if b > a { b } else { a }, if d > c { d } else { c });
        *largest = if lower > upper { lower } else { upper };
        *chosen = if lower > upper {
            2 + u32::from(d > c)
        } else {
            u32::from(b > a)
        } as u8;
    }
}

pub(crate) fn max_pool(x: Tensor<4>, pass: &mut Pass) -> Tensor<4> {
    let (shape @ [rows, channels, height, width], (x, node)) = (x.dims(), Array::of(x));
    let (half_height, half_width, line) = (height / 2, width / 2, width * channels);
    let shifts = [0, channels, line, line + channels];
    let squares = move || {
        let lines = (0..rows * half_height)
            .map(move |at| (at / half_height * height + at % half_height * 2) * line);
        lines
            .flat_map(move |start| (0..half_width).map(move |across| start + 2 * across * channels))
    };
    let mut corners = vec![0; rows * half_height * half_width * channels];
    let y = Array::new([rows, channels, half_height, half_width], |y| {
        let x = &x[..];
        vectorized(
            #[inline(always)]
            || {
                for ((y, corners), start) in y
                    .chunks_mut(channels)
                    .zip(corners.chunks_mut(channels))
                    .zip(squares())
                {
                    let [a, b, c, d] = shifts;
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
    });
    result(y, node, false, pass, move |dy, _, _| {
        Some(Array::new(shape, |dx| {
            for ((dy, corners), start) in dy
                .chunks(channels)
                .zip(corners.chunks(channels))
                .zip(squares())
            {
                for (channel, (&dy, &corner)) in dy.iter().zip(corners).enumerate() {
                    dx[start + shifts[usize::from(corner & 3)] + channel] = dy;
                }
            }
        }))
    })
}
