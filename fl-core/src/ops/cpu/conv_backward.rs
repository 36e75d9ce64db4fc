//! The gradients of a convolution.
//!
//! Pooling passes a gradient to one position in four, and ReLU to about half of those. Where most
//! of it is zero, only the rest is visited.

use super::conv::Geometry;
use crate::backend::simd::{LANES, Left, Lists, Offsets, Right, combine, product, transpose};
use crate::params::Floats;

/// The sparse kernel takes its input in pieces of about this many values, which stay in the cache.
const PIECE: usize = 8 << 10;

pub(super) struct Backward<'a> {
    geometry: Geometry,
    /// The gradient of each output, before bias and ReLU.
    pub(super) g: &'a [f32],
    /// If the output was pooled, the corner that each value came from.
    corners: Option<&'a [u8]>,
    patches: Vec<usize>,
    is_sparse: bool,
}

impl Geometry {
    pub(super) fn backward<'a>(self, g: &'a [f32], corners: Option<&'a [u8]>) -> Backward<'a> {
        // A sample decides, at a stride that no usual number of channels shares a factor with.
        let sample = g.iter().step_by(101);
        let is_sparse =
            corners.is_some() || 3 * sample.clone().filter(|&&g| g != 0.0).count() < sample.len();
        Backward {
            geometry: self,
            g,
            corners,
            patches: self.patches(),
            is_sparse,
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
    /// Adds to `gradient`, which has PyTorch's layout.
    pub(super) fn to_weights(&self, gradient: &mut [f32], x: &[f32]) {
        let Geometry {
            inputs,
            outputs,
            window,
            ..
        } = self.geometry;
        let (side, run) = (window.side, self.geometry.run());
        let (sums, line) = if self.is_sparse {
            (self.sparse_weights(x), self.geometry.padded_run())
        } else {
            (self.dense_weights(x), run)
        };
        let (mut close, mut turned) = (vec![0.0; side * run], vec![0.0; side * run]);
        for (gradient, mut sums) in gradient
            .chunks_mut(side * run)
            .zip(sums.chunks(sums.len() / outputs))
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
                inputs,
                [side * side, inputs],
                &mut turned,
                side * side,
            );
            gradient
                .iter_mut()
                .zip(&turned)
                .for_each(|(gradient, sum)| *gradient += sum);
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
        for (index, patches) in self.patches.chunks(piece).enumerate() {
            let values = index * piece * outputs..;
            let (g, corners) = (
                &self.g[values.clone()],
                self.corners.map(|corners| &corners[values]),
            );
            lists.clear();
            for output in 0..outputs {
                lists.push(output * size, patches.len(), |position| {
                    let at = position * outputs + output;
                    (
                        patches[position]
                            + corners.map_or(0, |corners| shifts[usize::from(corners[at] & 3)]),
                        g[at],
                    )
                });
            }
            combine((&mut sums[..]).into(), &lists, x, &vectors);
        }
        sums
    }

    /// The gradient of the padded input.
    pub(super) fn to_inputs(&self, kernel: &[f32]) -> Floats {
        let geometry = &self.geometry;
        let (outputs, side, run) = (geometry.outputs, geometry.window.side, geometry.run());
        let mut dx = geometry.padded_zeros();
        if self.is_sparse {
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
        let (mut lists, piece) = (Lists::default(), (PIECE / outputs).max(64));
        for (index, patches) in self.patches.chunks(piece).enumerate() {
            lists.clear();
            // Corner by corner, so that one list's sum seldom lands on the last one's.
            for (corner, shift) in (0..).zip(&geometry.corners()[..geometry.pool.pow(2)]) {
                for (position, start) in (index * piece..).zip(patches) {
                    let values = position * outputs..(position + 1) * outputs;
                    let (g, corners) = (
                        &self.g[values.clone()],
                        self.corners.map(|corners| &corners[values]),
                    );
                    lists.push(start + shift, outputs, |output| {
                        let is_chosen = corners.is_none_or(|corners| corners[output] == corner);
                        (
                            output * size,
                            f32::from_bits(g[output].to_bits() * u32::from(is_chosen)),
                        )
                    });
                }
            }
            combine(dx.into(), &lists, &padded, &vectors);
        }
    }
}
