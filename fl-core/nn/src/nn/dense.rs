use burn::module::Module;
use burn::tensor::Tensor;

use super::{Axis, Dropout, Embedding, Init, Pass, Weight};
use crate::executor::{Affine, Executor};

/// A fully connected layer, with a weight of `[outputs, inputs]` and a bias.
#[derive(Module, Debug)]
pub struct Dense {
    weight: Weight,
    bias: Option<Weight>,
}

impl Dense {
    /// Each side is an [`Axis`], or a number for one that is never cut.
    pub fn new(inputs: impl Into<Axis>, outputs: impl Into<Axis>) -> Self {
        let (inputs, outputs) = (inputs.into(), outputs.into());
        let init = Init::fan_in(inputs.size());
        Self {
            weight: Weight::of_dense([outputs.clone(), inputs]),
            bias: Some(Weight::of_layer([outputs], init)),
        }
    }

    /// A layer with no bias whose weight is that of `embedding`, so that it gives a logit for each id.
    pub fn tied(embedding: &Embedding) -> Self {
        Self {
            weight: embedding.weight.clone(),
            bias: None,
        }
    }

    /// Leaves out the bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// Stores the weight as `[inputs, outputs]`, as GPT-2 does. It is not for a [tied](Self::tied) layer.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self {
            weight: self.weight.transposed(),
            ..self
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
        let mut map = Affine::new(&self.weight, self.bias.as_ref());
        map.is_transposed = self.weight.is_transposed() == Some(true);
        let Some(adapter) = pass
            .adapter(&self.weight)
            .filter(|_| self.weight.is_transposed().is_some())
        else {
            return pass.across_edges(&self.weight, x, |x, pass| apply(map, x, relu, pass));
        };
        let (y, scale) = (
            apply(map, x.clone(), false, pass),
            std::mem::replace(&mut pass.scale, adapter.scale),
        );
        let x = Dropout::new(adapter.dropout).forward(x, pass);
        let low = apply(Affine::new(&adapter.a, None), x, false, pass);
        pass.scale = scale;
        let y = y + apply(Affine::new(&adapter.b, None), low, false, pass);
        if relu {
            Executor::of(pass.device()).relu(y, pass)
        } else {
            y
        }
    }
}

pub(super) fn apply(map: Affine, x: Tensor<2>, relu: bool, pass: &mut Pass) -> Tensor<2> {
    let ([rows, found], [outputs, inputs]) = (x.dims(), map.sizes(pass));
    assert_eq!(
        found, inputs,
        "a dense layer of {inputs} inputs was given {found}"
    );
    pass.account(rows * inputs * outputs, rows * outputs);
    Executor::of(pass.device()).dense(x, map, relu, pass)
}
