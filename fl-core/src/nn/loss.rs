use burn::tensor::Tensor;

use crate::{Batch, ops};

/// The mean cross-entropy of `[labels, classes]` logits against a batch's labels, without padding.
pub fn cross_entropy(logits: Tensor<2>, batch: &Batch) -> Tensor<1> {
    let ([rows, _], labels) = (logits.dims(), batch.labels().len());
    assert_eq!(
        rows, labels,
        "the network gave {rows} rows of logits for {labels} labels"
    );
    ops::cross_entropy(logits, batch)
}
