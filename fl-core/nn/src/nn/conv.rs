use burn::module::Module;
use burn::tensor::Tensor;

use super::{Axis, Init, Pass, Weight};
use crate::executor::{After, Executor, Window};

/// A convolution with a square kernel, stored as `[outputs, inputs, side, side]`.
#[derive(Module, Debug)]
pub struct Conv2d {
    weight: Weight,
    bias: Option<Weight>,
    side: usize,
    stride: usize,
    padding: usize,
}

impl Conv2d {
    /// A convolution with a bias, a stride of 1 and no padding. Channels are an [`Axis`] or a number.
    pub fn new(inputs: impl Into<Axis>, outputs: impl Into<Axis>, side: usize) -> Self {
        let (inputs, outputs) = (inputs.into(), outputs.into());
        let init = Init::fan_in(inputs.flattened(side).flattened(side).size());
        Self {
            weight: Weight::of_layer([outputs.clone(), inputs, side.into(), side.into()], init),
            bias: Some(Weight::of_layer([outputs], init)),
            side,
            stride: 1,
            padding: 0,
        }
    }

    /// Moves the kernel by `stride`, which is at least 1.
    #[must_use]
    pub fn with_stride(self, stride: usize) -> Self {
        Self {
            stride: stride.max(1),
            ..self
        }
    }

    /// Surrounds the input with this many zeros.
    #[must_use]
    pub fn with_padding(self, padding: usize) -> Self {
        Self { padding, ..self }
    }

    /// Leaves out the bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// The output's height or width for the input's, which is 0 if the kernel does not fit.
    pub fn output_size(&self, input: usize) -> usize {
        self.window().output_size(input)
    }

    /// Maps `[rows, inputs, height, width]` to `[rows, outputs, height, width]`.
    pub fn forward(&self, x: Tensor<4>, pass: &mut Pass) -> Tensor<4> {
        self.run(x, After::Nothing, pass)
    }

    /// The convolution and then ReLU, as one operation.
    pub fn forward_relu(&self, x: Tensor<4>, pass: &mut Pass) -> Tensor<4> {
        self.run(x, After::Relu, pass)
    }

    /// The convolution, ReLU and [`max_pool`](super::max_pool), as one operation.
    pub fn forward_relu_pool(&self, x: Tensor<4>, pass: &mut Pass) -> Tensor<4> {
        self.run(x, After::ReluPool, pass)
    }

    fn window(&self) -> Window {
        Window {
            side: self.side,
            stride: self.stride,
            padding: self.padding,
        }
    }

    fn run(&self, x: Tensor<4>, after: After, pass: &mut Pass) -> Tensor<4> {
        let ([rows, found, height, width], [outputs, inputs, ..]) =
            (x.dims(), pass.shape::<4>(&self.weight));
        assert_eq!(
            found, inputs,
            "a convolution of {inputs} channels was given {found}"
        );
        let values = rows * outputs * self.output_size(height) * self.output_size(width);
        assert!(
            values > 0,
            "a kernel of side {} does not fit {height}×{width}",
            self.side
        );
        pass.account(values * inputs * self.side * self.side, values);
        Executor::of(pass.device()).conv(
            x,
            &self.weight,
            self.bias.as_ref(),
            self.window(),
            after,
            pass,
        )
    }
}
