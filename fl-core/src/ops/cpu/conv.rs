use burn::tensor::Tensor;

use super::math::{activate, add_sums, before_activation, floor, plain_channel_sums};
use super::pool::{larger_of_four, pool};
use super::result;
use super::winograd::Winograd;
use crate::backend::Array;
use crate::backend::simd::{LANES, Left, Offsets, Right, product, transpose, vectorized};
use crate::nn::{Pass, Weight};
use crate::ops::{After, Window};
use crate::params::Floats;

/// The sizes of a convolution. Its input is padded, and both input and kernel have the channel last.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub(super) rows: usize,
    pub(super) inputs: usize,
    pub(super) outputs: usize,
    pub(super) window: Window,
    /// The input's height and width, before padding.
    size: [usize; 2],
    /// 2 if the output is pooled, and else 1.
    pub(super) pool: usize,
}

impl Geometry {
    /// The values in one line of the padded input.
    pub(super) fn line(&self) -> usize {
        (self.size[1] + 2 * self.window.padding) * self.inputs
    }

    /// The values in one padded image.
    pub(super) fn image(&self) -> usize {
        (self.size[0] + 2 * self.window.padding) * self.line()
    }

    /// The values in one line of a patch, which lie side by side in the input.
    pub(super) fn run(&self) -> usize {
        self.window.side * self.inputs
    }

    /// [`Self::run`] in whole vectors: what a line of the kernel is padded to, with zeros.
    pub(super) fn padded_run(&self) -> usize {
        self.run().next_multiple_of(LANES)
    }

    pub(super) fn output_size(&self) -> [usize; 2] {
        self.size
            .map(|size| self.window.output_size(size) / self.pool)
    }

    /// Where the patch of each output position starts; if pooled, the first of its four patches.
    pub(super) fn patches(&self) -> Vec<usize> {
        let ([height, width], step) = (self.output_size(), self.window.stride * self.pool);
        let mut starts = Vec::with_capacity(self.rows * height * width);
        for row in 0..self.rows {
            for down in 0..height {
                let first = row * self.image() + down * step * self.line();
                starts.extend((0..width).map(|across| first + across * step * self.inputs));
            }
        }
        starts
    }

    /// How far the four patches of a pooled position are from the first.
    pub(super) fn corners(&self) -> [usize; 4] {
        let (across, down) = (
            self.window.stride * self.inputs,
            self.window.stride * self.line(),
        );
        [0, across, down, down + across]
    }

    /// Where each value of a patch is, from its start.
    pub(super) fn taps(&self) -> Vec<usize> {
        (0..self.window.side)
            .flat_map(|down| down * self.line()..down * self.line() + self.run())
            .collect()
    }

    /// Zeros for the padded input, with a vector to spare for kernels that overshoot a run.
    pub(super) fn padded_zeros(&self) -> Floats {
        Floats::zeros(self.rows * self.image() + LANES)
    }

    /// Where each line of the input starts within the padded input.
    fn lines(self) -> impl Iterator<Item = usize> {
        let ([height, _], padding) = (self.size, self.window.padding);
        (0..self.rows * height).map(move |line| {
            line / height * self.image()
                + (line % height + padding) * self.line()
                + padding * self.inputs
        })
    }

    fn pad(&self, x: &[f32]) -> Floats {
        let mut padded = self.padded_zeros();
        for (line, start) in x.chunks(self.size[1] * self.inputs).zip(self.lines()) {
            padded[start..][..line.len()].copy_from_slice(line);
        }
        padded
    }

    fn crop(&self, padded: &[f32]) -> Array {
        Array::new([self.rows, self.inputs, self.size[0], self.size[1]], |x| {
            for (line, start) in x.chunks_mut(self.size[1] * self.inputs).zip(self.lines()) {
                line.copy_from_slice(&padded[start..][..line.len()]);
            }
        })
    }

    /// PyTorch's `[outputs, inputs, side, side]` as `[outputs, side, side, inputs]`.
    fn channel_last(&self, weights: &[f32]) -> Floats {
        let (taps, mut kernel) = (self.window.side.pow(2), Floats::zeros(weights.len()));
        for (from, to) in weights
            .chunks(taps * self.inputs)
            .zip(kernel.chunks_mut(taps * self.inputs))
        {
            transpose(from, taps, [self.inputs, taps], to, self.inputs);
        }
        kernel
    }

    fn multiply(&self, y: &mut [f32], stride: usize, x: &[f32], patches: &[usize], kernel: &[f32]) {
        let taps = self.taps();
        let left = Left {
            values: x,
            rows: Offsets::Listed(patches),
            depth: Offsets::Listed(&taps),
        };
        product(
            y,
            Offsets::Every(patches.len(), stride),
            1.0,
            left,
            Right::by_columns(kernel, self.outputs, taps.len()),
        );
    }

