use fl_core::data::{Input, Schema};
use fl_core::{Device, ErrorKind, Model, Slice, Stream};

use crate::{build, images};

fn on_mnist(name: &str) -> Model {
    build(name, "", &images([1, 28, 28], 10), &Device::default()).unwrap()
}

fn refusal(name: &str, keys: &str, schema: &Schema) -> String {
    let error = build(name, keys, schema, &Device::default()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Input);
    error.to_string()
}

#[test]
fn parameter_counts_are_the_published_ones() {
    for (name, count) in [
        ("linear", 7850),
        ("mlp", 199_210),
        ("lenet", 44_426),
        ("cnn", 1_663_370),
    ] {
        assert_eq!(on_mnist(name).layout().parameter_count(), count, "{name}");
    }
    let resnet = build("resnet18", "", &images([3, 32, 32], 10), &Device::default()).unwrap();
    assert_eq!(resnet.layout().parameter_count(), 11_172_170);
    let pfl = build("pfl-cnn", "", &images([3, 32, 32], 10), &Device::default()).unwrap();
    assert_eq!(pfl.layout().parameter_count(), 1_626_442);
}

#[test]
fn convnet_has_heterofl_s_counts_at_five_widths() {
    let model = on_mnist("convnet");
    let count = |width| {
        Slice::leading(model.layout(), width)
            .unwrap()
            .layout()
            .parameter_count()
    };
    assert_eq!(
        [1.0, 0.5, 0.25, 0.125, 0.0625].map(count),
        [1_556_874, 391_370, 98_922, 25_274, 6_594]
    );
}

#[test]
fn work_counts_the_multiply_adds_of_each_width() {
    let mlp = on_mnist("mlp");
    assert_eq!(mlp.work(mlp.layout()), 784 * 200 + 200 * 200 + 200 * 10);
    let half = Slice::leading(mlp.layout(), 0.5).unwrap();
    assert_eq!(mlp.work(half.layout()), 784 * 100 + 100 * 100 + 100 * 10);
    let lenet = on_mnist("lenet");
    assert_eq!(
        lenet.work(lenet.layout()),
        24 * 24 * 150 + 8 * 8 * 2400 + 256 * 120 + 120 * 84 + 840
    );
}

#[test]
fn weights_start_as_pytorch_s_do() {
    let x = on_mnist("convnet").init(&Stream::new(0));
    let (kernel, bound) = (x.get("convs.1.weight").unwrap(), 1.0 / 24.0);
    let variance = kernel.iter().map(|w| w * w).sum::<f32>() / kernel.len() as f32;
    assert!(kernel.iter().all(|w| w.abs() <= bound));
    assert!((variance / (bound * bound / 3.0) - 1.0).abs() < 0.02);
    for (name, value) in [
        ("weight", 1.0),
        ("bias", 0.0),
        ("running_mean", 0.0),
        ("running_var", 1.0),
    ] {
        assert_eq!(*x.get(&format!("norms.0.{name}")).unwrap(), [value; 64]);
    }
}

#[test]
fn the_smallest_image_that_a_refusal_names_is_taken() {
    for (name, least) in [
        ("lenet", 16),
        ("cnn", 4),
        ("pfl-cnn", 6),
        ("alexnet", 12),
        ("convnet", 8),
    ] {
        let message = refusal(name, "", &images([1, least - 1, least - 1], 10));
        assert!(
            message.contains(&format!("need {least}×{least}")),
            "{message}"
        );
        for side in least..=40 {
            build(name, "", &images([1, side, side], 10), &Device::default()).unwrap();
        }
    }
}

#[test]
fn data_of_the_wrong_kind_is_refused_with_what_the_model_takes() {
    let (table, text) = (
        Schema::new(Input::Features(vec![5]), 2),
        Schema::new(Input::Tokens(5), 9),
    );
    assert!(refusal("cnn", "", &table).contains("takes images"));
    assert!(refusal("transformer", "", &table).contains("takes text"));
    assert!(refusal("mlp", "", &text).contains("rows are text"));
    assert!(refusal("transformer", "heads = 7", &text).contains("must divide"));
}

#[test]
fn absurd_sizes_have_a_layout_or_an_error_but_never_an_allocation() {
    let (image, most) = (images([1, 28, 28], 10), i64::MAX);
    let huge = build(
        "mlp",
        "hidden = [1000000, 1000000]",
        &image,
        &Device::default(),
    )
    .unwrap();
    assert!(huge.layout().bytes() > 4_000_000_000_000);
    let long = Schema::new(Input::Tokens(200_000), 9);
    let long = build("transformer", "width = 8", &long, &Device::default()).unwrap();
    assert!(long.activation_bytes() > 1_000_000_000_000);
    assert!(refusal("mlp", &format!("hidden = [{most}, {most}]"), &image).contains("too large"));
    assert!(refusal("convnet", &format!("channels = [{most}, 3]"), &image).contains("too large"));
    assert!(refusal("resnet18", "channels = [8]", &image).contains("must list 4"));
}
