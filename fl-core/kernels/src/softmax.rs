//! Softmax over rows.

use crate::crew::{PASS, each, portion};
use crate::math::{exp, reduce, sum};
use crate::simd::vectorized;

/// Turns each row of logits into probabilities, and returns the log of each row's normaliser.
pub fn softmax(values: &mut [f32], width: usize) -> Vec<f32> {
    let mut logs = vec![0.0; values.len() / width];
    let work = 2 * PASS * values.len();
    let rows = portion(logs.len(), 1, work);
    each(
        values.chunks_mut(rows * width).zip(logs.chunks_mut(rows)),
        work,
        |(values, logs)| {
            vectorized(
                #[inline(always)]
                || {
                    for (row, top) in values.chunks_mut(width).zip(&mut *logs) {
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
                    for (row, log) in values.chunks_mut(width).zip(&mut *logs) {
                        let total = sum(row);
                        let share = 1.0 / total;
                        row.iter_mut().for_each(|value| *value *= share);
                        *log += total.ln();
                    }
                },
            )
        },
    );
    logs
}
