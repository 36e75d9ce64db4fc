//! The gradients of a convolution.
//!
//! Pooling passes a gradient to one position in four, and ReLU to about half of those. Where most
//! of it is zero, only the rest is visited.

use crate::Scratch;
use crate::conv::Geometry;
use crate::crew::{PASS, blocks, each, stretches};
use crate::math::add;
use crate::simd::{LANES, Left, Lists, Offsets, Right, Upcoming, combine, set_product, transpose};
use crate::winograd::Winograd;

/// The sparse kernel takes its input in pieces of about this many values, which stay in the cache.
const PIECE: usize = 8 << 10;
/// The gradient of the input is found for whole images at a time, that have about this many output positions.
const POSITIONS: usize = 256;

pub struct Backward<'a> {
    geometry: Geometry,
    /// The gradient of each output, before bias and ReLU.
    g: &'a [f32],
    /// The corner that each value came from, 0 if none was pooled. It is empty if `g` is dense.
    corners: Vec<u8>,
}

impl Geometry {
    pub fn backward(self, g: &[f32], corners: Option<Vec<u8>>) -> Backward<'_> {
        // A sample decides, at a stride that no usual number of channels shares a factor with.
        let sample = g.iter().step_by(101 * (g.len() >> 16 | 1));
        let is_sparse = || {
            Winograd::new(self).is_none()
                && 5 * sample.clone().filter(|&&g| g != 0.0).count() < sample.len()
        };
        let corners = corners.unwrap_or_else(|| vec![0; if is_sparse() { g.len() } else { 0 }]);
        Backward {
            geometry: self,
            g,
            corners,
        }
    }

    /// Adds kernels whose channel is last, and whose lines may be padded, to some of the weights' gradient.
    fn add_kernels(&self, gradient: &mut [f32], sums: &mut [f32]) {
        let (side, run) = (self.window.side, self.run());
        let (line, mut transposed) = (
            sums.len() / (gradient.len() / run),
            Scratch::new(side * run),
        );
        for (gradient, sums) in gradient
            .chunks_mut(side * run)
            .zip(sums.chunks_mut(side * line))
        {
            for down in (1..side).filter(|_| line > run) {
                sums.copy_within(down * line..down * line + run, down * run);
            }
            transpose(
                sums,
                self.inputs,
                [side * side, self.inputs],
                &mut transposed,
                side * side,
            );
            add(gradient, &transposed);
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
    fn is_sparse(&self) -> bool {
        !self.corners.is_empty()
    }

    fn winograd(&self) -> Option<Winograd> {
        Winograd::new(self.geometry).filter(|_| !self.is_sparse())
    }

    /// Adds to the gradient of the weights.
    pub fn to_weights(&self, gradient: &mut [f32], x: &[f32]) {
        match self.winograd() {
            Some(winograd) => winograd.to_weights(gradient, self.g, x),
            None if self.is_sparse() => self.sparse_weights(gradient, &self.geometry.pad(x)),
            None => self.dense_weights(gradient, &self.geometry.pad(x)),
        }
    }

    fn dense_weights(&self, gradient: &mut [f32], x: &[f32]) {
        let (outputs, taps, patches) = (
            self.geometry.outputs,
            self.geometry.taps(),
            self.geometry.patches(),
        );
        let left = Left {
            values: x,
            rows: Offsets::Listed(&taps),
            depth: Offsets::Listed(&patches),
        };
        // A line further apart, so that a column's values do not all fall on the same cache sets.
        let stride = outputs + 2 * LANES;
        let mut by_tap = Scratch::new(taps.len() * stride);
        set_product(
            &mut by_tap,
            stride,
            1.0,
            left,
            Right::by_rows(self.g, outputs, outputs),
        );
        let bands = gradient.chunks_mut(2 * LANES * taps.len()).enumerate();
        each(bands, PASS * by_tap.len(), |(band, gradient)| {
            let mut transposed = Scratch::new(gradient.len());
            transpose(
                &by_tap[band * 2 * LANES..],
                stride,
                [taps.len(), gradient.len() / taps.len()],
                &mut transposed,
                taps.len(),
            );
            self.geometry.add_kernels(gradient, &mut transposed);
        });
    }

    fn sparse_weights(&self, gradient: &mut [f32], x: &[f32]) {
        let geometry = &self.geometry;
        let (outputs, side, run, line) = (
            geometry.outputs,
            geometry.window.side,
            geometry.run(),
            geometry.padded_run(),
        );
        let (patches, shifts, vectors) = (
            geometry.patches(),
            geometry.corners(),
            Vec::from_iter(geometry.vectors()),
        );
        let piece = (PIECE * patches.len() / x.len()).max(96);
        stretches(
            gradient,
            side * run,
            geometry.work() / 2,
            |start, gradient| {
                let (first, count) = (start / (side * run), gradient.len() / (side * run));
                let (mut sums, mut lists) = (Scratch::zeros(count * side * line), Lists::default());
                for piece in blocks(patches.len(), piece) {
                    lists.clear();
                    let own = piece.start * outputs..piece.end * outputs;
                    for output in first..first + count {
                        let values = self.g[own.clone()]
                            .chunks_exact(outputs)
                            .zip(self.corners[own.clone()].chunks_exact(outputs));
                        let term = |(start, (g, corners)): (&usize, (&[f32], &[u8]))| {
                            (start + shifts[usize::from(corners[output] & 3)], g[output])
                        };
                        lists.push(
                            (output - first) * side * line,
                            patches[piece.clone()].iter().zip(values).map(term),
                        );
                    }
                    combine(
                        (&mut sums[..]).into(),
                        &lists,
                        x,
                        &vectors,
                        Upcoming::Nothing,
                    );
                }
                geometry.add_kernels(gradient, &mut sums);
            },
        );
    }

    /// Sets the gradient of the input.
    pub fn to_inputs(&self, dx: &mut [f32], weights: &[f32]) {
        if let Some(winograd) = self.winograd() {
            return winograd.to_inputs(dx, self.g, weights);
        }
        let (all, kernel) = (self.geometry, self.geometry.channel_last(weights));
        let spaced = self.is_sparse().then(|| self.spaced(&kernel));
        let (image, outputs) = (dx.len() / all.rows, self.g.len() / all.rows);
        let rows = POSITIONS.div_ceil(outputs / all.outputs);
        each(
            dx.chunks_mut(rows * image).enumerate(),
            all.work(),
            |(index, dx)| {
                let some = Geometry {
                    rows: dx.len() / image,
                    ..all
                };
                let own = index * rows * outputs..(index * rows + some.rows) * outputs;
                let mut padded = Scratch::zeros(some.rows * some.image() + LANES);
                match &spaced {
                    Some(kernel) => sparse_inputs(
                        some,
                        &mut padded,
                        &self.g[own.clone()],
                        &self.corners[own],
                        kernel,
                    ),
                    None => dense_inputs(some, &mut padded, &self.g[own], &kernel),
                }
                for (dx, padded) in dx.chunks_mut(image).zip(padded.chunks(some.image())) {
                    for (line, start) in dx.chunks_mut(some.size[1] * some.inputs).zip(some.lines())
                    {
                        line.copy_from_slice(&padded[start..][..line.len()]);
                    }
                }
            },
        );
    }

    /// The kernels with their lines padded. An odd number of cache lines apart, they do not all fall on the same few sets.
    fn spaced(&self, kernel: &[f32]) -> Scratch {
        let (side, run, line) = (
            self.geometry.window.side,
            self.geometry.run(),
            self.geometry.padded_run(),
        );
        let size = ((side * line).div_ceil(16) | 1) * 16;
        let mut spaced = Scratch::zeros(self.geometry.outputs * size);
        for (to, from) in spaced.chunks_mut(size).zip(kernel.chunks(side * run)) {
            to.chunks_mut(line)
                .zip(from.chunks(run))
                .for_each(|(to, from)| to[..run].copy_from_slice(from));
        }
        spaced
    }
}

/// Adds to the gradient of the padded input, one line of the kernel at a time.
fn dense_inputs(geometry: Geometry, dx: &mut [f32], g: &[f32], kernel: &[f32]) {
    let (outputs, side, run, patches) = (
        geometry.outputs,
        geometry.window.side,
        geometry.run(),
        geometry.patches(),
    );
    let mut runs = Scratch::new(patches.len().min(2 * POSITIONS) * run);
    for (patches, g) in patches
        .chunks(2 * POSITIONS)
        .zip(g.chunks(2 * POSITIONS * outputs))
    {
        for down in 0..side {
            let left = Left::new(g, [patches.len(), outputs], outputs);
            set_product(
                &mut runs,
                run,
                1.0,
                left,
                Right::by_rows(&kernel[down * run..], run, side * run),
            );
            for (start, values) in patches.iter().zip(runs.chunks(run)) {
                add(&mut dx[start + down * geometry.line()..], values);
            }
        }
    }
}

fn sparse_inputs(geometry: Geometry, dx: &mut [f32], g: &[f32], corners: &[u8], kernel: &[f32]) {
    let (outputs, patches) = (geometry.outputs, geometry.patches());
    let (size, piece) = (kernel.len() / outputs, (PIECE / outputs).max(64));
    let vectors = Vec::from_iter(geometry.vectors().map(|[input, kernel]| [kernel, input]));
    let (mut lists, shifts) = (
        Lists::default(),
        &geometry.corners()[..geometry.pool.pow(2)],
    );
    for (patches, (g, corners)) in patches.chunks(piece).zip(
        g.chunks(piece * outputs)
            .zip(corners.chunks(piece * outputs)),
    ) {
        // Corner by corner, so that one list's sum seldom lands on the last one's.
        lists.deal((patches, shifts), (g, corners), size);
        combine(dx.into(), &lists, kernel, &vectors, Upcoming::Nothing);
    }
}
