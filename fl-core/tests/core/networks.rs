//! A researcher's own networks, and the places where burn's own layers would give wrong results.

use std::sync::Arc;

use fl_core::burn::module::Module;
use fl_core::burn::tensor::Tensor;
use fl_core::burn::{self, nn as stock};
use fl_core::config::Config;
use fl_core::data::{InMemory, Input, Rows, Schema};
use fl_core::nn::{Axis, Dense, Dropout, Norm, NormKind, Pass};
use fl_core::{
    Device, Local, LocalConfig, Model, Network, NormStatistics, Params, Part, Result, Spec, Stream,
};

/// Each part is optional, so that one type serves every test.
#[derive(Module, Debug, Default)]
pub struct Net {
    pub norm: Option<Norm>,
    pub dropout: Option<Dropout>,
    /// Applied twice, so that it has two gradients to add up.
    pub twice: Option<Dense>,
    pub linear: Option<stock::Linear>,
    pub layer_norm: Option<stock::LayerNorm>,
    pub stock_dropout: Option<stock::Dropout>,
    pub stock_norm: Option<stock::BatchNorm>,
    pub heads: Vec<Dense>,
}

impl Network for Net {
    fn features(&self, mut x: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
        if let Some(norm) = &self.norm {
            x = norm.forward(x, pass);
        }
        if let Some(dropout) = &self.dropout {
            x = dropout.forward(x, pass);
        }
        if let Some(dense) = &self.twice {
            x = dense.forward(dense.forward(x, pass).tanh(), pass);
        }
        if let (Some(linear), Some(norm)) = (&self.linear, &self.layer_norm) {
            x = norm.forward(linear.forward(x)).tanh();
        }
        x
    }

    fn logits(&self, features: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
        self.heads[pass.task()].forward(features, pass)
    }
}

fn schema() -> Schema {
    Schema::new(Input::Features(vec![2]), 2)
}

/// A model of two inputs, and two tasks of two classes.
pub fn model_on(
    device: &Device,
    features: usize,
    net: fn(&burn::tensor::Device) -> Net,
) -> Result<Model> {
    device.enter();
    let spec = Spec::new(&schema(), &[2, 2], device);
    let heads = spec.heads(features);
    Model::new(&spec, move |device| Net {
        heads: heads.clone(),
        ..net(device)
    })
}

pub fn model(net: fn(&burn::tensor::Device) -> Net) -> Model {
    model_on(&Device::default(), 2, net).unwrap()
}

/// Row i is (i, 1 − i), of class i mod 2.
pub fn rows(count: u32) -> Rows {
    let inputs = (0..count)
        .flat_map(|i| [i as f32, 1.0 - i as f32])
        .collect();
    Rows::all(Arc::new(
        InMemory::new(schema(), inputs, (0..count).map(|i| i % 2).collect()).unwrap(),
    ))
}

/// `[local]` from keys separated by semicolons.
pub fn config(keys: &str) -> Result<LocalConfig> {
    let text = format!("[local]\n{}", keys.replace("; ", "\n"));
    let config: LocalConfig = Config::parse(&text, "test.toml".as_ref())?
        .section("local")
        .read()?;
    config.check().map(|()| config)
}

pub fn local(model: &Model, keys: &str, rows: &Rows) -> Local {
    let config = config(keys).unwrap();
    Local::new(model, &config, rows, 0, config.lr, Stream::new(1))
}

#[track_caller]
pub fn assert_near(params: &Params, name: &str, expected: &[f32]) {
    let found = params.get(name).unwrap();
    let near = found
        .iter()
        .zip(expected)
        .all(|(a, b)| (a - b).abs() < 1e-5);
    assert!(
        near && found.len() == expected.len(),
        "{name} is {found:?}, not {expected:?}"
    );
}

fn with_batch_norm(_: &burn::tensor::Device) -> Net {
    Net {
        norm: Some(Norm::new(2, NormKind::Batch)),
        ..Net::default()
    }
}

fn with_stock_layers(device: &burn::tensor::Device) -> Net {
    Net {
        linear: Some(stock::LinearConfig::new(2, 3).init(device)),
        layer_norm: Some(stock::LayerNormConfig::new(3).init(device)),
        ..Net::default()
    }
}

#[test]
fn running_statistics_take_each_batch_at_once_with_its_unbiased_variance() {
    for device in [Device::default(), Device::composed()] {
        let model = model_on(&device, 2, with_batch_norm).unwrap();
        let x = model.init(&Stream::new(0));
        let y = local(&model, "weight_decay = 0.5", &rows(3))
            .train(&x)
            .run()
            .unwrap()
            .model;
        // The first input is 0, 1, 2: its mean is 1, and its variance 1 rather than 2/3.
        assert_near(&y, "norm.running_mean", &[0.1, 0.0]);
        assert_near(&y, "norm.running_var", &[1.0, 1.0]);
    }
}

