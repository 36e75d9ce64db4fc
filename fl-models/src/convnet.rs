use burn::module::Module;
use burn::tensor::Tensor;
use fl_core::nn::{Axis, Conv2d, Dense, Dropout, Norm, NormKind, Pass, global_mean, max_pool};
use fl_core::{Architecture, Model, Network, Result, Spec, settings};

use crate::{check_count, too_small};

settings! {
    /// HeteroFL's CNN: padded 3×3 convolutions, each with a norm and ReLU and with pooling between
    /// them; then the mean of each channel.
    pub struct Convnet {
        /// The channels of each convolution.
        channels: Vec<usize> = vec![64, 128, 256, 512], at_least(1);
        /// The norm after each convolution.
        norm: NormKind = NormKind::Batch;
        /// The share of the head's inputs that training drops.
        dropout: f64 = 0.0, at_least(0).below(1);
    }
}

impl Architecture for Convnet {
    fn build(&self, spec: &Spec) -> Result<Model> {
        check_count("channels", &self.channels, 1..=16)?;
        let image = spec.image()?;
        let least = 1 << (self.channels.len() - 1);
        if image[1].min(image[2]) < least {
            let needs = format!(
                "{least}×{least} for {} entries in model.channels",
                self.channels.len()
            );
            return Err(too_small("convnet", image, needs));
        }
        let (mut convs, mut norms, mut inputs) = (Vec::new(), Vec::new(), Axis::fixed(image[0]));
        for (index, &channels) in self.channels.iter().enumerate() {
            let outputs = Axis::width(format!("convs.{index}"), channels);
            convs.push(Conv2d::new(inputs, &outputs, 3).with_padding(1));
            norms.push(Norm::new(&outputs, self.norm));
            inputs = outputs;
        }
        let net = Net {
            convs,
            norms,
            heads: spec.heads(inputs),
            dropout: Dropout::new(self.dropout),
            image,
        };
        Model::new(spec, move |_| net.clone())
    }
}

#[derive(Module, Debug)]
struct Net {
    convs: Vec<Conv2d>,
    norms: Vec<Norm>,
    heads: Vec<Dense>,
    dropout: Dropout,
    #[module(skip)]
    image: [usize; 3],
}

impl Network for Net {
    fn features(&self, input: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
        let ([rows, _], [channels, height, width]) = (input.dims(), self.image);
        let mut x = input.reshape([rows, channels, height, width]);
        for (index, (conv, norm)) in self.convs.iter().zip(&self.norms).enumerate() {
            if index > 0 {
                x = max_pool(x, pass);
            }
            x = norm.forward_relu(conv.forward(x, pass), pass);
        }
        self.dropout.forward(global_mean(x), pass)
    }

    fn logits(&self, features: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
        self.heads[pass.task()].forward(features, pass)
    }
}
