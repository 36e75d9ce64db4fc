//! The CPU's own kernels against libtorch's operations, which are what a GPU runs.

use fl_core::data::{Input, Rows, Schema};
use fl_core::{Device, Params, Score, Slice, Stream};

use crate::{assert_close, build, images, local, rows};

fn cases() -> Vec<(&'static str, &'static str, Schema)> {
    vec![
        ("linear", "dropout = 0.2", images([1, 3, 7], 3)),
        (
            "mlp",
            "hidden = [104, 17]; dropout = 0.3",
            images([1, 12, 14], 7),
        ),
        ("lenet", "", images([1, 17, 20], 10)),
        ("cnn", "", images([3, 21, 18], 4)),
        ("pfl-cnn", "", images([3, 13, 10], 4)),
        (
            "convnet",
            "channels = [5, 19, 9]; dropout = 0.1",
            images([2, 9, 11], 4),
        ),
        (
            "convnet",
            "channels = [24, 40]; norm = 'group'",
            images([1, 5, 4], 4),
        ),
        (
            "convnet",
            "channels = [3, 8]; norm = 'none'",
            images([1, 8, 8], 4),
        ),
        // Enough channels for Winograd's method, in whole and in partial tiles.
        (
            "convnet",
            "channels = [32, 40]; norm = 'group'",
            images([1, 18, 22], 4),
        ),
        (
            "resnet18",
            "channels = [4, 6, 9, 17]",
            images([3, 17, 18], 3),
        ),
        (
            "alexnet",
            "channels = [7, 9, 20]; hidden = [33]; dropout = 0.2",
            images([3, 24, 27], 3),
        ),
        (
            "transformer",
            "width = 20; heads = 2; feed_forward = 37; layers = 1",
            Schema::new(Input::Tokens(11), 23),
        ),
        (
            "lstm",
            "hidden = [19, 8]; dropout = 0.1",
            Schema::new(Input::Tokens(7), 23),
        ),
    ]
}

pub fn random_rows(schema: &Schema, count: usize) -> Rows {
    let mut stream = Stream::new(2);
    let input = |_| match schema.input {
        Input::Tokens(_) => stream.below(schema.classes) as f32,
        _ => stream.uniform() as f32 - 0.3,
    };
    let inputs = (0..count * schema.input_len()).map(input).collect();
    rows(
        schema,
        inputs,
        (0..count * schema.label_len())
            .map(|_| stream.below(schema.classes) as u32)
            .collect(),
    )
}

/// The update that two steps make, one of 13 rows and one of 6, and the score after them.
fn train(
    (name, keys, schema): &(&str, &str, Schema),
    device: &Device,
    width: f64,
    how: &str,
) -> (Params, Score) {
    let (model, rows) = (
        build(name, keys, schema, device).unwrap(),
        random_rows(schema, 19),
    );
    // Under some seeds a value lies within rounding of a ReLU's kink, or of its neighbour in a pool,
    // and the two executors then take different gradients there.
    let mut x = model.init(&Stream::new(0));
    if let Ok(slice) = Slice::leading(model.layout(), width) {
        x = slice.take(&x);
    }
    let mut local = local(&model, &format!("batch_size = 13; lr = 0.05; {how}"), &rows);
    let y = local
        .train(&x)
        .scaler(width)
        .shift(&(&x * 0.01))
        .run()
        .unwrap()
        .model;
    (&y - &x, model.score(&y, &rows, 0).unwrap())
}

#[test]
#[cfg_attr(not(fl_libtorch), ignore = "a build on flex has only fl's kernels")]
fn every_model_trains_and_scores_alike_on_both() {
    for case in cases() {
        for (width, how) in [
            (1.0, ""),
            (0.6, "momentum = 0.9; clip_norm = 0.3; weight_decay = 0.01"),
        ] {
            let (update, score) = train(&case, &Device::default(), width, how);
            let (expected, expected_score) = train(&case, &Device::composed(), width, how);
            assert_close(
                &update,
                &expected,
                1e-5,
                &format!("{case:?} at width {width}"),
            );
            assert!(
                (score.loss() - expected_score.loss()).abs() < 1e-4,
                "{case:?}"
            );
        }
    }
}

#[test]
fn every_model_gives_the_same_bytes_on_threads_that_run_at_once() {
    let all = || {
        let bytes = |case| train(case, &Device::default(), 1.0, "").0.to_safetensors();
        cases().iter().map(bytes).collect::<Vec<_>>()
    };
    let alone = all();
    std::thread::scope(|scope| {
        for thread in [(); 3].map(|()| scope.spawn(all)) {
            assert!(thread.join().unwrap() == alone);
        }
    });
}
