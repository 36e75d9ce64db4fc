//! The compressors' claims.

use std::sync::Arc;

use fl_core::config::Config;
use fl_core::{Compressor, Params, Registry, Stream};
use fl_testing::{Trial, conformance};

const TOP_K: [&str; 2] = ["compression.name=top-k", "compression.fraction=0.1"];
const QUANTIZE: [&str; 2] = ["compression.name=quantize", "compression.bits=3"];

fn register(registry: &mut Registry) {
    fl_fedavg::register(registry);
    fl_scaffold::register(registry);
    fl_compression::register(registry);
}

fl_core::settings! {
    /// The keys that all compressors share.
    struct NoKeys {}
}

fn compressor(keys: String) -> Arc<dyn Compressor> {
    let config = Config::parse(&format!("compression = {{ {keys} }}"), "test".as_ref()).unwrap();
    let mut registry = Registry::default();
    register(&mut registry);
    registry.compressors.select::<NoKeys>(&config).unwrap().0
}

fn top_k(fraction: f64) -> Arc<dyn Compressor> {
    compressor(format!("name = 'top-k', fraction = {fraction:?}"))
}

fn quantize(bits: usize) -> Arc<dyn Compressor> {
    compressor(format!("name = 'quantize', bits = {bits}"))
}

fn five(values: [f32; 5]) -> Params {
    Params::from_named(&[("a", &[3], &values[..3]), ("b", &[2], &values[3..])])
}

/// What arrives of `delta`, and in how many bytes.
fn send(
    with: &dyn Compressor,
    delta: &Params,
    residual: &mut Option<Params>,
    seed: u64,
) -> (Params, usize) {
    let bytes = with
        .pack(delta.clone(), residual, &mut Stream::new(seed))
        .unwrap();
    (with.unpack(delta.layout(), &bytes).unwrap(), bytes.len())
}

#[test]
fn fedavg_conforms_under_each_and_so_resumes_with_its_residuals() {
    conformance(register, "fedavg", &TOP_K);
    conformance(register, "fedavg", &QUANTIZE);
}

#[test]
fn top_k_sends_the_largest_of_all_tensors_and_carries_the_rest_over() {
    let (delta, mut residual) = (five([1.0, -4.0, 3.0, -3.0, 0.5]), None);
    let first = send(&*top_k(0.3), &delta, &mut residual, 0);
    assert_eq!(first, (five([0.0, -4.0, 3.0, 0.0, 0.0]), 16));
    assert_eq!(residual, Some(five([1.0, 0.0, 0.0, -3.0, 0.5])));
    let second = send(&*top_k(0.3), &delta, &mut residual, 0);
    assert_eq!(second, (five([0.0, -4.0, 0.0, -6.0, 0.0]), 16));
    assert_eq!(residual, Some(five([2.0, 0.0, 3.0, 0.0, 1.0])));
}

#[test]
fn top_k_gives_what_pytorch_does() {
    let run = Trial::new(register).tiny().set(&TOP_K).run();
    run.assert_matches(include_str!("top-k.json"));
}

#[test]
fn quantizing_keeps_values_that_lie_on_a_level() {
    let delta = five([3.0, -1.0, 0.0, 0.0, 0.0]);
    assert_eq!(
        send(&*quantize(3), &delta, &mut None, 0),
        (delta, 4 + 2 + 4 + 1)
    );
}

#[test]
fn quantizing_rounds_to_a_neighbouring_level_without_bias() {
    let delta = five([0.3, -1.0, 0.05, 20.0, -7.0]);
    for bits in 1..=16 {
        let step = five([2.0, 2.0, 2.0, 40.0, 40.0]) / f64::from(((1 << bits) - 2).max(1));
        let mut sum = delta.zeros_like();
        for seed in 0..400 {
            let error = (send(&*quantize(bits), &delta, &mut None, seed).0 - &delta) / &step;
            assert_eq!(
                error.map(|it| f32::from(it.abs() > 1.01)).sum(),
                0.0,
                "{bits} bits"
            );
            sum += error;
        }
        // The deviation of each mean is at most 0.5 / √400 steps.
        assert!((sum / 400.0).norm() < 0.12, "{bits} bits");
    }
}

#[test]
fn bytes_that_were_damaged_on_the_way_are_refused() {
    let delta = five([1.0, 2.0, 3.0, 4.0, 5.0]);
    let pack = |with: &dyn Compressor| {
        with.pack(delta.clone(), &mut None, &mut Stream::new(0))
            .unwrap()
    };
    for with in [&*top_k(0.4), &*quantize(4)] {
        let error = with.unpack(delta.layout(), &pack(with)[1..]).unwrap_err();
        assert!(error.to_string().contains("bytes, not"), "{error}");
    }
    for index in [3, 5] {
        let mut bytes = pack(&*top_k(0.4));
        bytes[8] = index;
        let error = top_k(0.4).unpack(delta.layout(), &bytes).unwrap_err();
        assert!(error.to_string().contains("indices must rise"), "{error}");
    }
}

#[test]
fn sending_everything_is_fedavg_and_sending_less_is_not() {
    let (trial, fedavg) = (Trial::new(register), Trial::new(register).run());
    let distance = |keys: &[&str]| trial.set(keys).run().distance(&fedavg);
    assert_eq!(distance(&[TOP_K[0], "compression.fraction=1"]), 0.0);
    assert!(distance(&[QUANTIZE[0], "compression.bits=16"]) < 1e-4);
    assert!(distance(&TOP_K) > 1e-3 && distance(&QUANTIZE) > 1e-3);
}

#[test]
fn recorded_bytes_are_the_real_size_and_only_the_update_shrinks() {
    // The trial's tensors have 2,048, 32, 320 and 10 entries.
    for (keys, bytes) in [(TOP_K, 241 * 8), (QUANTIZE, 4 * 4 + 768 + 12 + 120 + 4)] {
        let run = Trial::new(register)
            .set(&["algorithm.name=scaffold"])
            .set(&keys)
            .run();
        for client in &run.clients {
            assert_eq!(client.bytes_up_by_kind["model"], bytes);
            assert_eq!(client.bytes_up_by_kind["control_variate"], 4 * 2410);
            assert_eq!(client.bytes_down, 2 * 4 * 2410);
        }
    }
}

#[test]
#[cfg_attr(
    not(fl_libtorch),
    ignore = "a build on flex keeps all values in ordinary memory"
)]
fn on_a_device_an_update_comes_out_as_its_bytes_would() {
    for keys in [
        &["compression.name=top-k", "compression.fraction=0.7"][..],
        &["compression.name=top-k", "compression.fraction=0.01"],
        &["compression.name=quantize", "compression.bits=1"],
        &["compression.name=quantize", "compression.bits=5"],
    ] {
        // Many pixels of the digits are always zero, so many entries are tied.
        let trial = Trial::new(fl_fedavg::register).register(fl_compression::register);
        let trial = trial.set(keys).on(fl_core::Device::composed());
        let (simulated, packed) = (trial.run(), trial.encoded().run());
        simulated.assert_same(&packed, &format!("{keys:?}"));
        assert!(simulated.rounds[1].copies_from_device < Some(8), "{keys:?}");
    }
}
