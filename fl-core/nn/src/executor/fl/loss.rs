use burn::tensor::{Int, Tensor};
use fl_base::data::PADDING;
use fl_kernels::softmax::softmax;

use crate::backend::Array;
use crate::pass::Batch;

pub(crate) fn cross_entropies(_: Tensor<2>, _: Tensor<1, Int>, _: usize) -> Tensor<1> {
    unreachable!("only batches that libtorch loaded are stacked")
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
    let loss = Array::filled([1], |loss| loss[0] = (total / count as f64) as f32);
    let Some(node) = node else {
        return loss.tensor();
    };
    loss.tracked([node], move |dy, _| {
        let factor = dy[0] / count as f32;
        [Some(Array::filled(shape, |dx| {
            dx.iter_mut()
                .zip(slopes)
                .for_each(|(dx, slope)| *dx = slope * factor)
        }))]
    })
}
