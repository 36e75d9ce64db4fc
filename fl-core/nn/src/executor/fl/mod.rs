//! Each operation as one autodiff node, with kernels and a backward pass of its own.
//!
//! Images are held with the channel last. Weights are read from the pass's store, and their
//! gradients are written to it, so they never become tensors or nodes.

mod attention;
mod conv;
mod dense;
mod embedding;
mod layer_norm;
mod loss;
mod norm;
mod pointwise;
mod pool;

pub(super) use attention::attention;
use burn::tensor::Tensor;
pub(super) use conv::conv;
pub(super) use dense::dense;
pub(super) use embedding::embedding;
pub(super) use layer_norm::layer_norm;
pub(super) use loss::cross_entropy;
pub(super) use norm::{batch_norm, group_norm, running_norm};
pub(super) use pointwise::{dropout, gelu, relu};
pub(super) use pool::max_pool;

use super::Rule;
use crate::backend::{Array, Node};
use crate::params::Buffer;
use crate::pass::{Batch, Pass};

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

/// A batch at a time, which then stays in the cache.
pub(super) fn load_size() -> usize {
    1
}

pub(super) fn divide(loaded: Batch, _: &[usize]) -> Vec<Batch> {
    vec![loaded]
}

pub(super) fn is_synchronous() -> bool {
    true
}

pub(super) fn clip(gradients: Vec<&mut Buffer>, limit: f32) -> f32 {
    let squares: f64 = gradients.iter().map(|g| g.dot(g)).sum();
    (f64::from(limit) / (squares.sqrt() + 1e-6)).min(1.0) as f32
}

pub(super) fn step(rule: Rule, y: &mut Buffer, g: &Buffer, moments: &mut [&mut Buffer]) {
    let mut moments: Vec<_> = moments.iter_mut().map(|it| it.host_mut()).collect();
    rule.apply(y.host_mut(), &g.values(), &mut moments);
}
