//! The parts of a round, each on one thread and on synthetic data of MNIST's or CIFAR-10's shape.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use fl_core::config::Config;
use fl_core::data::{Data, InMemory, Input, Pool, Rows, Schema};
use fl_core::{
    Device, Local, LocalConfig, Model, Params, Registry, Result, Slice, Spec, Stream, WeightedMean,
};

fl_core::settings! {
    /// No keys beside an implementation's own.
    struct Shared {}
}

/// A section from keys separated by semicolons.
fn config(section: &str, keys: &str) -> Result<Config> {
    Config::parse(
        &format!("[{section}]\n{}", keys.replace("; ", "\n")),
        "bench.toml".as_ref(),
    )
}

fn registry() -> Registry {
    let mut registry = Registry::default();
    fl_data::register(&mut registry);
    fl_models::register(&mut registry);
    registry
}

fn mnist() -> Schema {
    Schema::new(Input::Features(vec![1, 28, 28]), 10)
}

/// Inputs with no zeros, so that nothing is gained by skipping them.
fn rows(schema: &Schema, count: usize) -> Result<Rows> {
    let mut stream = Stream::new(0);
    let input = |_| match schema.input {
        Input::Tokens(_) => stream.below(schema.classes) as f32,
        _ => stream.uniform() as f32 - 0.5,
    };
    let inputs = (0..count * schema.input_len()).map(input).collect();
    let labels = (0..count * schema.label_len()).map(|_| stream.below(schema.classes) as u32);
    Ok(Rows::all(Arc::new(InMemory::new(
        schema.clone(),
        inputs,
        labels.collect(),
    )?)))
}

fn model(name: &str, schema: &Schema) -> Result<(Model, Params)> {
    let (architecture, Shared {}, _) = registry()
        .models
        .select(&config("model", &format!("name = {name:?}"))?)?;
    let model = architecture.build(&Spec::new(schema, &[schema.classes], &Device::default()))?;
    let x = model.init(&Stream::new(0));
    Ok((model, x))
}

fn local(model: &Model, rows: &Rows, batch: usize) -> Result<impl Fn() -> Local> {
    let config: LocalConfig = config("local", &format!("batch_size = {batch}"))?
        .section("local")
        .read()?;
    Ok(move || Local::new(model, &config, rows, 0, 0.01, Stream::new(0)))
}

/// The time of one SGD step, as a client's epoch divided by its steps.
fn step(criterion: &mut Criterion) -> Result<()> {
    let (mnist, cifar) = (mnist(), Schema::new(Input::Features(vec![3, 32, 32]), 10));
    let text = Schema::new(Input::Tokens(20), 1000);
    let mut group = criterion.benchmark_group("step");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    for (name, variant, schema, batch, steps) in [
        ("linear", "plain", &mnist, 10, 6),
        ("mlp", "plain", &mnist, 10, 60),
        ("mlp", "shifted", &mnist, 10, 60),
        ("lenet", "plain", &mnist, 64, 10),
        ("cnn", "plain", &mnist, 10, 10),
        ("convnet", "plain", &mnist, 10, 2),
        ("convnet", "half-width", &mnist, 10, 2),
        ("resnet18", "plain", &cifar, 10, 1),
        ("alexnet", "plain", &cifar, 64, 2),
        ("transformer", "plain", &text, 24, 1),
    ] {
        let ((model, mut x), rows) = (model(name, schema)?, rows(schema, batch * steps)?);
        if variant == "half-width" {
            x = Slice::leading(model.layout(), 0.5)?.take(&x);
        }
        let (client, shift) = (
            local(&model, &rows, batch)?,
            (variant == "shifted").then(|| &x * 1e-6),
        );
        let epoch = || match &shift {
            Some(shift) => client().train(&x).shift(shift).run(),
            None => client().train(&x).run(),
        };
        group.bench_function(BenchmarkId::new(name, variant), |bencher| {
            bencher.iter_custom(|wanted| {
                let (epochs, start) = (wanted.div_ceil(steps as u64), Instant::now());
                for _ in 0..epochs {
                    black_box(epoch().expect("training does not diverge"));
                }
                start
                    .elapsed()
                    .mul_f64(wanted as f64 / (epochs * steps as u64) as f64)
            });
        });
    }
    group.finish();
    Ok(())
}

