//! Losses and gradients against PyTorch's, which `fixtures/make.py` wrote.

use fl_core::data::{Input, PADDING, Schema};
use fl_core::{Device, Params, Slice, Stream};
use safetensors::SafeTensors;

use crate::{assert_close, build, images, local, rows};

fn check(name: &str, keys: &str, schema: &Schema, fixture: &[u8]) {
    let file = SafeTensors::deserialize(fixture).unwrap();
    let values = |name: &str| -> Vec<f32> {
        let bytes = file.tensor(name).unwrap().data();
        bytes
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(f32::from_le_bytes)
            .collect()
    };
    let read = |prefix: &str, like: &Params| {
        let each = like
            .entries()
            .iter()
            .map(|entry| values(&format!("{prefix}.{}", entry.name())));
        Params::from_values(like.layout().clone(), each.collect()).unwrap()
    };
    let labels = values("y")
        .iter()
        .map(|&y| if y < 0.0 { PADDING } else { y as u32 })
        .collect();
    let rows = rows(schema, values("x"), labels);
    for device in [Device::default(), Device::composed()] {
        let model = build(name, keys, schema, &device).unwrap();
        let full = read("weights", &model.init(&Stream::new(0)).parameters());
        let stored = file
            .names()
            .iter()
            .filter(|name| name.starts_with("weights."))
            .count();
        assert_eq!(full.entries().len(), stored);
        for (label, width, first) in [("full", 1.0, 0), ("half", 0.5, 1)] {
            let slice = Slice::new(model.layout(), width, |_, _, keep| {
                (first..first + keep).collect()
            })
            .unwrap();
            let mut gradient = Params::default();
            let trained = local(&model, "batch_size = 'full'", &rows)
                .train(&slice.take(&full))
                .scaler(width)
                .gradient(|g, _| gradient = g.clone())
                .run()
                .unwrap();
            let (case, loss) = (
                format!("{label} width on {device:?}"),
                values(&format!("{label}.loss"))[0],
            );
            assert!(
                (trained.loss - f64::from(loss)).abs() < 1e-4,
                "{case}: {} is not {loss}",
                trained.loss
            );
            assert!(gradient.norm() > 0.01);
            assert_close(&gradient, &read(label, &trained.model), 1e-4, &case);
        }
    }
}

#[test]
fn resnet18_matches_at_full_and_half_width() {
    let fixture = include_bytes!("fixtures/resnet18.safetensors");
    check(
        "resnet18",
        "channels = [4, 4, 6, 8]",
        &images([3, 12, 12], 5),
        fixture,
    );
}

#[test]
fn transformer_matches_at_full_and_half_width_and_skips_padding() {
    let keys = "width = 12; heads = 3; feed_forward = 20; layers = 2; dropout = 0";
    let fixture = include_bytes!("fixtures/transformer.safetensors");
    check(
        "transformer",
        keys,
        &Schema::new(Input::Tokens(6), 5),
        fixture,
    );
}

#[test]
fn convnet_with_group_norm_matches_at_full_and_half_width() {
    let fixture = include_bytes!("fixtures/convnet.safetensors");
    check(
        "convnet",
        "channels = [8, 12]; norm = 'group'",
        &images([3, 7, 9], 5),
        fixture,
    );
}

#[test]
fn alexnet_matches_with_its_channels_cut_through_the_flattening() {
    let fixture = include_bytes!("fixtures/alexnet.safetensors");
    check(
        "alexnet",
        "channels = [4, 6, 6]; hidden = [10, 8]",
        &images([3, 32, 32], 5),
        fixture,
    );
}

#[test]
fn pfl_cnn_matches_at_full_and_half_width() {
    let fixture = include_bytes!("fixtures/pfl_cnn.safetensors");
    check(
        "pfl-cnn",
        "conv_dropout = 0; dropout = 0",
        &images([3, 7, 8], 5),
        fixture,
    );
}

#[test]
fn lstm_matches_at_full_and_half_width() {
    let (keys, fixture) = (
        "embedding = 6; hidden = [10, 7]",
        include_bytes!("fixtures/lstm.safetensors"),
    );
    check("lstm", keys, &Schema::new(Input::Tokens(6), 5), fixture);
}
