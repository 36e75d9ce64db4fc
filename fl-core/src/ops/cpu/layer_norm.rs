use burn::tensor::Tensor;

use super::math::{dot, sum};
use super::result;
use crate::backend::Array;
use crate::backend::simd::vectorized;
use crate::nn::{Pass, Weight};
use crate::ops::EPSILON;

pub(crate) fn layer_norm(x: Tensor<2>, affine: [&Weight; 2], pass: &mut Pass) -> Tensor<2> {
    let (shape @ [rows, width], (x, node)) = (x.dims(), Array::of(x));
    let [scale, shift] = affine.map(|weight| pass.operand(weight));
    let (mut normal, mut inverses, share) = (x.to_vec(), vec![0.0; rows], 1.0 / width as f32);
    let y = Array::new(shape, |y| {
        let (scale, shift) = (&scale.values()[..], &shift.values()[..]);
        vectorized(
            #[inline(always)]
            || {
                for ((y, normal), inverse) in y
                    .chunks_mut(width)
                    .zip(normal.chunks_mut(width))
                    .zip(&mut inverses)
                {
                    let mean = sum(normal) * share;
                    normal.iter_mut().for_each(|value| *value -= mean);
                    *inverse = 1.0 / (dot(normal, normal) * share + EPSILON).sqrt();
                    for ((y, normal), (scale, shift)) in
                        y.iter_mut().zip(normal).zip(scale.iter().zip(shift))
                    {
                        *normal *= *inverse;
                        *y = *normal * scale + shift;
                    }
                }
            },
        );
    });
    result(
        y,
        node,
        scale.is_trained() || shift.is_trained(),
        pass,
        move |dy, _, needed| {
            let (mut to_scale, mut to_shift) = (vec![0.0; width], vec![0.0; width]);
            let dx = Array::new(shape, |dx| {
                let (scale, rows) = (
                    &scale.values()[..],
                    dy.chunks(width).zip(normal.chunks(width)),
                );
                vectorized(
                    #[inline(always)]
                    || {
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
                            let (mean, along) = (sum(dx) * share, dot(dx, normal) * share);
                            dx.iter_mut().zip(normal).for_each(|(dx, normal)| {
                                *dx = (*dx - mean - normal * along) * inverse
                            });
                        }
                    },
                );
            });
            for (weight, sums) in [(scale, to_scale), (shift, to_shift)] {
                weight.add_gradient(|gradient| {
                    gradient
                        .iter_mut()
                        .zip(sums)
                        .for_each(|(gradient, sum)| *gradient += sum)
                });
            }
            needed.then_some(dx)
        },
    )
}
