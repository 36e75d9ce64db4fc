use burn::tensor::Tensor;

use super::math::dot;
use super::softmax::softmax;
use crate::backend::Array;
use crate::backend::simd::{LANES, Left, Offsets, Right, product, vectorized};
use crate::nn::Pass;

/// One head's part of one row is a `[length, width]` matrix, whose lines are `total` apart.
#[derive(Clone, Copy)]
struct Heads {
    rows: usize,
    length: usize,
    width: usize,
    total: usize,
    /// How far apart the lines of a `[length, length]` matrix are: whole vectors.
    line: usize,
}

impl Heads {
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

pub(crate) fn attention(
    inputs: [Tensor<2>; 3],
    heads: usize,
    length: usize,
    pass: &mut Pass,
) -> Tensor<2> {
    let shape @ [positions, total] = inputs[0].dims();
    let (width, line) = (total / heads, length.next_multiple_of(LANES));
    let (size, factor) = (length * line, 1.0 / (width as f32).sqrt());
    let mut weights = vec![0.0; positions * heads * line];
    let heads = Heads {
        rows: positions / length,
        length,
        width,
        total,
        line,
    };
    let [(query, query_node), (key, key_node), (value, value_node)] = inputs.map(Array::of);
    let y = Array::new(shape, |y| {
        for (weights, at) in weights.chunks_mut(size).zip(heads.starts()) {
            heads.compare(weights, factor, &query[at..], &key[at..]);
            for (position, scores) in weights.chunks_mut(line).enumerate() {
                scores[position + 1..].fill(f32::NEG_INFINITY);
            }
            softmax(weights, line);
            heads.mix(&mut y[at..], 1.0, heads.square(weights), &value[at..]);
        }
    });
    let nodes = [query_node, key_node, value_node];
    if nodes.iter().all(Option::is_none) {
        return y.tensor();
    }
    let needed = nodes.each_ref().map(Option::is_some);
    y.tracked(
        nodes.map(|node| node.unwrap_or_else(|| pass.anchor())),
        move |dy, _| {
            let ([mut dq, mut dk, mut dv], mut scores) =
                ([(); 3].map(|()| vec![0.0; dy.len()]), vec![0.0; size]);
            for (weights, at) in weights.chunks(size).zip(heads.starts()) {
                heads.mix(
                    &mut dv[at..],
                    1.0,
                    heads.square(weights).transposed(),
                    &dy[at..],
                );
                scores.fill(0.0);
                heads.compare(&mut scores, 1.0, &dy[at..], &value[at..]);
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
                heads.mix(&mut dq[at..], factor, heads.square(&scores), &key[at..]);
                heads.mix(
                    &mut dk[at..],
                    factor,
                    heads.square(&scores).transposed(),
                    &query[at..],
                );
            }
            let gradients = [dq, dk, dv];
            [0, 1, 2].map(|input| {
                needed[input].then(|| Array::new(shape, |dx| dx.copy_from_slice(&gradients[input])))
            })
        },
    )
}