#[test]
fn a_batch_of_one_value_leaves_the_running_variance() {
    let model = model(with_batch_norm);
    let y = local(&model, "", &rows(1))
        .train(&model.init(&Stream::new(0)))
        .run()
        .unwrap()
        .model;
    assert_near(&y, "norm.running_mean", &[0.0, 0.1]);
    assert_near(&y, "norm.running_var", &[1.0, 1.0]);
}

#[test]
fn clients_that_start_from_one_model_share_no_statistics() {
    let model = model(with_batch_norm);
    let x = model.init(&Stream::new(0));
    let train = |count| {
        local(&model, "", &rows(count))
            .train(&x)
            .run()
            .unwrap()
            .model
    };
    let first = train(4);
    assert_ne!(train(9).statistics(), first.statistics());
    assert_eq!(train(4), first);
    assert_eq!(x, model.init(&Stream::new(0)));
}

#[test]
fn static_norm_keeps_nothing_in_training_and_takes_plain_means_over_batches() {
    let model = model(|_| Net {
        norm: Some(Norm::new(2, NormKind::Static)),
        ..Net::default()
    });
    let mut x = model.init(&Stream::new(0));
    let client = |count| local(&model, "batch_size = 3; shuffle = false", &rows(count));
    assert_eq!(
        client(5).train(&x).run().unwrap().model.statistics(),
        x.statistics()
    );
    let mut all = NormStatistics::default();
    for count in [5, 0, 1] {
        all.add(&client(count).norm_statistics(&x).unwrap())
            .unwrap();
    }
    all.apply(&mut x).unwrap();
    // The batches of the first input are [0, 1, 2], [3, 4] and [0].
    assert_near(&x, "norm.running_mean", &[1.5, -0.5]);
    assert_near(&x, "norm.running_var", &[0.75, 0.75]);
}

#[test]
fn an_image_of_no_channels_passes_a_layer() {
    #[derive(Module, Debug)]
    struct Hollow {
        heads: Vec<Dense>,
    }

    impl Network for Hollow {
        fn features(&self, x: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
            let empty = Tensor::<4>::zeros([3, 0, 4, 4], &x.device());
            assert_eq!(fl_core::nn::relu(empty, pass).dims(), [3, 0, 4, 4]);
            x
        }

        fn logits(&self, features: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
            self.heads[pass.task()].forward(features, pass)
        }
    }

    let plain = model(|_| Net::default());
    let spec = Spec::new(&schema(), &[2, 2], &Device::default());
    let heads = spec.heads(2);
    let hollow = Model::new(&spec, move |_| Hollow {
        heads: heads.clone(),
    });
    let (x, rows) = (plain.init(&Stream::new(0)), rows(3));
    assert_eq!(
        hollow.unwrap().score(&x, &rows, 0).unwrap(),
        plain.score(&x, &rows, 0).unwrap()
    );
}

#[test]
fn dropout_follows_the_stream_and_is_off_in_evaluation() {
    let dropping = model(|_| Net {
        dropout: Some(Dropout::new(0.5)),
        ..Net::default()
    });
    let (x, rows) = (dropping.init(&Stream::new(0)), rows(9));
    let mut client = local(&dropping, "shuffle = false", &rows);
    let first = client.train(&x).run().unwrap().model;
    assert_ne!(client.train(&x).run().unwrap().model, first);
    assert_eq!(
        local(&dropping, "shuffle = false", &rows)
            .train(&x)
            .run()
            .unwrap()
            .model,
        first
    );
    assert_eq!(
        dropping.score(&x, &rows, 0).unwrap(),
        model(|_| Net::default()).score(&x, &rows, 0).unwrap()
    );
}

#[test]
fn dropout_drops_its_share_and_keeps_the_mean() {
    let model = model(|_| Net {
        dropout: Some(Dropout::new(0.25)),
        ..Net::default()
    });
    let ones = Rows::new(rows(2).dataset().clone(), vec![1; 20_000]);
    let mut client = local(&model, "batch_size = 'full'", &ones);
    let training = client.train(&model.init(&Stream::new(0))).loss(|forward| {
        let values: Vec<f32> = forward.features.clone().try_into_vec_as().unwrap();
        let kept = values.iter().filter(|&&value| value == 4.0 / 3.0).count();
        assert!(
            (14_800..15_200).contains(&kept),
            "{kept} of 20000 were kept"
        );
        Ok(forward.loss.clone())
    });
    assert_eq!(training.run().unwrap().steps, 1);
}

#[test]
fn burn_s_dropout_and_batch_norm_are_refused_with_the_fix() {
    let refusal = |net| {
        model_on(&Device::default(), 2, net)
            .unwrap_err()
            .to_string()
    };
    let message = refusal(|_| Net {
        stock_dropout: Some(stock::DropoutConfig::new(0.1).init()),
        ..Net::default()
    });
    assert!(
        message.contains("`stock_dropout`") && message.contains("fl_core::nn::Dropout"),
        "{message}"
    );
    let message = refusal(|on| Net {
        stock_norm: Some(stock::BatchNormConfig::new(2).init(on)),
        ..Net::default()
    });
    assert!(
        message.contains("`stock_norm`") && message.contains("fl_core::nn::Norm"),
        "{message}"
    );
}

