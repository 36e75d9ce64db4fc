use burn::module::Module;
use burn::tensor::Tensor;
use fl_core::nn::{Axis, Conv2d, Dense, Dropout, Norm, NormKind, Pass, global_mean};
use fl_core::{Architecture, Model, Network, Result, Spec, settings};

use crate::check_count;

settings! {
    /// A pre-activation ResNet-18 for small images: a 3×3 stem, and two blocks in each of four stages.
    pub struct Resnet18 {
        /// The channels of each stage.
        channels: Vec<usize> = vec![64, 128, 256, 512], at_least(1);
        /// The norm before each convolution.
        norm: NormKind = NormKind::Batch;
        /// The share of the head's inputs that training drops.
        dropout: f64 = 0.0, at_least(0).below(1);
    }
}

impl Architecture for Resnet18 {
    fn build(&self, spec: &Spec) -> Result<Model> {
        check_count("channels", &self.channels, 4..=4)?;
        let image = spec.image()?;
        let stage = |index: usize| Axis::width(format!("stage.{index}"), self.channels[index]);
        let conv = |inputs: &Axis, outputs: &Axis, side: usize| {
            Conv2d::new(inputs, outputs, side)
                .with_padding(side / 2)
                .without_bias()
        };
        let mut inputs = stage(0);
        let (mut convs, mut norms) = (vec![conv(&image[0].into(), &inputs, 3)], Vec::new());
        for block in 0..BLOCKS {
            // A block's inner channels are in no residual sum, so they have an axis of their own.
            let inner = Axis::width(format!("block.{block}"), self.channels[block / 2]);
            let (outputs, stride) = (stage(block / 2), if halves(block) { 2 } else { 1 });
            norms.extend([Norm::new(&inputs, self.norm), Norm::new(&inner, self.norm)]);
            convs.extend([
                conv(&inputs, &inner, 3).with_stride(stride),
                conv(&inner, &outputs, 3),
            ]);
            convs.extend(halves(block).then(|| conv(&inputs, &outputs, 1).with_stride(stride)));
            inputs = outputs;
        }
        norms.push(Norm::new(&inputs, self.norm));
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

const BLOCKS: usize = 8;

/// The first block of every later stage halves the image, and so has a 1×1 shortcut.
fn halves(block: usize) -> bool {
    block > 0 && block.is_multiple_of(2)
}

#[derive(Module, Debug)]
struct Net {
    /// The stem, then each block's two convolutions and its shortcut.
    convs: Vec<Conv2d>,
    /// Two for each block, then the last.
    norms: Vec<Norm>,
    heads: Vec<Dense>,
    dropout: Dropout,
    #[module(skip)]
    image: [usize; 3],
}

impl Network for Net {
    fn features(&self, input: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
        let ([rows, _], [channels, height, width]) = (input.dims(), self.image);
        let mut x = self.convs[0].forward(input.reshape([rows, channels, height, width]), pass);
        let mut convs = &self.convs[1..];
        for (block, norms) in self.norms.chunks_exact(2).enumerate() {
            let activated = norms[0].forward_relu(x.clone(), pass);
            let shortcut = if halves(block) {
                convs[2].forward(activated.clone(), pass)
            } else {
                x
            };
            let inner = norms[1].forward_relu(convs[0].forward(activated, pass), pass);
            x = convs[1].forward(inner, pass) + shortcut;
            convs = &convs[2 + usize::from(halves(block))..];
        }
        let x = self.norms[2 * BLOCKS].forward_relu(x, pass);
        self.dropout.forward(global_mean(x), pass)
    }

    fn logits(&self, features: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
        self.heads[pass.task()].forward(features, pass)
    }
}
