//! The gradients of a convolution.
//!
//! Pooling passes a gradient to one position in four, and ReLU to about half of those. Where most
//! of it is zero, only the rest is visited.

use crate::Floats;
use crate::conv::Geometry;
use crate::simd::{LANES, Left, Lists, Offsets, Right, Upcoming, combine, product, transpose};

/// The sparse kernel takes its input in pieces of about this many values, which stay in the cache.
const PIECE: usize = 8 << 10;

pub struct Backward<'a> {
    geometry: Geometry,
    /// The gradient of each output, before bias and ReLU.
    g: &'a [f32],
    /// The corner that each value came from, 0 if none was pooled. It is empty if `g` is dense.
    corners: Vec<u8>,
    patches: Vec<usize>,
}

impl Geometry {
    pub fn backward(self, g: &[f32], corners: Option<Vec<u8>>) -> Backward<'_> {
        // A sample decides, at a stride that no usual number of channels shares a factor with.
        let sample = g.iter().step_by(101);
        let is_sparse = || 3 * sample.clone().filter(|&&g| g != 0.0).count() < sample.len();
        let corners = corners.unwrap_or_else(|| vec![0; if is_sparse() { g.len() } else { 0 }]);
        Backward {
            geometry: self,
            g,
            corners,
            patches: self.patches(),
        }
    }

    /// Adds kernels whose channel is last, and whose lines may be padded, to ones in PyTorch's layout.
    pub fn add_kernels(&self, gradient: &mut [f32], sums: &[f32]) {
        let (side, run) = (self.window.side, self.run());
        let line = sums.len() / (self.outputs * side);
        let (mut close, mut turned) = (vec![0.0; side * run], vec![0.0; side * run]);
        for (gradient, mut sums) in gradient
            .chunks_mut(side * run)
            .zip(sums.chunks(side * line))
        {
            if line != run {
                close
                    .chunks_mut(run)
                    .zip(sums.chunks(line))
                    .for_each(|(to, from)| to.copy_from_slice(&from[..run]));
                sums = &close;
            }
            transpose(
                sums,
                self.inputs,
                [side * side, self.inputs],
                &mut turned,
                side * side,
            );
            gradient
                .iter_mut()
                .zip(&turned)
                .for_each(|(gradient, sum)| *gradient += sum);
        }
    }

    /// Each vector of a patch: its offset in the input, and in a kernel whose lines are padded.
    fn vectors(&self) -> impl Iterator<Item = [usize; 2]> {
        (0..self.window.side).flat_map(move |down| {
            (0..self.run())
                .step_by(LANES)
                .map(move |at| [down * self.line() + at, down * self.padded_run() + at])
        })
    }
}

