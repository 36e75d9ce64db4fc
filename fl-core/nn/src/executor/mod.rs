//! The one seam for arithmetic. Nothing above it asks which executor runs.
//!
//! `fl` has the CPU's kernels, and `libtorch` burn's operations, which any device runs. Each has
//! every operation below; what they store is a `Buffer`.

mod fl;
mod libtorch;

use burn::tensor::Tensor;
pub(crate) use fl_kernels::conv::Window;
pub(crate) use fl_kernels::optimizer::Rule;
pub(crate) use fl_kernels::pointwise::Mask;

use crate::Device;
use crate::params::Buffer;
use crate::pass::{Batch, Pass, Weight};

#[derive(Clone, Copy)]
pub(crate) enum Executor {
    Fl,
    Libtorch,
}

impl Executor {
    pub(crate) fn of(device: &Device) -> Self {
        if device.is_host() {
            Self::Fl
        } else {
            Self::Libtorch
        }
    }
}

macro_rules! operations {
    ($($(#[$doc:meta])* fn $name:ident $(<$rank:ident>)? ($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        impl Executor {$(
            $(#[$doc])*
            pub(crate) fn $name $(<const $rank: usize>)? (self, $($argument: $type),*) -> $result {
                match self {
                    Self::Fl => fl::$name($($argument),*),
                    Self::Libtorch => libtorch::$name($($argument),*),
                }
            }
        )*}
    };
}

operations! {
    fn dense(x: Tensor<2>, weight: &Weight, bias: &Weight, relu: bool, pass: &mut Pass) -> Tensor<2>;
    fn conv(x: Tensor<4>, weight: &Weight, bias: Option<&Weight>, window: Window, after: After, pass: &mut Pass) -> Tensor<4>;
    fn embedding(ids: Tensor<2>, weight: &Weight, pass: &mut Pass) -> Tensor<2>;
    fn attention(inputs: [Tensor<2>; 3], heads: usize, length: usize, pass: &mut Pass) -> Tensor<2>;
    fn max_pool(x: Tensor<4>, pass: &mut Pass) -> Tensor<4>;
    fn relu<D>(x: Tensor<D>, pass: &mut Pass) -> Tensor<D>;
    fn gelu(x: Tensor<2>, pass: &mut Pass) -> Tensor<2>;
    fn dropout<D>(x: Tensor<D>, mask: Mask, pass: &mut Pass) -> Tensor<D>;
    fn batch_norm<D>(x: Tensor<D>, affine: [&Weight; 2], relu: bool, pass: &mut Pass) -> (Tensor<D>, [Buffer; 2]);
    fn running_norm<D>(x: Tensor<D>, affine: [&Weight; 2], running: [&Weight; 2], relu: bool, pass: &mut Pass) -> Tensor<D>;
    fn group_norm<D>(x: Tensor<D>, affine: [&Weight; 2], groups: usize, relu: bool, pass: &mut Pass) -> Tensor<D>;
    fn layer_norm(x: Tensor<2>, affine: [&Weight; 2], pass: &mut Pass) -> Tensor<2>;
    fn cross_entropy(logits: Tensor<2>, batch: &Batch) -> Tensor<1>;

    /// About how many input values to load at a time.
    fn load_size() -> usize;
    /// Cuts what was loaded into batches, which end at these rows.
    fn divide(loaded: Batch, ends: &[usize]) -> Vec<Batch>;
    /// Whether a loss can be read after each step, with no wait for a device.
    fn is_synchronous() -> bool;
    /// Clips `gradients` to the norm `limit`, or gives the factor that will.
    fn clip(gradients: Vec<&mut Buffer>, limit: f32) -> f32;
    /// One step of an optimiser for one tensor.
    fn step(rule: Rule, y: &mut Buffer, g: &Buffer, moments: &mut [&mut Buffer]) -> ();
}

/// What follows a convolution within the same operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum After {
    Nothing,
    Relu,
    ReluPool,
}