    /// Convolves and pools. Returns which of its four corners each output came from.
    fn multiply_and_pool(&self, y: &mut [f32], x: &[f32], kernel: &[f32]) -> Vec<u8> {
        // Each corner gets a plane of its own, so that pooling is one flat loop for any channels.
        let (patches, stride) = (self.patches(), self.outputs.next_multiple_of(LANES));
        let (mut corners, mut planes, mut starts) = (vec![0; y.len()], Vec::new(), Vec::new());
        let block = (PLANE / stride).max(96);
        let (mut largest, mut chosen) = (vec![0.0; block * stride], vec![0; block * stride]);
        let pieces = y
            .chunks_mut(block * self.outputs)
            .zip(corners.chunks_mut(block * self.outputs));
        for (patches, (y, corners)) in patches.chunks(block).zip(pieces) {
            let len = patches.len() * stride;
            starts.clear();
            for corner in self.corners() {
                starts.extend(patches.iter().map(|start| start + corner));
            }
            planes.clear();
            planes.resize(4 * len, 0.0);
            self.multiply(&mut planes, stride, x, &starts, kernel);
            let planes = [0, 1, 2, 3].map(|corner| &planes[corner * len..][..len]);
            vectorized(
                #[inline(always)]
                || larger_of_four(planes, &mut largest[..len], &mut chosen[..len]),
            );
            unpad(&largest, stride, y, self.outputs);
            unpad(&chosen, stride, corners, self.outputs);
        }
        corners
    }
}

/// Pooled outputs are computed in pieces of about this many values, which stay in the cache.
const PLANE: usize = 8 << 10;

/// Keeps the first `width` of every `stride` values.
fn unpad<T: Copy>(from: &[T], stride: usize, to: &mut [T], width: usize) {
    if stride == width {
        return to.copy_from_slice(&from[..to.len()]);
    }
    for (position, from) in from.chunks(stride).take(to.len() / width).enumerate() {
        // A whole vector is quicker to copy, and the next position overwrites its excess.
        match to[position * width..].first_chunk_mut::<LANES>() {
            Some(to) if stride == LANES => to.copy_from_slice(&from[..LANES]),
            _ => to[position * width..][..width].copy_from_slice(&from[..width]),
        }
    }
}

pub(crate) fn conv(
    x: Tensor<4>,
    weight: &Weight,
    bias: Option<&Weight>,
    window: Window,
    after: After,
    pass: &mut Pass,
) -> Tensor<4> {
    let ([rows, inputs, height, width], [outputs, ..]) = (x.dims(), pass.shape::<4>(weight));
    let geometry = Geometry {
        rows,
        inputs,
        outputs,
        window,
        size: [height, width],
        pool: if after == After::ReluPool { 2 } else { 1 },
    };
    let (weight, bias) = (pass.operand(weight), bias.map(|bias| pass.operand(bias)));
    let (scale, floor) = (pass.scale, floor(after != After::Nothing));
    let (x, node) = Array::of(x);
    let (x, kernel) = (geometry.pad(&x), geometry.channel_last(&weight.values()));
    let ([height, width], mut corners) = (geometry.output_size(), None);
    let winograd = Winograd::new(geometry, &kernel);
    let y = Array::new([rows, outputs, height, width], |y| {
        match (&winograd, after) {
            (None, After::ReluPool) => corners = Some(geometry.multiply_and_pool(y, &x, &kernel)),
            (None, _) => geometry.multiply(y, outputs, &x, &geometry.patches(), &kernel),
            (Some(winograd), After::ReluPool) => {
                let mut unpooled = Floats::zeros(4 * y.len());
                winograd.forward(&mut unpooled, &x);
                corners = Some(pool(y, &unpooled, [rows, outputs, 2 * height, 2 * width]));
            }
            (Some(winograd), _) => winograd.forward(y, &x),
        }
        match &bias {
            Some(bias) => activate(y, &bias.values(), scale, floor),
            None if scale == 1.0 && after == After::Nothing => {}
            None => activate(y, &[0.0], scale, floor),
        }
    });
    let trained = weight.is_trained() || bias.as_ref().is_some_and(|bias| bias.is_trained());
    result(y, node, trained, pass, move |dy, y, needed| {
        let changed = (scale != 1.0 || after != After::Nothing)
            .then(|| before_activation(dy, y, scale, floor));
        let g = changed.as_deref().unwrap_or(dy);
        if let Some(bias) = bias {
            bias.add_gradient(|gradient| add_sums(gradient, &plain_channel_sums(g, outputs)));
        }
        let backward = geometry.backward(g, corners);
        if let Some(winograd) = winograd.filter(|_| !backward.is_sparse()) {
            let [sums, dx] = winograd.backward(g, &x);
            weight.add_gradient(|gradient| geometry.add_kernels(gradient, &sums));
            return needed.then(|| geometry.crop(&dx));
        }
        weight.add_gradient(|gradient| geometry.add_kernels(gradient, &backward.to_kernels(&x)));
        needed.then(|| geometry.crop(&backward.to_inputs(&kernel)))
    })
}
