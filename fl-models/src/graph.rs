//! Graph networks. Each is dense layers, and a rule for what a layer takes from a node's neighbours.

use burn::module::Module;
use burn::tensor::Tensor;
use fl_core::model::{OwnRow, Propagation};
use fl_core::nn::{Dense, Pass};
use fl_core::{Architecture, Model, Network, Result, Spec, settings};

use crate::{MAX_LAYERS, check_count};

settings! {
    /// The keys of a graph network.
    pub struct Layers {
        /// The units of each hidden layer.
        hidden: Vec<usize> = vec![64], at_least(1);
        /// The share of each hidden layer's outputs that training drops.
        dropout: f64 = 0.5, at_least(0).below(1);
    }
}

settings! {
    /// Graph convolutions (Kipf and Welling, 2017), with self-loops and symmetric normalisation.
    pub struct Gcn with (layers: Layers) {}
}

impl Architecture for Gcn {
    fn build(&self, spec: &Spec) -> Result<Model> {
        let factor = |degree: usize| (degree as f32 + 1.0).sqrt().recip();
        self.layers.build(spec, factor, factor, OwnRow::Summed)
    }
}

settings! {
    /// GraphSAGE (Hamilton et al., 2017): a node's own row beside the mean of its neighbours'.
    pub struct Sage with (layers: Layers) {}
}

impl Architecture for Sage {
    fn build(&self, spec: &Spec) -> Result<Model> {
        let mean = |degree: usize| (degree.max(1) as f32).recip();
        self.layers.build(spec, |_| 1.0, mean, OwnRow::Beside)
    }
}

impl Layers {
    fn build(
        &self,
        spec: &Spec,
        sender: fn(usize) -> f32,
        receiver: fn(usize) -> f32,
        own: OwnRow,
    ) -> Result<Model> {
        check_count("hidden", &self.hidden, 0..=MAX_LAYERS)?;
        let beside = own == OwnRow::Beside;
        let widened = |units: usize| units.saturating_mul(1 + usize::from(beside));
        let (mut units, mut layers) = (spec.nodes()?, Vec::new());
        for &next in &self.hidden {
            layers.push(Dense::new(widened(units), next));
            units = next;
        }
        let heads = spec.heads(widened(units));
        let network = Isolated {
            layers,
            heads,
            beside,
        };
        let model = Model::new(spec, move |_| network.clone())?;
        Ok(model.with_propagation(Propagation::new(sender, receiver, own, self.dropout)))
    }
}

/// What a graph network computes for nodes with no edges.
#[derive(Module, Debug)]
struct Isolated {
    layers: Vec<Dense>,
    heads: Vec<Dense>,
    beside: bool,
}

impl Network for Isolated {
    fn features(&self, input: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
        let gather = |own: Tensor<2>| match self.beside {
            true => Tensor::cat(vec![own.clone(), own.zeros_like()], 1),
            false => own,
        };
        (self.layers.iter()).fold(gather(input), |x, layer| {
            gather(layer.forward_relu(x, pass))
        })
    }

    fn logits(&self, features: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
        self.heads[pass.task()].forward(features, pass)
    }
}
