//! What holds for layers of every origin: their work is counted, the scaler is folded into just
//! those that obey it, and a NaN comes through.

use std::sync::Arc;

use fl_core::burn::module::Module;
use fl_core::burn::tensor::Tensor;
use fl_core::burn::{self, nn as stock};
use fl_core::data::{InMemory, Input, Rows, Schema};
use fl_core::nn::{self, Axis, Conv2d, Dense, Init, LayerNorm, Norm, NormKind, Pass, Weight};
use fl_core::{Device, Model, Network, Spec, Stream};

use crate::networks::local;

type Forward = fn(&Parts, Tensor<2>, &mut Pass) -> Tensor<2>;

/// Layers for `forward` to choose from. It maps 36 inputs to 4 features.
#[derive(Module, Debug)]
struct Parts {
    lstm: stock::Lstm,
    gru: stock::Gru,
    table: stock::Embedding,
    linear: stock::Linear,
    stock_conv: stock::conv::Conv2d,
    own: Weight,
    dense: Dense,
    conv: Conv2d,
    norm: Norm,
    layer_norm: LayerNorm,
    /// Not a head, but used for the logits.
    neck: Dense,
    heads: Vec<Dense>,
    #[module(skip)]
    hidden: Forward,
}

impl Network for Parts {
    fn features(&self, x: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
        (self.hidden)(self, x, pass)
    }

    fn logits(&self, features: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
        self.heads[0].forward(self.neck.forward(features, pass), pass)
    }
}

/// The multiply-adds of the logits.
const HEAD: u64 = 4 * 4 + 4 * 2;

fn schema() -> Schema {
    Schema::new(Input::Features(vec![36]), 2)
}

fn model(hidden: Forward) -> Model {
    let device = Device::default();
    device.enter();
    let build = move |on: &burn::tensor::Device| Parts {
        lstm: stock::LstmConfig::new(3, 4, true).init(on),
        gru: stock::GruConfig::new(3, 4, true).init(on),
        table: stock::EmbeddingConfig::new(1000, 4).init(on),
        linear: stock::LinearConfig::new(4, 4).init(on),
        stock_conv: stock::conv::Conv2dConfig::new([1, 4], [3, 3]).init(on),
        own: Weight::new([Axis::fixed(4), Axis::fixed(4)], Init::Normal(1.0)),
        dense: Dense::new(36, 4),
        conv: Conv2d::new(1, 4, 1),
        norm: Norm::new(4, NormKind::Batch),
        layer_norm: LayerNorm::new(4),
        neck: Dense::new(4, 4),
        heads: vec![Dense::new(4, 2)],
        hidden,
    };
    Model::new(&Spec::new(&schema(), &[2], &device), build).unwrap()
}

fn rows(count: u32) -> Rows {
    let mut stream = Stream::new(0);
    let inputs = (0..36 * count).map(|_| stream.uniform() as f32).collect();
    let data = InMemory::new(schema(), inputs, (0..count).map(|row| row % 2).collect());
    Rows::all(Arc::new(data.unwrap()))
}

fn steps(x: Tensor<2>) -> Tensor<3> {
    let [rows, _] = x.dims();
    x.reshape([rows, 12, 3])
}

fn image(x: Tensor<2>) -> Tensor<4> {
    let [rows, _] = x.dims();
    x.reshape([rows, 1, 6, 6])
}

