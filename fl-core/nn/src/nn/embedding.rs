use burn::module::Module;
use burn::tensor::{Int, Tensor};

use super::{Axis, Init, Pass, Weight};
use crate::executor::Executor;

/// A learned vector for each id, stored as `[ids, width]`. The ids are never cut.
#[derive(Module, Debug)]
pub struct Embedding {
    pub(super) weight: Weight,
}

impl Embedding {
    /// Vectors along `width` for the ids below `ids`.
    pub fn new(ids: usize, width: impl Into<Axis>) -> Self {
        Self {
            weight: Weight::of_layer([ids.into(), width.into()], Init::Normal(1.0)),
        }
    }

    /// The vectors of the positions of `rows` rows of `length` tokens, as `[rows × length, width]`.
    pub fn of_positions(&self, [rows, length]: [usize; 2], pass: &mut Pass) -> Tensor<2> {
        let first = pass.first_position() as i64;
        let positions =
            Tensor::<1, Int>::arange(first..first + length as i64, &pass.device().burn());
        self.forward(positions.float().unsqueeze::<2>().repeat_dim(0, rows), pass)
    }

    /// Maps `[rows, length]` ids, held as floats, to `[rows × length, width]`.
    pub fn forward(&self, ids: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
        let [_, width] = pass.shape(&self.weight);
        pass.account(0, ids.shape().num_elements() * width);
        Executor::of(pass.device()).embedding(ids, &self.weight, pass)
    }
}
