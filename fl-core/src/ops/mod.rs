//! The operations under the layers. Each has the CPU's form and the form that any device runs.

mod composed;
mod cpu;
mod mask;

use burn::tensor::Tensor;
pub(crate) use mask::Mask;

use crate::Batch;
use crate::nn::{Pass, Weight};
use crate::params::Buffer;

/// Declares operations, each of which also takes the pass and goes by its device.
macro_rules! operations {
    ($(fn $name:ident $(<$rank:ident>)? ($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        pub(crate) fn $name $(<const $rank: usize>)? ($($argument: $type,)* pass: &mut Pass) -> $result {
            if pass.device().is_host() {
                cpu::$name($($argument,)* pass)
            } else {
                composed::$name($($argument,)* pass)
            }
        }
    )*};
}

operations! {
    fn dense(x: Tensor<2>, weight: &Weight, bias: &Weight, relu: bool) -> Tensor<2>;
    fn conv(x: Tensor<4>, weight: &Weight, bias: Option<&Weight>, window: Window, after: After) -> Tensor<4>;
    fn embedding(ids: Tensor<2>, weight: &Weight) -> Tensor<2>;
    fn attention(inputs: [Tensor<2>; 3], heads: usize, length: usize) -> Tensor<2>;
    fn max_pool(x: Tensor<4>) -> Tensor<4>;
    fn relu<D>(x: Tensor<D>) -> Tensor<D>;
    fn gelu(x: Tensor<2>) -> Tensor<2>;
    fn dropout<D>(x: Tensor<D>, mask: Mask) -> Tensor<D>;
    fn batch_norm<D>(x: Tensor<D>, affine: [&Weight; 2], relu: bool) -> (Tensor<D>, [Buffer; 2]);
    fn running_norm<D>(x: Tensor<D>, affine: [&Weight; 2], running: [&Weight; 2], relu: bool) -> Tensor<D>;
    fn group_norm<D>(x: Tensor<D>, affine: [&Weight; 2], groups: usize, relu: bool) -> Tensor<D>;
    fn layer_norm(x: Tensor<2>, affine: [&Weight; 2]) -> Tensor<2>;
}

pub(crate) fn cross_entropy(logits: Tensor<2>, batch: &Batch) -> Tensor<1> {
    if batch.is_host() {
        cpu::cross_entropy(logits, batch)
    } else {
        composed::cross_entropy(logits, batch)
    }
}

/// Added to a variance before its root is taken, as in PyTorch.
const EPSILON: f32 = 1e-5;

/// How a square kernel moves over an image.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    pub(crate) side: usize,
    pub(crate) stride: usize,
    pub(crate) padding: usize,
}

impl Window {
    pub(crate) fn output_size(&self, input: usize) -> usize {
        let slack = (input + 2 * self.padding).checked_sub(self.side);
        slack.map_or(0, |slack| slack / self.stride + 1)
    }
}

/// What follows a convolution within the same operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum After {
    Nothing,
    Relu,
    ReluPool,
}