fn fold(criterion: &mut Criterion) -> Result<()> {
    let (_, x) = model("mlp", &mnist())?;
    let replies: Vec<_> = (1..=10).map(|client| &x * f64::from(client)).collect();
    criterion.bench_function("fold/10 replies of mlp", |bencher| {
        bencher.iter(|| {
            let mut mean = WeightedMean::new();
            replies
                .iter()
                .try_for_each(|reply| mean.add(reply, 600.0))
                .expect("the replies are alike");
            mean.finish()
        });
    });
    Ok(())
}

fn slicing(criterion: &mut Criterion) -> Result<()> {
    let ((_, x), mut stream) = (model("convnet", &mnist())?, Stream::new(0));
    let random = Slice::new(x.layout(), 0.5, |_, units, keep| stream.sample(units, keep))?;
    let mut group = criterion.benchmark_group("slicing");
    for (units, slice) in [
        ("leading", Slice::leading(x.layout(), 0.5)?),
        ("random", random),
    ] {
        let (narrow, mut sums) = (slice.take(&x), x.zeros_like());
        group.bench_function(BenchmarkId::new("take", units), |bencher| {
            bencher.iter(|| slice.take(&x))
        });
        group.bench_function(BenchmarkId::new("add", units), |bencher| {
            bencher.iter(|| slice.add_into(&mut sums, &narrow))
        });
    }
    group.finish();
    Ok(())
}

fn importance(criterion: &mut Criterion) -> Result<()> {
    let ((model, x), rows) = (model("mlp", &mnist())?, rows(&mnist(), 640)?);
    let client = local(&model, &rows, 64)?;
    let sum = client().gradient_sum(&x)?;
    let mut group = criterion.benchmark_group("importance");
    group.bench_function("pass over 640 rows", |bencher| {
        bencher.iter(|| client().gradient_sum(&x))
    });
    group.bench_function("mask", |bencher| {
        bencher.iter(|| fl_pi_fed::importance(&sum))
    });
    group.finish();
    Ok(())
}

fn encoding(criterion: &mut Criterion) -> Result<()> {
    let (_, x) = model("mlp", &mnist())?;
    let message = postcard::to_stdvec(&x).map_err(fl_core::Error::failed)?;
    let mut group = criterion.benchmark_group("encoding");
    group.throughput(Throughput::Bytes(x.bytes()));
    group.bench_function("encode", |bencher| bencher.iter(|| postcard::to_stdvec(&x)));
    group.bench_function("decode", |bencher| {
        bencher.iter(|| postcard::from_bytes::<Params>(&message))
    });
    group.bench_function("safetensors", |bencher| bencher.iter(|| x.to_safetensors()));
    group.finish();
    Ok(())
}

/// 60,000 rows among 100 clients.
fn partitioning(criterion: &mut Criterion) -> Result<()> {
    let rows = rows(&Schema::new(Input::Features(vec![1]), 10), 60_000)?;
    let data = Data::new(rows.dataset().clone());
    let mut group = criterion.benchmark_group("partitioning");
    for name in ["iid", "dirichlet", "shards", "labels", "quantity"] {
        let (partitioner, Shared {}, _) = registry()
            .partitions
            .select(&config("partition", &format!("name = {name:?}"))?)?;
        let split = || {
            partitioner.split(
                Pool::new(&data, rows.indices(), Some(100)),
                &mut Stream::new(0),
            )
        };
        split()?;
        group.bench_function(name, |bencher| bencher.iter(split));
    }
    group.finish();
    Ok(())
}

fn main() -> Result<()> {
    Device::default().enter();
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();
    for bench in [step, fold, slicing, importance, encoding, partitioning] {
        bench(&mut criterion)?;
    }
    criterion.final_summary();
    Ok(())
}