#[test]
fn burn_s_layers_start_from_the_seed_alone_and_train() {
    let model = model_on(&Device::default(), 3, with_stock_layers).unwrap();
    let x = model.init(&Stream::new(0));
    assert_ne!(
        model.init(&Stream::new(1)).get("linear.weight"),
        x.get("linear.weight")
    );
    assert_eq!(model.init(&Stream::new(0)), x);
    assert_near(&x, "layer_norm.weight", &[1.0; 3]);
    assert_eq!(x.select(|entry| entry.part() == Part::Norm).len(), 6);
    let y = local(&model, "epochs = 50", &rows(2))
        .train(&x)
        .run()
        .unwrap()
        .model;
    assert_ne!(y.get("linear.weight"), x.get("linear.weight"));
    assert!(model.score(&y, &rows(2), 0).unwrap().loss() < 0.1);
}

#[test]
fn burn_s_dense_weight_is_held_as_outputs_by_inputs() {
    let model = model_on(&Device::default(), 3, with_stock_layers).unwrap();
    let x = model.init(&Stream::new(0));
    assert_eq!(x.entries()[0].shape(), [3, 2]);
    // Row 0 is (0, 1), so only the second input's column has a gradient.
    let gradient = local(&model, "", &rows(1)).gradient(&x).unwrap();
    let moved: Vec<_> = gradient.values(0).iter().map(|&g| g != 0.0).collect();
    assert_eq!(moved, [false, true, false, true, false, true]);
}

#[test]
fn evaluation_and_the_statistics_pass_record_no_graph() {
    #[derive(Module, Debug)]
    struct Watched {
        inner: Net,
        heads: Vec<Dense>,
    }

    impl Network for Watched {
        fn features(&self, x: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
            self.inner.features(x, pass)
        }

        fn logits(&self, features: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
            let logits = self.heads[0].forward(features, pass);
            assert!(!logits.is_autodiff());
            logits
        }
    }

    for device in [Device::default(), Device::composed()] {
        device.enter();
        let net = Watched {
            inner: with_batch_norm(&device.burn()),
            heads: vec![Dense::new(2, 2)],
        };
        let model = Model::new(&Spec::new(&schema(), &[2], &device), move |_| net.clone()).unwrap();
        let x = model.init(&Stream::new(0));
        assert_eq!(model.score(&x, &rows(4), 0).unwrap().count, 4);
        assert_eq!(
            local(&model, "", &rows(4))
                .norm_statistics(&x)
                .unwrap()
                .batches(),
            1
        );
    }
}

#[test]
fn a_layer_that_is_used_twice_steps_by_the_sum_of_its_gradients() {
    let train = |device: Device| {
        let model = model_on(&device, 2, |_| Net {
            twice: Some(Dense::new(2, 2)),
            ..Net::default()
        })
        .unwrap();
        local(&model, "epochs = 3; weight_decay = 0.1", &rows(4))
            .train(&model.init(&Stream::new(0)))
            .run()
            .unwrap()
    };
    assert!((train(Device::default()).model - train(Device::composed()).model).norm() < 1e-5);
}

#[test]
fn a_network_without_heads_or_with_clashing_axes_is_refused() {
    let spec = Spec::new(&schema(), &[2], &Device::default());
    assert!(
        Model::new(&spec, |_| Net::default())
            .unwrap_err()
            .to_string()
            .contains("a field `heads`")
    );
    let clashing = || Dense::new(Axis::width("h", 2), Axis::width("h", 3));
    let error = Model::new(&spec, move |_| Net {
        heads: vec![clashing()],
        ..Net::default()
    })
    .unwrap_err();
    assert!(error.to_string().contains("width axis `h`"));
}

#[test]
fn scores_are_sums_and_can_be_taken_among_some_classes() {
    let model = model(|_| Net::default());
    let mut x = Params::zeros(model.layout());
    x.assign(&Params::from_named(&[(
        "heads.1.bias",
        &[2],
        &[0.0, 3_f32.ln()],
    )]));
    let score = model.score(&x, &rows(3), 1).unwrap();
    assert_eq!((score.correct, score.count), (1, 3));
    assert!((score.loss_sum - (4.0 * 4.0 * 4.0 / 3.0_f64).ln()).abs() < 1e-6);
    assert_eq!(model.score_among(&x, &rows(3), 1, &[0]).unwrap().correct, 2);
    assert_eq!(
        model.logits(&x, &[1.0, 2.0], 1, 1).unwrap(),
        [0.0, 3_f32.ln()]
    );
    assert!(model.score(&x, &rows(3), 2).is_err());
    assert!(
        model
            .score(&x.statistics(), &rows(3), 0)
            .unwrap_err()
            .to_string()
            .contains("heads.0.weight")
    );
}
