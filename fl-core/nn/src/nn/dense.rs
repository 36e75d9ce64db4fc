use burn::module::Module;
use burn::tensor::Tensor;

use super::{Axis, Init, Pass, Weight};
use crate::executor::Executor;

/// A fully connected layer, with a weight of `[outputs, inputs]` and a bias.
#[derive(Module, Debug)]
pub struct Dense {
    weight: Weight,
    bias: Weight,
}

impl Dense {
    /// Each side is an [`Axis`], or a number for one that is never cut.
    pub fn new(inputs: impl Into<Axis>, outputs: impl Into<Axis>) -> Self {
        let (inputs, outputs) = (inputs.into(), outputs.into());
        let init = Init::fan_in(inputs.size());
        Self {
            weight: Weight::of_layer([outputs.clone(), inputs], init),
            bias: Weight::of_layer([outputs], init),
        }
    }

    /// Maps `[rows, inputs]` to `[rows, outputs]`.
    pub fn forward(&self, x: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
        self.run(x, false, pass)
    }

    /// The layer and then ReLU, as one operation.
    pub fn forward_relu(&self, x: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
        self.run(x, true, pass)
    }

    fn run(&self, x: Tensor<2>, relu: bool, pass: &mut Pass) -> Tensor<2> {
        let ([rows, found], [outputs, inputs]) = (x.dims(), pass.shape(&self.weight));
        assert_eq!(
            found, inputs,
            "a dense layer of {inputs} inputs was given {found}"
        );
        pass.across_edges(&self.weight, x, |x, pass| {
            pass.account(rows * inputs * outputs, rows * outputs);
            Executor::of(pass.device()).dense(x, &self.weight, &self.bias, relu, pass)
        })
    }
}
