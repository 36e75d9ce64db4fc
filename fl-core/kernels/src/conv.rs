//! Convolution as matrix products over patches.

use crate::Floats;
use crate::pool::larger_of_four;
use crate::simd::{LANES, Left, Offsets, Right, product, transpose, vectorized};

/// How a square kernel moves over an image.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub side: usize,
    pub stride: usize,
    pub padding: usize,
}

impl Window {
    pub fn output_size(&self, input: usize) -> usize {
        let slack = (input + 2 * self.padding).checked_sub(self.side);
        slack.map_or(0, |slack| slack / self.stride + 1)
    }
}

/// The sizes of a convolution. Its input is padded, and both input and kernel have the channel last.
#[derive(Clone, Copy)]
pub struct Geometry {
    pub rows: usize,
    pub inputs: usize,
    pub outputs: usize,
    pub window: Window,
    /// The input's height and width, before padding.
    pub size: [usize; 2],
    /// 2 if the output is pooled, and else 1.
    pub pool: usize,
}

impl Geometry {
    /// The values in one line of the padded input.
    pub fn line(&self) -> usize {
        (self.size[1] + 2 * self.window.padding) * self.inputs
    }

    /// The values in one padded image.
    pub fn image(&self) -> usize {
        (self.size[0] + 2 * self.window.padding) * self.line()
    }

    /// The values in one line of a patch, which lie side by side in the input.
    pub fn run(&self) -> usize {
        self.window.side * self.inputs
    }

    /// [`Self::run`] in whole vectors: what a line of the kernel is padded to, with zeros.
    pub fn padded_run(&self) -> usize {
        self.run().next_multiple_of(LANES)
    }

    pub fn output_size(&self) -> [usize; 2] {
        self.size
            .map(|size| self.window.output_size(size) / self.pool)
    }

    /// Where the patch of each output position starts; if pooled, the first of its four patches.
    pub fn patches(&self) -> Vec<usize> {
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
    pub fn corners(&self) -> [usize; 4] {
        let (across, down) = (
            self.window.stride * self.inputs,
            self.window.stride * self.line(),
        );
        [0, across, down, down + across]
    }

    /// Where each value of a patch is, from its start.
    pub fn taps(&self) -> Vec<usize> {
        (0..self.window.side)
            .flat_map(|down| down * self.line()..down * self.line() + self.run())
            .collect()
    }

    /// Zeros for the padded input, with a vector to spare for kernels that overshoot a run.
    pub fn padded_zeros(&self) -> Floats {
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

    pub fn pad(&self, x: &[f32]) -> Floats {
        let mut padded = self.padded_zeros();
        for (line, start) in x.chunks(self.size[1] * self.inputs).zip(self.lines()) {
            padded[start..][..line.len()].copy_from_slice(line);
        }
        padded
    }

    /// Undoes [`Self::pad`].
    pub fn crop(&self, x: &mut [f32], padded: &[f32]) {
        for (line, start) in x.chunks_mut(self.size[1] * self.inputs).zip(self.lines()) {
            line.copy_from_slice(&padded[start..][..line.len()]);
        }
    }

    /// PyTorch's `[outputs, inputs, side, side]` as `[outputs, side, side, inputs]`.
    pub fn channel_last(&self, weights: &[f32]) -> Floats {
        let (taps, mut kernel) = (self.window.side.pow(2), Floats::zeros(weights.len()));
        for (from, to) in weights
            .chunks(taps * self.inputs)
            .zip(kernel.chunks_mut(taps * self.inputs))
        {
            transpose(from, taps, [self.inputs, taps], to, self.inputs);
        }
        kernel
    }

    pub fn multiply(
        &self,
        y: &mut [f32],
        stride: usize,
        x: &[f32],
        patches: &[usize],
        kernel: &[f32],
    ) {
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
    pub fn multiply_and_pool(&self, y: &mut [f32], x: &[f32], kernel: &[f32]) -> Vec<u8> {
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