#[test]
fn burn_s_layers_count_their_work_each_time_that_they_are_used() {
    let gate = 3 * 4 + 4 * 4;
    let cases: [(Forward, u64); 4] = [
        (
            |it, x, _| it.lstm.forward(steps(x), None).1.hidden,
            12 * 4 * gate,
        ),
        (
            |it, x, _| it.gru.forward(steps(x), None).mean_dim(1).flatten(1, 2),
            12 * 3 * gate,
        ),
        (
            |it, x, _| it.linear.forward(it.linear.forward(x.narrow(1, 0, 4))),
            2 * 4 * 4,
        ),
        // Looking a vector up multiplies nothing.
        (
            |it, x, _| it.table.forward(x.int()).mean_dim(1).flatten(1, 2),
            0,
        ),
    ];
    for (hidden, work) in cases {
        let model = model(hidden);
        assert_eq!(model.work(model.layout()), work + HEAD);
        let mut client = local(&model, "batch_size = 3", &rows(7));
        client.train(&model.init(&Stream::new(0))).run().unwrap();
        assert_eq!(client.meter().work, 3 * 7 * (work + HEAD));
    }
}

#[test]
fn weights_whose_work_cannot_be_seen_are_named_unless_the_network_counts_it() {
    let silent = model(|it, x, _| nn::global_mean(it.stock_conv.forward(image(x))));
    assert_eq!(
        silent.uncounted(),
        ["linear.weight", "stock_conv.weight", "own"]
    );
    let counting = model(|it, x, pass| {
        pass.count(x.dims()[0] * 15 * 36, 0);
        nn::global_mean(it.stock_conv.forward(image(x)))
    });
    assert!(counting.uncounted().is_empty());
    assert_eq!(counting.work(counting.layout()), 16 * 36 + HEAD);
}

#[test]
fn folded_weights_compute_what_the_scaler_does() {
    let model = model(|it, x, pass| {
        let pooled = nn::global_mean(it.conv.forward_relu(image(x.clone()), pass));
        let x = it.linear.forward(it.dense.forward(x, pass).tanh() + pooled);
        x.matmul(pass.tensor(&it.own))
    });
    let (x, rows) = (model.init(&Stream::new(0)), rows(5));
    let mut client = local(&model, "batch_size = 'full'", &rows);
    let trained = client.train(&x).scaler(0.25).run().unwrap().loss;
    let folded = model.fold_scaler(&x, 0.25).unwrap();
    let loss = |params| model.score(params, &rows, 0).unwrap().loss();
    assert!((loss(&folded) - trained).abs() < 1e-5);
    assert!((loss(&x) - trained).abs() > 1e-3);
    let names = x.entries().iter().map(|entry| entry.name());
    let changed = Vec::from_iter(names.filter(|name| folded.get(name) != x.get(name)));
    assert_eq!(
        changed,
        ["dense.weight", "dense.bias", "conv.weight", "conv.bias"]
    );
}

#[test]
fn a_nan_in_any_input_reaches_the_logits() {
    let cases: [Forward; 8] = [
        |it, x, pass| nn::global_mean(it.conv.forward_relu_pool(image(x), pass)),
        |it, x, pass| nn::global_mean(nn::max_pool(it.conv.forward(image(x), pass), pass)),
        |it, x, pass| nn::global_mean(it.conv.forward_relu(image(x), pass)),
        |it, x, pass| it.dense.forward_relu(x, pass),
        |it, x, pass| it.norm.forward_relu(it.dense.forward(x, pass), pass),
        |it, x, pass| it.layer_norm.forward(it.dense.forward(x, pass), pass),
        |it, x, pass| it.dense.forward(nn::gelu(x, pass), pass),
        |it, x, pass| {
            let query = x.reshape([9, 4]);
            let ones = query.ones_like();
            let mixed = nn::causal_attention([query, ones.clone(), ones], 2, 9, pass);
            it.dense.forward(mixed.reshape([1, 36]), pass)
        },
    ];
    for (case, hidden) in cases.into_iter().enumerate() {
        let model = model(hidden);
        let x = model.init(&Stream::new(0));
        for place in 0..36 {
            let mut inputs = [0.0; 36];
            inputs[place] = f32::NAN;
            let logits = model.logits(&x, &inputs, 1, 0).unwrap();
            assert!(
                logits.iter().all(|it| it.is_nan()),
                "case {case}, input {place}"
            );
        }
    }
}
