//! The `template` model: one hidden layer with GELU.

use fl_core::burn::{self, module::Module, tensor::Tensor};
use fl_core::nn::{Axis, Dense, Pass, gelu};
use fl_core::{Architecture, Model, Network, Registry, Result, Spec, settings};

/// Registers `template`.
pub fn register(registry: &mut Registry) {
    registry.models.add::<TemplateOptions>("template");
}

// These comments are what `fl list template` shows.
settings! {
    /// One hidden layer with GELU.
    struct TemplateOptions {
        /// Its units.
        units: usize = 64, at_least(1);
    }
}

impl Architecture for TemplateOptions {
    fn build(&self, spec: &Spec) -> Result<Model> {
        // A named axis is one that HeteroFL and its relatives can narrow.
        let units = Axis::width("units", self.units);
        let net = TemplateNet {
            hidden: Dense::new(spec.features()?, &units),
            heads: spec.heads(&units),
        };
        Model::new(spec, move |_| net.clone())
    }
}

/// Tensors are named after these fields.
#[derive(Module, Debug)]
struct TemplateNet {
    hidden: Dense,
    heads: Vec<Dense>,
}

impl Network for TemplateNet {
    fn features(&self, input: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
        gelu(self.hidden.forward(input, pass), pass)
    }

    fn logits(&self, features: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
        self.heads[pass.task()].forward(features, pass)
    }
}
