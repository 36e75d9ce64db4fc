use burn::module::Module;
use burn::tensor::Tensor;

use super::{Axis, Init, Pass, Weight};
use crate::executor::Executor;

/// A learned vector for each id, stored as `[ids, width]`. The ids are never cut.
#[derive(Module, Debug)]
pub struct Embedding {
    weight: Weight,
}

impl Embedding {
    /// Vectors along `width` for the ids below `ids`.
    pub fn new(ids: usize, width: impl Into<Axis>) -> Self {
        Self {
            weight: Weight::of_layer([ids.into(), width.into()], Init::Normal(1.0)),
        }
    }

    /// Maps `[rows, length]` ids, held as floats, to `[rows × length, width]`.
    pub fn forward(&self, ids: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
        let [_, width] = pass.shape(&self.weight);
        pass.account(0, ids.shape().num_elements() * width);
        Executor::of(pass.device()).embedding(ids, &self.weight, pass)
    }
}
