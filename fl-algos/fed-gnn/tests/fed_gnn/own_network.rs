//! A graph network that a user wrote trains as written, or is refused.

use fl_core::burn::{self, module::Module, tensor::Tensor};
use fl_core::model::{OwnRow, Propagation};
use fl_core::nn::{Axis, Dense, Dropout, LayerNorm, Norm, NormKind, Pass};
use fl_core::{Architecture, Model, Network, Result, Spec, settings};
use fl_testing::Trial;

use crate::{FIXTURES, MODES, trial};

settings! {
    /// Two hidden layers with tanh and layer norm, and skip connections to the head.
    struct Own {
        /// The one way in which it differs from that.
        variant: String = String::new();
        /// The units of the hidden layers, of which only the first is read.
        hidden: Vec<usize> = vec![6];
        /// The rule's dropout.
        dropout: f64 = 0.0;
    }
}

#[derive(Module, Debug)]
struct Net {
    encoder: Option<Dense>,
    layers: Vec<Dense>,
    norms: Vec<LayerNorm>,
    batch_norm: Option<Norm>,
    skip: Dense,
    heads: Vec<Dense>,
    #[module(skip)]
    variant: String,
}

impl Architecture for Own {
    fn build(&self, spec: &Spec) -> Result<Model> {
        let (inputs, units) = (spec.nodes()?, Axis::width("hidden", self.hidden[0]));
        let is = |variant| self.variant == variant;
        let mut layers = vec![Dense::new(inputs, &units), Dense::new(&units, &units)];
        layers.extend(is("unused").then(|| Dense::new(&units, &units)));
        let net = Net {
            encoder: is("encoder").then(|| Dense::new(inputs, inputs)),
            layers,
            norms: vec![LayerNorm::new(&units), LayerNorm::new(&units)],
            batch_norm: is("batch-norm").then(|| Norm::new(&units, NormKind::Batch)),
            skip: Dense::new(inputs, &units),
            heads: spec.heads(&units),
            variant: self.variant.clone(),
        };
        let factor = |degree: usize| (degree as f32 + 1.0).sqrt().recip();
        let own = if is("beside") {
            OwnRow::Beside
        } else {
            OwnRow::Summed
        };
        let rule = Propagation::new(factor, factor, own, self.dropout);
        Ok(Model::new(spec, move |_| net.clone())?.with_propagation(rule))
    }
}

impl Network for Net {
    fn features(&self, input: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
        let activate = |x: Tensor<2>| match &*self.variant {
            "relu" => x.clamp_min(0.0),
            _ => x.tanh(),
        };
        let skip = self.skip.forward(input.clone(), pass);
        let input = match (&self.encoder, &*self.variant) {
            (Some(encoder), _) => encoder.forward(input, pass),
            (_, "input-dropout") => Dropout::new(0.3).forward(input, pass),
            _ => input,
        };
        let first = activate(self.layers[0].forward(input, pass));
        let is_left_out = pass.is_training() && pass.stream().uniform() < 0.5;
        let first = match (&self.batch_norm, &*self.variant) {
            (Some(norm), _) => norm.forward(first, pass),
            (_, "centred") => first.clone() - first.mean_dim(0),
            (_, "dropout") => Dropout::new(0.3).forward(first, pass),
            (_, "stochastic-depth") if is_left_out => return first,
            _ => first,
        };
        let second = self.layers[1].forward(first.clone(), pass);
        let second = activate(self.norms[1].forward(second, pass));
        self.norms[0].forward(first, pass) + second + skip
    }

    fn logits(&self, features: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
        self.heads[0].forward(features, pass)
    }
}

fn own(variant: &str) -> Trial {
    let trial = trial().register(|registry| registry.models.add::<Own>("own"));
    trial.set(&["model.name=own", &format!("model.variant={variant}")])
}

#[test]
fn tanh_with_skip_connections_equals_pytorch_on_one_client_and_on_four_and_is_not_relu() {
    for variant in ["tanh", "encoder"] {
        let init = format!("model.init={FIXTURES}/{variant}.safetensors");
        let answer = std::fs::read_to_string(format!("{FIXTURES}/{variant}.json")).unwrap();
        let four = own(variant).set(&[&init]);
        let one = four.set(&["partition.clients=1"]);
        for trial in [&one, &four, &one.set(&[MODES[2]])] {
            trial.run().assert_matches(&answer);
        }
        assert!(four.run().distance(&one.run()) < 1e-5, "{variant}");
        assert!(four.set(&[MODES[2]]).run().distance(&one.run()) > 1e-3);
    }
    assert!(own("tanh").run().distance(&own("relu").run()) > 1e-2);
}

#[test]
fn lazy_training_keeps_the_skip_connections_from_frozen_layers() {
    let lazy = own("tanh").set(&[MODES[1]]);
    let run = lazy.run();
    assert!(run.distance(&lazy.set(&["partition.clients=1"]).run()) < 1e-5);
    run.assert_same(&lazy.interrupted_after(&[8, 9, 16, 20]).run(), "resumed");

    // Its last stage scores what the whole network computes.
    let init = format!(
        "model.init={}",
        run.path().join("model.safetensors").display()
    );
    let whole = own("tanh").set(&[&init, "rounds=1", "algorithm.server_lr=1e-12"]);
    let (found, due) = (run.summary.test_loss, whole.run().summary.test_loss);
    assert!((found.unwrap() - due.unwrap()).abs() < 1e-5);
}

#[test]
fn a_networks_own_dropout_takes_the_place_of_the_rules_and_is_reproducible() {
    for variant in ["dropout", "input-dropout"] {
        let run = own(variant).run();
        assert!(run.distance(&own("tanh").run()) > 1e-3, "{variant}");
        assert_eq!(
            run.distance(&own(variant).set(&["model.dropout=0.5"]).run()),
            0.0
        );
        run.assert_same(&own(variant).workers(3).encoded().run(), variant);
        run.assert_same(&own(variant).interrupted_in("train").run(), variant);
    }
    assert!(
        own("tanh")
            .run()
            .distance(&own("tanh").set(&["model.dropout=0.5"]).run())
            > 1e-3
    );
}

#[test]
fn what_clients_could_not_compute_as_one_machine_does_is_refused() {
    own("batch-norm").assert_refused("mixes the rows of different nodes");
    own("centred").assert_refused("mixes the rows of different nodes");
    own("stochastic-depth").assert_refused("differ in which graph layers they call");
    own("unused").assert_refused("`layers.2.weight` is no such layer's");
    own("beside").assert_refused("as many zeros");
    own("tanh")
        .set(&["model.dropout=1"])
        .assert_refused("from 0 to below 1");
    for variant in ["encoder", "input-dropout"] {
        own(variant)
            .set(&[MODES[1]])
            .assert_refused("use `every-round`");
    }
}
