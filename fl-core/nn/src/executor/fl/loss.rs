use burn::tensor::{Int, Tensor};
use fl_base::data::PADDING;
use fl_kernels::Floats;
use fl_kernels::softmax::softmax;

use crate::backend::{Array, LeafGradients};
use crate::params::Buffer;
use crate::pass::{Batch, FusedHead, Pass};

pub(crate) fn cross_entropies(_: Tensor<2>, _: Tensor<1, Int>, _: usize) -> Tensor<1> {
    unreachable!("only batches that libtorch loaded are stacked")
}

/// The mean cross-entropy, and the gradient of the sum.
fn with_slopes(logits: &[f32], classes: usize, batch: &Batch) -> (f32, Vec<f32>) {
    let mut slopes = logits.to_vec();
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
    ((total / batch.count().max(1) as f64) as f32, slopes)
}

pub(crate) fn cross_entropy(logits: Tensor<2>, batch: &Batch) -> Tensor<1> {
    let (shape @ [_, classes], (logits, node)) = (logits.dims(), Array::of(logits));
    let ((mean, slopes), count) = (with_slopes(&logits, classes, batch), batch.count().max(1));
    let loss = Array::filled([1], |loss| loss[0] = mean);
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

/// The mean cross-entropy of the head's output, which has `classes` columns, and its backward pass.
pub(crate) fn differentiate_head(
    head: FusedHead,
    classes: usize,
    batch: &Batch,
    pass: &mut Pass,
) -> Buffer {
    let (mean, mut slopes) = with_slopes(&head.output, classes, batch);
    let factor = 1.0 / batch.count().max(1) as f32;
    slopes.iter_mut().for_each(|slope| *slope *= factor);
    let dx = head
        .backward
        .and_then(|backward| backward(&slopes, &head.output));
    let mut gradients = head.input.map(|node| LeafGradients::of(node, dx));
    pass.collect(|leaf| gradients.as_mut()?.take(leaf));
    Floats::from(&[mean][..]).into()
}