impl Backward<'_> {
    pub fn is_sparse(&self) -> bool {
        !self.corners.is_empty()
    }

    /// The gradient of the kernels, for [`Geometry::add_kernels`].
    pub fn to_kernels(&self, x: &[f32]) -> Floats {
        if self.is_sparse() {
            self.sparse_weights(x)
        } else {
            self.dense_weights(x)
        }
    }

    fn dense_weights(&self, x: &[f32]) -> Floats {
        let (outputs, taps) = (self.geometry.outputs, self.geometry.taps());
        let left = Left {
            values: x,
            rows: Offsets::Listed(&taps),
            depth: Offsets::Listed(&self.patches),
        };
        let (mut by_tap, mut sums) = (
            Floats::zeros(taps.len() * outputs),
            Floats::zeros(taps.len() * outputs),
        );
        product(
            &mut by_tap,
            Offsets::Every(taps.len(), outputs),
            1.0,
            left,
            Right::by_rows(self.g, outputs, outputs),
        );
        // In bands, so that each line that is written is filled at once.
        for first in (0..taps.len()).step_by(16) {
            let band = [16.min(taps.len() - first), outputs];
            transpose(
                &by_tap[first * outputs..],
                outputs,
                band,
                &mut sums[first..],
                taps.len(),
            );
        }
        sums
    }

    fn sparse_weights(&self, x: &[f32]) -> Floats {
        let geometry = &self.geometry;
        let (outputs, size, shifts) = (
            geometry.outputs,
            geometry.window.side * geometry.padded_run(),
            geometry.corners(),
        );
        let (mut sums, mut lists) = (Floats::zeros(outputs * size), Lists::default());
        let vectors: Vec<_> = geometry.vectors().collect();
        let piece = (PIECE * self.patches.len() / x.len()).max(96);
        for (patches, g, corners) in self.pieces(piece) {
            lists.clear();
            for output in 0..outputs {
                let values = g.chunks_exact(outputs).zip(corners.chunks_exact(outputs));
                let term = |(start, (g, corners)): (&usize, (&[f32], &[u8]))| {
                    (start + shifts[usize::from(corners[output] & 3)], g[output])
                };
                lists.push(output * size, patches.iter().zip(values).map(term));
            }
            combine(
                (&mut sums[..]).into(),
                &lists,
                x,
                &vectors,
                Upcoming::Nothing,
            );
        }
        sums
    }

    /// The gradient of the padded input.
    pub fn to_inputs(&self, kernel: &[f32]) -> Floats {
        let geometry = &self.geometry;
        let (outputs, side, run) = (geometry.outputs, geometry.window.side, geometry.run());
        let mut dx = geometry.padded_zeros();
        if self.is_sparse() {
            self.sparse_inputs(&mut dx, kernel);
            return dx;
        }
        let left = Left::new(self.g, [self.patches.len(), outputs], outputs);
        for down in 0..side {
            let right = Right::by_rows(&kernel[down * run..], run, side * run);
            product(
                &mut dx[down * geometry.line()..],
                Offsets::Listed(&self.patches),
                1.0,
                left,
                right,
            );
        }
        dx
    }

    fn sparse_inputs(&self, dx: &mut [f32], kernel: &[f32]) {
        let geometry = &self.geometry;
        let (outputs, run, line) = (geometry.outputs, geometry.run(), geometry.padded_run());
        // An odd number of cache lines apart, the kernels do not all fall on the same few sets.
        let size = ((geometry.window.side * line).div_ceil(16) | 1) * 16;
        let mut padded = Floats::zeros(outputs * size);
        for (to, from) in padded
            .chunks_mut(size)
            .zip(kernel.chunks(geometry.window.side * run))
        {
            to.chunks_mut(line)
                .zip(from.chunks(run))
                .for_each(|(to, from)| to[..run].copy_from_slice(from));
        }
        let vectors: Vec<_> = geometry
            .vectors()
            .map(|[input, kernel]| [kernel, input])
            .collect();
        let (mut lists, mut own) = (Lists::default(), Vec::new());
        for (patches, g, corners) in self.pieces((PIECE / outputs).max(64)) {
            lists.clear();
            // Corner by corner, so that one list's sum seldom lands on the last one's.
            for (corner, shift) in (0..).zip(&geometry.corners()[..geometry.pool.pow(2)]) {
                own.clear();
                own.extend(
                    g.iter()
                        .zip(corners)
                        .map(|(&g, &chosen)| if chosen == corner { g } else { 0.0 }),
                );
                for (start, own) in patches.iter().zip(own.chunks_exact(outputs)) {
                    lists.push(
                        start + shift,
                        own.iter()
                            .enumerate()
                            .map(|(output, &g)| (output * size, g)),
                    );
                }
            }
            combine(dx.into(), &lists, &padded, &vectors, Upcoming::Nothing);
        }
    }

    /// The patches, gradients and corners of so many positions at a time.
    fn pieces(&self, positions: usize) -> impl Iterator<Item = (&[usize], &[f32], &[u8])> {
        let values = positions * self.geometry.outputs;
        let pieces = self
            .patches
            .chunks(positions)
            .zip(self.g.chunks(values))
            .zip(self.corners.chunks(values));
        pieces.map(|((patches, g), corners)| (patches, g, corners))
    }
}
