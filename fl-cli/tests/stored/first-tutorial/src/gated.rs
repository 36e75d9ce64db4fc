//! A network with one gated layer.

use fl_core::burn::tensor::{Tensor, activation::sigmoid};
use fl_core::burn::{self, module::Module};
use fl_core::nn::{Axis, Dense, Pass};
use fl_core::{Architecture, Model, Network, Registry, Result, Spec, settings};

#[derive(Module, Debug)]
struct Net {
    value: Dense,
    gate: Dense,
    heads: Vec<Dense>,
}

impl Network for Net {
    fn features(&self, input: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
        self.value.forward(input.clone(), pass) * sigmoid(self.gate.forward(input, pass))
    }

    fn logits(&self, features: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
        self.heads[pass.task()].forward(features, pass)
    }
}

settings! {
    /// One gated linear layer.
    struct Gated {
        /// Its units.
        units: usize = 64, at_least(1);
    }
}

impl Architecture for Gated {
    fn build(&self, spec: &Spec) -> Result<Model> {
        let (inputs, units) = (spec.features()?, Axis::width("units", self.units));
        let net = Net {
            value: Dense::new(inputs, &units),
            gate: Dense::new(inputs, &units),
            heads: spec.heads(&units),
        };
        Model::new(spec, move |_| net.clone())
    }
}

pub fn register(registry: &mut Registry) {
    registry.models.add::<Gated>("gated");
}

#[test]
fn it_learns_the_digits_at_mixed_widths() {
    let trial = fl_testing::Trial::new(|registry| *registry = fl_cli::registry());
    let keys = ["model.name=gated", "algorithm.name=heterofl", "rounds=30"];
    let run = trial.register(register).set(&keys).run();
    assert!(run.summary.test_accuracy > Some(0.7));
}
