//! A dense layer's product and its two gradients, with kernels for few or sparse rows.

use std::ops::Range;

use crate::crew::{PASS, blocks, stretches};
use crate::simd::{
    LANES, Left, Lists, Right, Sums, Upcoming, combine, dots, is_wide, product, set_product,
};

/// Up to this many rows, packing the weights would cost more than it saves.
const FEW_ROWS: usize = 24;
/// Past this many, skipping zeros does not pay.
const SOME_ROWS: usize = 128;
/// More weights than this do not stay in the second cache.
const LARGE: usize = 256 << 10;
/// With few rows, the weights are gone through in blocks of about this many values.
const BLOCK: usize = 16 << 10;

#[derive(Clone, Copy)]
pub struct Shape {
    pub rows: usize,
    pub inputs: usize,
    pub outputs: usize,
}

impl Shape {
    /// Whether the backward pass should go through the weights in order, and skip the zeros of `g`.
    fn is_thin(self, g: &[f32]) -> bool {
        self.inputs.is_multiple_of(LANES)
            && (self.rows <= FEW_ROWS && self.is_large() || self.is_sparse(g, 25))
    }

    /// The same for the weights' gradient. Finite values give equal sums either way, so the CPU may have
    /// a say: with narrow vectors, the zeros that ReLU leaves are enough, unless the weights are few.
    fn is_thin_for_weights(self, g: &[f32]) -> bool {
        self.is_thin(g)
            || !is_wide()
                && self.inputs.is_multiple_of(LANES)
                && self.inputs * self.outputs > LARGE / 2
                && self.is_sparse(g, 80)
    }

    /// Whether less than `percent` of `g` seems to be other than zero.
    fn is_sparse(self, g: &[f32], percent: usize) -> bool {
        let sample = &g[..g.len().min(512)];
        self.rows <= SOME_ROWS
            && 100 * sample.iter().filter(|&&it| it != 0.0).count() < percent * sample.len()
    }

    fn is_large(self) -> bool {
        self.inputs * self.outputs > LARGE
    }

    fn vectors(self) -> Vec<[usize; 2]> {
        (0..self.inputs).step_by(LANES).map(|at| [at, at]).collect()
    }

    fn work(self) -> usize {
        self.rows * self.inputs * self.outputs
    }

    /// So many outputs in blocks.
    fn blocks(self, outputs: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
        blocks(outputs, (BLOCK / self.inputs).max(self.rows.clamp(16, 48)))
    }

    /// Weights that fit in the cache gain nothing from being fetched early.
    fn if_large(self, upcoming: Upcoming) -> Upcoming {
        if self.is_large() {
            upcoming
        } else {
            Upcoming::Nothing
        }
    }

    /// Sets `y`.
    pub fn forward(self, y: &mut [f32], x: &[f32], weights: &[f32]) {
        let Self {
            rows,
            inputs,
            outputs,
        } = self;
        if inputs.is_multiple_of(LANES)
            && (rows <= FEW_ROWS || rows <= 2 * FEW_ROWS && inputs >= 256)
        {
            return dots(y, x, weights, inputs);
        }
        let (left, right) = (
            Left::new(x, [rows, inputs], inputs),
            Right::by_columns(weights, outputs, inputs),
        );
        set_product(y, outputs, 1.0, left, right);
    }

    /// Sets `dx`.
    pub fn to_inputs(self, dx: &mut [f32], g: &[f32], weights: &[f32]) {
        let Self {
            rows,
            inputs,
            outputs,
        } = self;
        if !self.is_thin(g) {
            let (left, right) = (
                Left::new(g, [rows, outputs], outputs),
                Right::by_rows(weights, inputs, inputs),
            );
            return set_product(dx, inputs, 1.0, left, right);
        }
        let vectors = self.vectors();
        stretches(dx, inputs, self.work(), |start, dx| {
            let (mut lists, g) = (Lists::default(), &g[start / inputs * outputs..]);
            dx.fill(0.0);
            for block in self.blocks(outputs) {
                lists.clear();
                for (row, g) in g.chunks(outputs).take(dx.len() / inputs).enumerate() {
                    let starts = block.clone().map(|output| output * inputs);
                    lists.push(row * inputs, starts.zip(g[block.clone()].iter().copied()));
                }
                let upcoming = Upcoming::Source {
                    rows: block.len().min(outputs - block.end),
                    first: block.end * inputs,
                    stride: inputs,
                };
                combine(
                    dx.into(),
                    &lists,
                    weights,
                    &vectors,
                    self.if_large(upcoming),
                );
            }
        });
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
        if !self.is_thin_for_weights(g) {
            let (left, right) = (
                Left::new(g, [rows, outputs], outputs).transposed(),
                Right::by_rows(x, inputs, inputs),
            );
            product(values, inputs, factor, left, right);
            if let Some(shift) = shift {
                stretches(values, LANES, PASS * shift.len(), |start, values| {
                    crate::math::add(values, &shift[start..])
                });
            }
            return;
        }
        // The weights of a stretch of inputs that are zero in every row have no gradient.
        let is_zero = |at: usize| {
            x.chunks(inputs).all(|row| {
                row[at..][..LANES]
                    .iter()
                    .fold(0, |any, x| any | x.to_bits())
                    == 0
            })
        };
        let all = self.vectors();
        let used = all
            .chunks(4)
            .filter(|stretch| shift.is_some() || !stretch.iter().all(|&[at, _]| is_zero(at)));
        let vectors: Vec<_> = used.flatten().copied().collect();
        stretches(values, inputs, self.work(), |start, values| {
            let (mut lists, g) = (Lists::default(), &g[start / inputs..]);
            let shift = shift.map(|it| &it[start..][..values.len()]);
            // Last to first: the forward pass left the last weights in the cache, and will want the first.
            for block in self.blocks(values.len() / inputs).rev() {
                lists.clear();
                for output in block.clone() {
                    lists.push(
                        output * inputs,
                        (0..rows).map(|row| (row * inputs, g[row * outputs + output])),
                    );
                }
                let upcoming = self.if_large(Upcoming::Before(block.len() * inputs));
                combine(
                    Sums {
                        values,
                        factor,
                        shift,
                    },
                    &lists,
                    x,
                    &vectors,
                    upcoming,
                );
            }
        });
    }
}
