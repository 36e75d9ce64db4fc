//! Layer norm and RMS norm, row by row.

use crate::crew::{self, PASS};
use crate::math::{add, dot, sum};
use crate::simd::vectorized;

/// The rows of a piece, whose gradients of scale and shift are summed apart.
const PIECE: usize = 64;

/// Rows at a mean of 0 and a variance of 1, and what each was multiplied by.
pub struct Normalized {
    normal: Vec<f32>,
    inverses: Vec<f32>,
    is_centred: bool,
}

impl Normalized {
    /// With no `shift` it is RMS norm, which leaves the mean in.
    pub fn forward(
        y: &mut [f32],
        x: &[f32],
        scale: &[f32],
        shift: Option<&[f32]>,
        epsilon: f32,
    ) -> Self {
        let (width, is_centred) = (scale.len(), shift.is_some());
        let zeros = vec![0.0; if is_centred { 0 } else { width }];
        let shift = shift.unwrap_or(&zeros);
        let (mut normal, mut inverses, share) =
            (x.to_vec(), vec![0.0; x.len() / width], 1.0 / width as f32);
        let pieces = y
            .chunks_mut(PIECE * width)
            .zip(normal.chunks_mut(PIECE * width))
            .zip(inverses.chunks_mut(PIECE));
        crew::each(pieces, 2 * PASS * x.len(), |((y, normal), inverses)| {
            vectorized(
                #[inline(always)]
                || {
                    for ((y, normal), inverse) in y
                        .chunks_mut(width)
                        .zip(normal.chunks_mut(width))
                        .zip(inverses)
                    {
                        let mean = if is_centred { sum(normal) * share } else { 0.0 };
                        normal.iter_mut().for_each(|value| *value -= mean);
                        *inverse = 1.0 / (dot(normal, normal) * share + epsilon).sqrt();
                        for ((y, normal), (scale, shift)) in
                            y.iter_mut().zip(normal).zip(scale.iter().zip(shift))
                        {
                            *normal *= *inverse;
                            *y = *normal * scale + shift;
                        }
                    }
                },
            )
        });
        Self {
            normal,
            inverses,
            is_centred,
        }
    }

    /// The rows before their scale and shift.
    pub fn values(&self) -> &[f32] {
        &self.normal
    }

    /// Fills `dx`, and gives the gradients of scale and shift.
    pub fn backward(self, dx: &mut [f32], dy: &[f32], scale: &[f32]) -> [Vec<f32>; 2] {
        let (
            Self {
                normal,
                inverses,
                is_centred,
            },
            width,
        ) = (self, scale.len());
        let (share, len) = (1.0 / width as f32, PIECE * width);
        let pieces = dx
            .chunks_mut(len)
            .zip(inverses.chunks(PIECE))
            .zip(dy.chunks(len).zip(normal.chunks(len)));
        let pieces = crew::map(
            pieces,
            2 * PASS * dy.len(),
            |((dx, inverses), (dy, normal))| {
                vectorized(
                    #[inline(always)]
                    || {
                        let (mut to_scale, mut to_shift) = (vec![0.0; width], vec![0.0; width]);
                        let rows = dy.chunks(width).zip(normal.chunks(width));
                        for ((dx, inverse), (dy, normal)) in
                            dx.chunks_mut(width).zip(inverses).zip(rows)
                        {
                            to_shift.iter_mut().zip(dy).for_each(|(sum, dy)| *sum += dy);
                            to_scale
                                .iter_mut()
                                .zip(dy)
                                .zip(normal)
                                .for_each(|((sum, dy), normal)| *sum += dy * normal);
                            dx.iter_mut()
                                .zip(dy)
                                .zip(scale)
                                .for_each(|((dx, dy), scale)| *dx = dy * scale);
                            let (mean, along) = (
                                if is_centred { sum(dx) * share } else { 0.0 },
                                dot(dx, normal) * share,
                            );
                            dx.iter_mut().zip(normal).for_each(|(dx, normal)| {
                                *dx = (*dx - mean - normal * along) * inverse
                            });
                        }
                        [to_scale, to_shift]
                    },
                )
            },
        );
        [0, 1].map(|index| {
            let mut sums = vec![0.0; width];
            pieces
                .iter()
                .for_each(|piece| add(&mut sums, &piece[index]));
            sums
        })
    }
}
