use burn::tensor::Tensor;

use super::math::{exp, reduce, sum};
use crate::Batch;
use crate::backend::Array;
use crate::backend::simd::vectorized;
use crate::data::PADDING;

/// Turns each row of logits into probabilities, and returns the log of each row's normaliser.
pub(super) fn softmax(values: &mut [f32], width: usize) -> Vec<f32> {
    let mut logs = vec![0.0; values.len() / width];
    vectorized(
        #[inline(always)]
        || {
            for (row, top) in values.chunks_mut(width).zip(&mut logs) {
                *top = reduce(
                    [row, row],
                    f32::NEG_INFINITY,
                    |a, _| a,
                    |a, b| if b > a { b } else { a },
                );
                row.iter_mut().for_each(|value| *value -= *top);
            }
            // Over all rows at once, so that short ones still fill the vectors.
            for value in values.iter_mut() {
                *value = exp(*value);
            }
            for (row, log) in values.chunks_mut(width).zip(&mut logs) {
                let total = sum(row);
                let share = 1.0 / total;
                row.iter_mut().for_each(|value| *value *= share);
                *log += total.ln();
            }
        },
    );
    logs
}

pub(crate) fn cross_entropy(logits: Tensor<2>, batch: &Batch) -> Tensor<1> {
    let (shape @ [_, classes], (logits, node)) = (logits.dims(), Array::of(logits));
    let (mut slopes, count) = (logits.to_vec(), batch.count().max(1));
    let (logs, mut total) = (softmax(&mut slopes, classes), 0.0);
    for (((slopes, logits), log), &label) in slopes
        .chunks_mut(classes)
        .zip(logits.chunks(classes))
        .zip(logs)
        .zip(batch.labels())
    {
        if label == PADDING {
            slopes.fill(0.0);
        } else {
            slopes[label as usize] -= 1.0;
            total += f64::from(log - logits[label as usize]);
        }
    }
    let loss = Array::new([1], |loss| loss[0] = (total / count as f64) as f32);
    let Some(node) = node else {
        return loss.tensor();
    };
    loss.tracked([node], move |dy, _| {
        let factor = dy[0] / count as f32;
        [Some(Array::new(shape, |dx| {
            dx.iter_mut()
                .zip(slopes)
                .for_each(|(dx, slope)| *dx = slope * factor)
        }))]
    })
}
