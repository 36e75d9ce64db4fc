//! Convolution as matrix products over patches. Weights are in PyTorch's order: `[outputs, inputs, side, side]`.

use crate::Scratch;
use crate::crew::{PASS, each, stretches};
use crate::pool::{larger_of_four, pool};
use crate::simd::{LANES, Left, Offsets, Right, set_product, transpose, vectorized};
use crate::winograd::Winograd;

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

/// The sizes of a convolution. Its input and output have the channel last.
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
    pub(crate) fn line(&self) -> usize {
        (self.size[1] + 2 * self.window.padding) * self.inputs
    }

    /// The values in one padded image.
    pub(crate) fn image(&self) -> usize {
        (self.size[0] + 2 * self.window.padding) * self.line()
    }

    /// The values in one line of a patch, which lie side by side in the input.
    pub(crate) fn run(&self) -> usize {
        self.window.side * self.inputs
    }

    /// [`Self::run`] in whole vectors: what a line of the kernel is padded to, with zeros.
    pub(crate) fn padded_run(&self) -> usize {
        self.run().next_multiple_of(LANES)
    }

    pub fn output_size(&self) -> [usize; 2] {
        self.size
            .map(|size| self.window.output_size(size) / self.pool)
    }

    /// Where the patch of each output position starts; if pooled, the first of its four patches.
    pub(crate) fn patches(&self) -> Vec<usize> {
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
    pub(crate) fn corners(&self) -> [usize; 4] {
        let (across, down) = (
            self.window.stride * self.inputs,
            self.window.stride * self.line(),
        );
        [0, across, down, down + across]
    }

    /// Where each value of a patch is, from its start.
    pub(crate) fn taps(&self) -> Vec<usize> {
        (0..self.window.side)
            .flat_map(|down| down * self.line()..down * self.line() + self.run())
            .collect()
    }

    /// The multiply-adds of the plain method.
    pub(crate) fn work(&self) -> usize {
        let [height, width] = self.output_size();
        self.rows * height * width * self.pool.pow(2) * self.outputs * self.window.side * self.run()
    }

    /// The input with its padding, and a vector to spare for kernels that overshoot a run.
    pub(crate) fn pad(&self, x: &[f32]) -> Scratch {
        let (mut padded, image, line) = (
            Scratch::new(self.rows * self.image() + LANES),
            self.image(),
            self.size[1] * self.inputs,
        );
        let (images, spare) = padded.split_at_mut(self.rows * image);
        spare.fill(0.0);
        stretches(images, image, PASS * x.len(), |start, images| {
            for (padded, x) in images
                .chunks_mut(image)
                .zip(x.chunks(self.size[0] * line).skip(start / image))
            {
                if self.window.padding > 0 {
                    padded.fill(0.0);
                }
                for (x, start) in x.chunks(line).zip(self.lines()) {
                    padded[start..][..line].copy_from_slice(x);
                }
            }
        });
        padded
    }

    /// Where each line of an image starts within its padding.
    pub(crate) fn lines(self) -> impl Iterator<Item = usize> {
        let padding = self.window.padding;
        (0..self.size[0]).map(move |line| (line + padding) * self.line() + padding * self.inputs)
    }

    /// The weights as `[outputs, side, side, inputs]`.
    pub(crate) fn channel_last(&self, weights: &[f32]) -> Scratch {
        let (taps, mut kernel) = (self.window.side.pow(2), Scratch::new(weights.len()));
        let size = taps * self.inputs;
        stretches(&mut kernel, size, PASS * weights.len(), |start, kernel| {
            for (from, to) in weights[start..].chunks(size).zip(kernel.chunks_mut(size)) {
                transpose(from, taps, [self.inputs, taps], to, self.inputs);
            }
        });
        kernel
    }

    /// Sets `y`. If it is pooled, returns which of its four corners each output came from.
    pub fn forward(&self, y: &mut [f32], x: &[f32], weights: &[f32]) -> Option<Vec<u8>> {
        match (Winograd::new(*self), self.pool) {
            (None, 1) => self.multiply(
                y,
                self.outputs,
                &self.pad(x),
                [&self.patches(), &self.taps()],
                &self.channel_last(weights),
            ),
            (None, _) => {
                return Some(self.multiply_and_pool(y, &self.pad(x), &self.channel_last(weights)));
            }
            (Some(winograd), 1) => winograd.forward(y, x, weights),
            (Some(winograd), _) => {
                let (mut unpooled, [height, width]) =
                    (Scratch::new(4 * y.len()), self.output_size());
                winograd.forward(&mut unpooled, x, weights);
                return Some(pool(
                    y,
                    &unpooled,
                    [self.rows, self.outputs, 2 * height, 2 * width],
                ));
            }
        }
        None
    }

    fn multiply(
        &self,
        y: &mut [f32],
        stride: usize,
        x: &[f32],
        [patches, taps]: [&[usize]; 2],
        kernel: &[f32],
    ) {
        let left = Left {
            values: x,
            rows: Offsets::Listed(patches),
            depth: Offsets::Listed(taps),
        };
        set_product(
            y,
            stride,
            1.0,
            left,
            Right::by_columns(kernel, self.outputs, taps.len()),
        );
    }

    fn multiply_and_pool(&self, y: &mut [f32], x: &[f32], kernel: &[f32]) -> Vec<u8> {
        // Each corner gets a plane of its own, so that pooling is one flat loop for any channels.
        let (patches, taps, mut corners) = (self.patches(), self.taps(), vec![0; y.len()]);
        let block = (PLANE / self.outputs).max(96);
        let pieces = y
            .chunks_mut(block * self.outputs)
            .zip(corners.chunks_mut(block * self.outputs));
        each(
            patches.chunks(block).zip(pieces),
            self.work(),
            |(patches, (y, corners))| {
                let (len, mut starts) = (y.len(), Vec::with_capacity(4 * patches.len()));
                for corner in self.corners() {
                    starts.extend(patches.iter().map(|start| start + corner));
                }
                let mut planes = Scratch::new(4 * len);
                self.multiply(&mut planes, self.outputs, x, [&starts, &taps], kernel);
                let planes = [0, 1, 2, 3].map(|corner| &planes[corner * len..][..len]);
                vectorized(
                    #[inline(always)]
                    || larger_of_four(planes, y, corners),
                );
            },
        );
        corners
    }
}

/// Pooled outputs are computed in pieces of about this many values, which stay in the cache.
const PLANE: usize = 8 << 10;
