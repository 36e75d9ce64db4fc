//! A dense layer's product and its two gradients, with kernels for few or sparse rows.

use std::ops::Range;

use crate::simd::{LANES, Left, Lists, Offsets, Right, Sums, Upcoming, combine, dots, product};

/// Up to this many rows, packing the weights would cost more than it saves.
const FEW_ROWS: usize = 24;
/// Up to this many, skipping zeros pays where about half are, as after ReLU.
const SOME_ROWS: usize = 128;
/// With few rows, the weights are gone through in blocks of about this many values.
const BLOCK: usize = 16 << 10;

#[derive(Clone, Copy)]
pub struct Shape {
    pub rows: usize,
    pub inputs: usize,
    pub outputs: usize,
}

impl Shape {
    /// Whether to take a kernel that packs nothing and skips zeros, given which `terms` it would skip.
    fn is_thin(self, terms: impl Iterator<Item = bool>) -> bool {
        let mostly_skipped = || {
            let (count, skipped) = terms.take(512).fold((0, 0), |(count, skipped), skip| {
                (count + 1, skipped + usize::from(skip))
            });
            5 * skipped > 2 * count
        };
        self.inputs.is_multiple_of(LANES)
            && (self.rows <= FEW_ROWS || self.rows <= SOME_ROWS && mostly_skipped())
    }

    fn vectors(self) -> Vec<[usize; 2]> {
        (0..self.inputs).step_by(LANES).map(|at| [at, at]).collect()
    }

    fn blocks(self) -> impl DoubleEndedIterator<Item = Range<usize>> {
        let step = (BLOCK / self.inputs).max(self.rows.clamp(16, 48));
        (0..self.outputs)
            .step_by(step)
            .map(move |first| first..self.outputs.min(first + step))
    }

    /// Weights that fit in the cache gain nothing from being fetched early.
    fn if_large(self, upcoming: Upcoming) -> Upcoming {
        if self.inputs * self.outputs > 256 << 10 {
            upcoming
        } else {
            Upcoming::Nothing
        }
    }

    pub fn forward(self, y: &mut [f32], x: &[f32], weights: &[f32]) {
        let Self {
            rows,
            inputs,
            outputs,
        } = self;
        if self.is_thin(x.as_chunks().0.iter().map(|vector| *vector == [0.0; LANES])) {
            return dots(y, x, weights, inputs);
        }
        let (left, right) = (
            Left::new(x, [rows, inputs], inputs),
            Right::by_columns(weights, outputs, inputs),
        );
        product(y, Offsets::Every(rows, outputs), 1.0, left, right);
    }

    pub fn to_inputs(self, dx: &mut [f32], g: &[f32], weights: &[f32]) {
        let Self {
            rows,
            inputs,
            outputs,
        } = self;
        if !self.is_thin(g.iter().map(|&g| g == 0.0)) {
            let (left, right) = (
                Left::new(g, [rows, outputs], outputs),
                Right::by_rows(weights, inputs, inputs),
            );
            return product(dx, Offsets::Every(rows, inputs), 1.0, left, right);
        }
        let (mut lists, vectors) = (Lists::default(), self.vectors());
        for block in self.blocks() {
            lists.clear();
            for (row, g) in g.chunks(outputs).enumerate() {
                lists.push(
                    row * inputs,
                    block
                        .clone()
                        .map(|output| output * inputs)
                        .zip(g[block.clone()].iter().copied()),
                );
            }
            combine(
                dx.into(),
                &lists,
                weights,
                &vectors,
                self.if_large(Upcoming::Source {
                    rows: block.len().min(outputs - block.end),
                    first: block.end * inputs,
                    stride: inputs,
                }),
            );
        }
    }

    pub fn to_weights(self, sums: Sums<'_>, g: &[f32], x: &[f32]) {
        let (
            Self {
                rows,
                inputs,
                outputs,
            },
            Sums {
                values,
                factor,
                shift,
            },
        ) = (self, sums);
        if !self.is_thin(g.iter().map(|&g| g == 0.0)) {
            let (left, right) = (
                Left::new(g, [rows, outputs], outputs).transposed(),
                Right::by_rows(x, inputs, inputs),
            );
            product(values, Offsets::Every(outputs, inputs), factor, left, right);
            return values
                .iter_mut()
                .zip(shift.unwrap_or_default())
                .for_each(|(value, shift)| *value += shift);
        }
        // The weights of a stretch of inputs that are zero in every row have no gradient.
        let is_zero = |at: usize| {
            x.chunks(inputs)
                .all(|row| row[at..][..LANES].iter().all(|&x| x == 0.0))
        };
        let (mut lists, all) = (Lists::default(), self.vectors());
        let stretches = all
            .chunks(5)
            .filter(|stretch| shift.is_some() || !stretch.iter().all(|&[at, _]| is_zero(at)));
        let vectors: Vec<_> = stretches.flatten().copied().collect();
        // Last to first: the forward pass left the last weights in the cache, and will want the first.
        for block in self.blocks().rev() {
            lists.clear();
            for output in block.clone() {
                lists.push(
                    output * inputs,
                    (0..rows).map(|row| (row * inputs, g[row * outputs + output])),
                );
            }
            combine(
                Sums {
                    values,
                    factor,
                    shift,
                },
                &lists,
                x,
                &vectors,
                self.if_large(Upcoming::Before(block.len() * inputs)),
            );
        }
    }
}
