use burn::tensor::Tensor;
use fl_kernels::Floats;
use fl_kernels::crew::{self, PASS};
use fl_kernels::math::{add_sums, floor};
use fl_kernels::norm::{EPSILON, Moments};

use super::result;
use crate::backend::Array;
use crate::params::Buffer;
use crate::pass::{ByRow, Pass, Weight};

/// Normalises each of `blocks` equal blocks of rows by itself, in groups of `group` channels.
fn normalize<const D: usize>(
    x: Tensor<D>,
    affine: [&Weight; 2],
    [blocks, group]: [usize; 2],
    relu: bool,
    pass: &mut Pass,
    observe: impl FnMut(&Moments),
) -> Tensor<D> {
    let (shape, (x, node)) = (x.dims(), Array::of(x));
    let (block, floor, mut moments) = (x.len() / blocks, floor(relu), Vec::new());
    let [scale, shift] = affine.map(|weight| pass.operand(weight));
    let y = Array::filled(shape, |y| {
        let (affine, work) = ([scale.values(), shift.values()], 3 * PASS * x.len());
        moments = crew::map(y.chunks_mut(block).zip(x.chunks(block)), work, |(y, x)| {
            let own = Moments::of(x, shape[1], group);
            own.normalize(y, x, [&affine[0], &affine[1]], floor);
            own
        });
    });
    moments.iter().for_each(observe);
    result(
        y,
        node,
        scale.is_trained() || shift.is_trained(),
        pass,
        move |dy, y, needed| {
            let mut by_row = [Vec::new(), Vec::new()];
            let dx = Array::filled(shape, |dx| {
                let (given, values, work) = ([&x[..], y, dy], scale.values(), 4 * PASS * dx.len());
                let blocks_sums = crew::map(
                    dx.chunks_mut(block).zip(&moments).enumerate(),
                    work,
                    |(index, (dx, moments))| {
                        moments.backward(
                            dx,
                            given.map(|it| &it[index * block..][..block]),
                            &values,
                            group,
                            floor,
                        )
                    },
                );
                for sums in blocks_sums {
                    for ((weight, sums), kept) in
                        [&scale, &shift].into_iter().zip(sums).zip(&mut by_row)
                    {
                        match weight.apart() == Some(blocks) {
                            true => kept.extend(sums.iter().map(|&it| it as f32)),
                            false => weight.add_gradient(|gradient| add_sums(gradient, &sums)),
                        }
                    }
                }
            });
            for (weight, kept) in [scale, shift]
                .into_iter()
                .zip(by_row)
                .filter(|it| !it.1.is_empty())
            {
                weight.add_by_row(ByRow::Values(kept));
            }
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
    let count = x.shape().num_elements() / x.dims()[1];
    let y = normalize(x, affine, [1, 1], relu, pass, keep);
    let [mean, mut variance] = statistics.map(Buffer::from);
    variance.scale(count as f32 / (count - 1) as f32);
    (y, [mean, variance])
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
        let mut shape = [1; D];
        shape[1] = x.dims()[1];
        let [[scale, shift], [mean, variance]] =
            [affine, running].map(|pair| pair.map(|it| pass.tensor::<1>(it).reshape(shape)));
        let y = (x - mean) / (variance + EPSILON).sqrt() * scale + shift;
        return if relu {
            burn::tensor::activation::relu(y)
        } else {
            y
        };
    }
    let [scale, shift] = affine.map(|weight| pass.operand(weight).values());
    let [mean, variance] = running.map(|weight| pass.operand(weight).values().to_vec());
    let (shape, (x, _)) = (x.dims(), Array::of(x));
    Array::filled(shape, |y| {
        Moments { mean, variance }.normalize(y, &x, [&scale, &shift], floor(relu))
    })
    .tensor()
}
