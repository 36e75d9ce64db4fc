//! An experiment as its algorithm sees it.

use burn::tensor::Tensor;

use crate::nn::{Mode, Pass};
use crate::{LocalConfig, Model, Params, Result, Stream};

/// What an algorithm knows of its experiment before round 1.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    model: &'a Model,
    initial: &'a Params,
    local: &'a LocalConfig,
    clients: usize,
    rounds: usize,
}

impl<'a> Setup<'a> {
    /// `clients` clients will train `model` from `initial`, as `local` says.
    #[doc(hidden)]
    pub fn new(
        model: &'a Model,
        initial: &'a Params,
        local: &'a LocalConfig,
        clients: usize,
        rounds: usize,
    ) -> Self {
        Self {
            model,
            initial,
            local,
            clients,
            rounds,
        }
    }

    /// The network being trained.
    pub fn model(&self) -> &'a Model {
        self.model
    }

    /// The starting weights.
    pub fn initial(&self) -> &'a Params {
        self.initial
    }

    /// How clients train.
    pub fn local(&self) -> &'a LocalConfig {
        self.local
    }

    /// N, the number of all clients: the most that any task has.
    pub fn clients(&self) -> usize {
        self.clients
    }

    /// The configured `rounds`, which is the length of a [stage](crate::Algorithm::stages). A run of one
    /// stage can be extended, so its rounds must not depend on this.
    pub fn rounds(&self) -> usize {
        self.rounds
    }

    /// Whether the network has norm statistics that training leaves alone, so that only a
    /// [pass](crate::Local::norm_statistics) can give them values.
    pub fn has_static_norm(&self) -> Result<bool> {
        let ones = self.initial.statistics().full_like(1.0);
        if ones.is_empty() {
            return Ok(false);
        }
        // A network of zeros has batch means of zero, which would move any that are kept.
        let mut probe = self.initial.zeros_like();
        probe.assign(&ones);
        let mut pass = Pass::new(self.model, &probe, 0, Mode::Train, Stream::new(0))?;
        pass.train(|entry| entry.is_statistic());
        let shape = [1, self.model.schema().input_len()];
        let inputs = Tensor::zeros(shape, &self.model.device().burn());
        self.model.forward(inputs, &mut pass);
        Ok(pass.store().params.statistics() == ones)
    }
}
