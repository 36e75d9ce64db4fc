use burn::module::Module;
use burn::tensor::Tensor;
use fl_core::nn::{Axis, Conv2d, Dense, Dropout, Pass};
use fl_core::{Architecture, Model, Network, Result, Spec, settings};

use crate::too_small;

settings! {
    /// The CNN of pfl-research's CIFAR-10 benchmark (Granqvist et al., 2024): unpadded 3×3
    /// convolutions to 32 and 64 channels, each with ReLU; pooling; dense 128.
    pub struct PflCnn {
        /// The share of the pooled values that training drops.
        conv_dropout: f64 = 0.25, at_least(0).below(1);
        /// The share of the dense layer's outputs that training drops.
        dropout: f64 = 0.5, at_least(0).below(1);
    }
}

impl Architecture for PflCnn {
    fn build(&self, spec: &Spec) -> Result<Model> {
        let image = spec.image()?;
        // Each convolution takes two pixels off a side, and pooling halves the rest.
        let pooled = [image[1], image[2]].map(|side| side.saturating_sub(4) / 2);
        if pooled.contains(&0) {
            return Err(too_small("pfl-cnn", image, "6×6"));
        }
        let (first, second) = (Axis::width("convs.0", 32), Axis::width("convs.1", 64));
        let units = Axis::width("layers.0", 128);
        let net = Net {
            convs: vec![
                Conv2d::new(Axis::fixed(image[0]), &first, 3),
                Conv2d::new(&first, &second, 3),
            ],
            layers: vec![Dense::new(second.flattened(pooled[0] * pooled[1]), &units)],
            heads: spec.heads(units),
            conv_dropout: Dropout::new(self.conv_dropout),
            dropout: Dropout::new(self.dropout),
            image,
        };
        Model::new(spec, move |_| net.clone())
    }
}

#[derive(Module, Debug)]
struct Net {
    convs: Vec<Conv2d>,
    layers: Vec<Dense>,
    heads: Vec<Dense>,
    conv_dropout: Dropout,
    dropout: Dropout,
    #[module(skip)]
    image: [usize; 3],
}

impl Network for Net {
    fn features(&self, input: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
        let ([rows, _], [channels, height, width]) = (input.dims(), self.image);
        let x = self.convs[0].forward_relu(input.reshape([rows, channels, height, width]), pass);
        let x: Tensor<2> = self.convs[1].forward_relu_pool(x, pass).flatten(1, 3);
        let x = self.conv_dropout.forward(x, pass);
        self.dropout
            .forward(self.layers[0].forward_relu(x, pass), pass)
    }

    fn logits(&self, features: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
        self.heads[pass.task()].forward(features, pass)
    }
}
