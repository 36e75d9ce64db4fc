use burn::tensor::Tensor;

use crate::executor::Executor;
use crate::pass::Batch;

/// The mean cross-entropy of `[labels, classes]` logits against a batch's labels, without padding.
pub fn cross_entropy(logits: Tensor<2>, batch: &Batch) -> Tensor<1> {
    let ([rows, _], labels) = (logits.dims(), batch.labels().len());
    assert_eq!(
        rows, labels,
        "the network gave {rows} rows of logits for {labels} labels"
    );
    Executor::of(&batch.device).cross_entropy(logits, batch)
}
