//! Tests of the models.

mod clipping;
mod devices;
mod published;
mod pytorch;
mod shapes;

// What `cargo xtask new-model` copies is compiled and tested here.
#[path = "../../../xtask/template/model/network.rs"]
mod new_model_network;
#[path = "../../../xtask/template/model/test.rs"]
mod new_model_test;

use std::sync::Arc;

use fl_core::config::Config;
use fl_core::data::{InMemory, Input, Rows, Schema};
use fl_core::{
    Architecture, Device, Local, LocalConfig, Model, Params, Registry, Result, Spec, Stream,
};

fl_core::settings! {
    /// No keys beside the model's own.
    struct Shared {}
}

fn config(section: &str, keys: &str) -> Config {
    let text = format!("[{section}]\n{}", keys.replace("; ", "\n"));
    Config::parse(&text, "test.toml".as_ref()).unwrap()
}

/// The model `name`, with `keys` separated by semicolons.
fn architecture(name: &str, keys: &str) -> Result<Arc<dyn Architecture>> {
    let mut registry = Registry::default();
    new_model_network::register(&mut registry);
    fl_models::register(&mut registry);
    fl_pretrained::register(&mut registry);
    let (architecture, Shared {}, _) = registry
        .models
        .select(&config("model", &format!("name = {name:?}; {keys}")))?;
    Ok(architecture)
}

fn build(name: &str, keys: &str, schema: &Schema, device: &Device) -> Result<Model> {
    device.enter();
    architecture(name, keys)?.build(&Spec::new(schema, &[schema.classes], device))
}

fn local(model: &Model, keys: &str, rows: &Rows) -> Local {
    let config: LocalConfig = config("local", keys).section("local").read().unwrap();
    Local::new(model, &config, rows, 0, config.lr, Stream::new(1))
}

fn images(shape: [usize; 3], classes: usize) -> Schema {
    Schema::new(Input::Features(shape.into()), classes)
}

fn rows(schema: &Schema, inputs: Vec<f32>, labels: Vec<u32>) -> Rows {
    Rows::all(Arc::new(
        InMemory::new(schema.clone(), inputs, labels).unwrap(),
    ))
}

#[track_caller]
fn assert_close(found: &Params, expected: &Params, tolerance: f32, case: &str) {
    expected.fits(found).unwrap();
    for (index, entry) in expected.entries().iter().enumerate() {
        for (at, (a, b)) in found
            .get(entry.name())
            .unwrap()
            .iter()
            .zip(&*expected.values(index))
            .enumerate()
        {
            assert!(
                (a - b).abs() <= tolerance,
                "{case}: {entry:?}[{at}] is {a}, not {b}"
            );
        }
    }
}
