//! The CPU's kernels against libtorch's operations, on seeded shapes that reach each of their paths.

use std::sync::Arc;

use fl_core::burn::{self, module::Module, tensor::Tensor};
use fl_core::data::{InMemory, Input, Rows, Schema};
use fl_core::nn::{Conv2d, Dense, Dropout, Pass, global_mean};
use fl_core::{Device, Model, Network, Spec, Stream};

use crate::networks::local;

#[derive(Module, Debug)]
struct Probe {
    convs: Vec<Conv2d>,
    layers: Vec<Dense>,
    heads: Vec<Dense>,
    dropout: Dropout,
    pools: bool,
    #[module(skip)]
    image: [usize; 3],
}

impl Network for Probe {
    fn features(&self, input: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
        let [first, second] = &self.convs[..] else {
            return self
                .layers
                .iter()
                .fold(input, |x, layer| layer.forward_relu(x, pass));
        };
        let ([rows, _], [channels, height, width]) = (input.dims(), self.image);
        let x = first.forward(input.reshape([rows, channels, height, width]), pass);
        let x = if self.pools {
            second.forward_relu_pool(x, pass)
        } else {
            second.forward(x, pass)
        };
        global_mean(self.dropout.forward(x, pass).square())
    }

    fn logits(&self, features: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
        self.heads[0].forward(features, pass)
    }
}

impl Probe {
    fn new(image: [usize; 3], features: usize) -> Self {
        let (heads, dropout) = (vec![Dense::new(features, 3)], Dropout::new(0.0));
        Self {
            convs: Vec::new(),
            layers: Vec::new(),
            heads,
            dropout,
            pools: false,
            image,
        }
    }

    /// Takes one step on `count` rows, of which only the first `lit` values are not zero.
    fn check(&self, count: usize, lit: usize, stream: &mut Stream) {
        let schema = Schema::new(Input::Features(self.image.into()), 3);
        let len = schema.input_len();
        let inputs = (0..count * len).map(|at| {
            if at % len < lit {
                stream.uniform() as f32 - 0.5
            } else {
                0.0
            }
        });
        let data = InMemory::new(
            schema.clone(),
            inputs.collect(),
            (0..count as u32).map(|row| row % 3).collect(),
        );
        let rows = Rows::all(Arc::new(data.unwrap()));
        let [update, expected] = [Device::default(), Device::composed()].map(|device| {
            device.enter();
            let probe = self.clone();
            let model =
                Model::new(&Spec::new(&schema, &[3], &device), move |_| probe.clone()).unwrap();
            let x = model.init(stream);
            local(&model, "batch_size = 'full'; lr = 1000", &rows)
                .train(&x)
                .run()
                .unwrap()
                .model
                - x
        });
        for entry in expected.entries() {
            let own = expected.select(|other| other == entry);
            let (error, size) = ((&own - &update).norm(), own.norm());
            assert!(
                error <= 1e-4 * size,
                "{entry:?} is off by {error} in {size}, for {count} rows of {self:?}"
            );
        }
    }
}

#[test]
fn dense_layers_agree_for_few_and_many_rows_and_for_inputs_that_are_mostly_zero() {
    let mut stream = Stream::new(0);
    for case in 0..40 {
        let [inputs, first, second] =
            [(); 3].map(|()| (1 + stream.below(40)) * [1, 8, 8][stream.below(3)]);
        let layers = vec![Dense::new(inputs, first), Dense::new(first, second)];
        let lit = if case % 2 == 0 {
            inputs
        } else {
            inputs.div_ceil(4)
        };
        Probe {
            layers,
            ..Probe::new([inputs, 1, 1], second)
        }
        .check(1 + stream.below(40), lit, &mut stream);
    }
}

#[test]
fn convolutions_agree_for_any_window_and_for_dense_and_sparse_gradients() {
    let mut stream = Stream::new(0);
    for case in 0..40 {
        let [inputs, outputs] = [(); 2].map(|()| 1 + stream.below(20));
        let conv = Conv2d::new(inputs, outputs, 1 + stream.below(5));
        let conv = conv
            .with_stride(1 + stream.below(2))
            .with_padding(stream.below(3));
        let probe = Probe {
            convs: vec![Conv2d::new(2, inputs, 1), conv],
            dropout: Dropout::new(if case % 3 == 1 { 0.9 } else { 0.0 }),
            pools: case % 3 == 2,
            ..Probe::new([2, 7 + stream.below(8), 7 + stream.below(8)], outputs)
        };
        probe.check(1 + stream.below(5), usize::MAX, &mut stream);
    }
}

#[test]
fn wide_convolutions_agree_where_winograd_s_method_takes_over() {
    for (side, padding) in [(3, 0), (3, 1), (5, 0), (5, 2)] {
        let convs = vec![
            Conv2d::new(2, 40, 1),
            Conv2d::new(40, 48, side).with_padding(padding),
        ];
        Probe {
            convs,
            ..Probe::new([2, 19, 21], 48)
        }
        .check(5, usize::MAX, &mut Stream::new(0));
    }
}
