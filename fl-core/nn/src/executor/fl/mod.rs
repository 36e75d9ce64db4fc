//! Each operation as one autodiff node, with kernels and a backward pass of its own.
//!
//! Images are held with the channel last. Weights are read from the pass's store, and their
//! gradients are written to it, so they never become tensors or nodes.

mod attention;
mod by_row;
mod conv;
mod dense;
mod embedding;
mod layer_norm;
mod loss;
mod lstm;
mod norm;
mod optimizer;
mod pointwise;
mod pool;

pub(super) use attention::attention;
use burn::tensor::Tensor;
pub(super) use by_row::{clipped_sum, keep_rows_apart, rows_apart_at_once};
pub(super) use conv::conv;
pub(super) use dense::dense;
pub(super) use embedding::embedding;
use fl_base::data::Augmentation;
use fl_kernels::crew::{PASS, each, portion};
pub(super) use layer_norm::layer_norm;
pub(crate) use loss::differentiate_head;
pub(super) use loss::{cross_entropies, cross_entropy};
pub(super) use lstm::lstm;
pub(super) use norm::{batch_norm, group_norm, running_norm};
pub(super) use optimizer::descend;
pub(super) use pointwise::{activation, dropout, relu};
pub(super) use pool::{max_pool, overlapping_max_pool};

use crate::backend::{Array, Device, Node};
use crate::pass::{Batch, Cursor, FusedHead, Fusion, Pass, Values};

/// Makes `y` the result of an operation on one input, and on weights if any is `trained`.
///
/// `backward` takes the gradient of `y`, `y` itself, and whether the input needs a gradient.
fn result<const D: usize>(
    y: Array,
    input: Option<Node>,
    trained: bool,
    pass: &mut Pass,
    backward: impl FnOnce(&[f32], &Array, bool) -> Option<Array> + Send + 'static,
) -> Tensor<D> {
    let needed = input.is_some();
    if matches!(pass.fusion, Fusion::Armed) {
        let tensor = y.tensor();
        pass.fusion = Fusion::Made(FusedHead {
            output: y,
            input,
            backward: (needed || trained)
                .then(|| Box::new(move |dy: &[f32], y: &Array| backward(dy, y, needed)) as _),
        });
        return tensor;
    }
    match input.or_else(|| trained.then(|| pass.anchor())) {
        Some(parent) => y.tracked([parent], move |dy, y| [backward(dy, y, needed)]),
        None => y.tensor(),
    }
}

/// A batch at a time, which then stays in the cache.
pub(super) fn load(mut cursor: Box<Cursor>) -> (Box<Cursor>, Vec<Batch>) {
    let (positions, schema) = (cursor.next_positions(), cursor.rows.schema());
    let mut labels = vec![0; positions.len() * schema.label_len()];
    let rows = &cursor.rows;
    let varies = || !matches!(rows.dataset().augmentation(), Augmentation::None);
    let augment = cursor.augment.as_mut().filter(|_| varies());
    let inputs = Array::filled([positions.len(), schema.input_len()], |inputs| {
        // Augmentation draws from one stream, row after row.
        if augment.is_some() {
            return rows.gather(positions.iter().copied(), inputs, &mut labels, augment);
        }
        let work = PASS * inputs.len();
        let count = portion(positions.len(), 1, work);
        let parts = (positions.chunks(count))
            .zip(inputs.chunks_mut(count * schema.input_len()))
            .zip(labels.chunks_mut(count * schema.label_len()));
        each(parts, work, |((positions, inputs), labels)| {
            rows.gather(positions.iter().copied(), inputs, labels, None)
        });
    });
    let batch = Batch {
        device: cursor.device.clone(),
        values: Values::Own(inputs.tensor()),
        labels,
        numbers: cursor.rows.targets(positions.iter().copied()),
        positions,
    };
    (cursor, vec![batch])
}

/// A layer's output then stays in the last cache, and its weights are prepared once for many rows.
pub(super) fn evaluation_batch(_: &Device, [_, widest]: [u64; 2]) -> u64 {
    ((8 << 20) / widest).min(256)
}

pub(super) fn is_synchronous() -> bool {
    true
}

pub(super) fn prepare(_: &Pass) {}
