//! Causal attention, head by head.

use crate::math::dot;
use crate::simd::{LANES, Left, Offsets, Right, product, vectorized};
use crate::softmax::softmax;

/// One head's part of one row is a `[length, width]` matrix, whose lines are `total` apart.
#[derive(Clone, Copy)]
pub struct Heads {
    rows: usize,
    length: usize,
    width: usize,
    total: usize,
    /// How far apart the lines of a `[length, length]` matrix are: whole vectors.
    line: usize,
}

impl Heads {
    /// For `positions` lines of `total` values, in rows of `length`.
    pub fn new([positions, total]: [usize; 2], heads: usize, length: usize) -> Self {
        Self {
            rows: positions / length,
            length,
            width: total / heads,
            total,
            line: length.next_multiple_of(LANES),
        }
    }

    /// Fills `y`, and gives each head's weights for the backward pass.
    pub fn forward(self, y: &mut [f32], [query, key, value]: [&[f32]; 3]) -> Vec<f32> {
        let (line, size) = (self.line, self.length * self.line);
        let mut weights = vec![0.0; self.rows * (self.total / self.width) * size];
        for (weights, at) in weights.chunks_mut(size).zip(self.starts()) {
            self.compare(weights, self.factor(), &query[at..], &key[at..]);
            for (position, scores) in weights.chunks_mut(line).enumerate() {
                scores[position + 1..].fill(f32::NEG_INFINITY);
            }
            softmax(weights, line);
            self.mix(&mut y[at..], 1.0, self.square(weights), &value[at..]);
        }
        weights
    }

    /// The gradients of query, key and value.
    pub fn backward(
        self,
        dy: &[f32],
        [query, key, value]: [&[f32]; 3],
        weights: &[f32],
    ) -> [Vec<f32>; 3] {
        let (line, size, factor) = (self.line, self.length * self.line, self.factor());
        let ([mut dq, mut dk, mut dv], mut scores) =
            ([(); 3].map(|()| vec![0.0; dy.len()]), vec![0.0; size]);
        for (weights, at) in weights.chunks(size).zip(self.starts()) {
            self.mix(
                &mut dv[at..],
                1.0,
                self.square(weights).transposed(),
                &dy[at..],
            );
            scores.fill(0.0);
            self.compare(&mut scores, 1.0, &dy[at..], &value[at..]);
            vectorized(
                #[inline(always)]
                || {
                    for (scores, weights) in scores.chunks_mut(line).zip(weights.chunks(line)) {
                        let mean = dot(scores, weights);
                        scores
                            .iter_mut()
                            .zip(weights)
                            .for_each(|(score, weight)| *score = weight * (*score - mean));
                    }
                },
            );
            self.mix(&mut dq[at..], factor, self.square(&scores), &key[at..]);
            self.mix(
                &mut dk[at..],
                factor,
                self.square(&scores).transposed(),
                &query[at..],
            );
        }
        [dq, dk, dv]
    }

    fn factor(self) -> f32 {
        1.0 / (self.width as f32).sqrt()
    }

    fn starts(self) -> impl Iterator<Item = usize> {
        (0..self.rows).flat_map(move |row| {
            (0..self.total)
                .step_by(self.width)
                .map(move |head| row * self.length * self.total + head)
        })
    }

    /// `square += factor × a bᵀ`.
    fn compare(self, square: &mut [f32], factor: f32, a: &[f32], b: &[f32]) {
        let Self {
            length,
            width,
            total,
            line,
            ..
        } = self;
        let (left, right) = (
            Left::new(a, [length, width], total),
            Right::by_columns(b, length, total),
        );
        product(square, Offsets::Every(length, line), factor, left, right);
    }

    fn square(self, values: &[f32]) -> Left<'_> {
        Left::new(values, [self.length; 2], self.line)
    }

    /// `out += factor × square b`.
    fn mix(self, out: &mut [f32], factor: f32, square: Left<'_>, b: &[f32]) {
        product(
            out,
            Offsets::Every(self.length, self.total),
            factor,
            square,
            Right::by_rows(b, self.width, self.total),
        );
    }
}
