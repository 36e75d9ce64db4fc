//! Each operation as one autodiff node, with kernels and a backward pass of its own.
//!
//! Images are held with the channel last. Weights are read from the pass's store, and their
//! gradients are written to it, so they never become tensors or nodes.

mod attention;
mod conv;
mod conv_backward;
mod dense;
mod embedding;
mod layer_norm;
mod math;
mod norm;
mod pointwise;
mod pool;
mod softmax;
mod winograd;

pub(super) use attention::attention;
use burn::tensor::Tensor;
pub(super) use conv::conv;
pub(super) use dense::dense;
pub(super) use embedding::embedding;
pub(super) use layer_norm::layer_norm;
pub(super) use norm::{batch_norm, group_norm, running_norm};
pub(super) use pointwise::{dropout, gelu, relu};
pub(super) use pool::max_pool;
pub(super) use softmax::cross_entropy;

use crate::backend::{Array, Node};
use crate::nn::Pass;

/// Makes `y` the result of an operation on one input, and on weights if any is `trained`.
///
/// `backward` takes the gradient of `y`, `y` itself, and whether the input needs a gradient.
fn result<const D: usize>(
    y: Array,
    input: Option<Node>,
    trained: bool,
    pass: &mut Pass,
    backward: impl FnOnce(&Array, &Array, bool) -> Option<Array> + Send + 'static,
) -> Tensor<D> {
    let needed = input.is_some();
    match input.or_else(|| trained.then(|| pass.anchor())) {
        Some(parent) => y.tracked([parent], move |dy, y| [backward(dy, y, needed)]),
        None => y.tensor(),
    }
}
