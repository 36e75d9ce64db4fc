//! What an algorithm is: options, a server, and a client.

mod client;
mod cohort;
mod ids;
mod message;
mod server;
mod update;

pub use client::{Answer, Client, Context};
pub use cohort::{Cohort, Member};
pub use ids::{ClientId, Round};
pub use message::{Message, Payload, Visitor};
pub use server::{Evaluation, Server};
pub use update::{Compressor, Update};

use burn::tensor::Tensor;

use crate::nn::{Mode, Pass};
use crate::{LocalConfig, Model, Params, Result, Slice, Stream};

/// An algorithm's options, which make its [`Server`] and its [`Client`].
///
/// ```
/// use fl_core::prelude::*;
/// use serde::{Deserialize, Serialize};
///
/// settings! {
///     /// The plain mean of the clients' models.
///     pub struct Mean {}
/// }
///
/// impl Algorithm for Mean {
///     type Server = MeanServer;
///
///     fn server(&self, setup: &Setup) -> Result<MeanServer> {
///         Ok(MeanServer(setup.initial().clone()))
///     }
///
///     fn client(&self, _: &Setup) -> Result<MeanClient> {
///         Ok(MeanClient)
///     }
/// }
///
/// #[derive(Clone, Serialize, Deserialize)]
/// pub struct MeanServer(Params);
///
/// impl Server for MeanServer {
///     type Client = MeanClient;
///
///     fn round(&mut self, cohort: &mut Cohort<MeanClient>) -> Result<()> {
///         let mut mean = WeightedMean::new();
///         cohort.train(|_| self.0.clone(), |_, y| mean.add(&y, 1.0))?;
///         if let Some(mean) = mean.finish() {
///             self.0 = mean;
///         }
///         Ok(())
///     }
///
///     fn model(&self) -> &Params {
///         &self.0
///     }
/// }
///
/// #[derive(Clone, Serialize, Deserialize)]
/// pub struct MeanClient;
///
/// impl Client for MeanClient {
///     type Request = Params;
///     type Reply = Params;
///
///     fn train(&mut self, x: Params, context: &mut Context) -> Result<Params> {
///         Ok(context.local().train(&x).run()?.model)
///     }
/// }
///
/// Registry::default().algorithms.add::<Mean>("mean");
/// ```
pub trait Algorithm: Send + Sync {
    /// The server's state, which names the client's.
    type Server: Server;

    /// The server before round 1. This is the place to refuse a set-up that makes no sense.
    fn server(&self, setup: &Setup) -> Result<Self::Server>;

    /// Any client before its first round.
    fn client(&self, setup: &Setup) -> Result<<Self::Server as Server>::Client>;

    /// How many times over the configured `rounds` are run: once for each layer, say, where
    /// layers are trained one at a time. Each stage ends with an evaluation.
    fn stages(&self, _setup: &Setup) -> usize {
        1
    }

    /// The settings that the algorithm can be combined with. The engine refuses the others.
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    /// The network of this width within `global`, as it is scored. Its norm statistics are still
    /// those of the full one.
    fn narrow(&self, global: &Params, width: f64) -> Result<Params> {
        Ok(Slice::leading(global.layout(), width)?.take(global))
    }
}

/// What an algorithm knows of its experiment before round 1.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub(crate) model: &'a Model,
    pub(crate) initial: &'a Params,
    pub(crate) local: &'a LocalConfig,
    pub(crate) clients: usize,
    pub(crate) rounds: usize,
}

impl<'a> Setup<'a> {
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

    /// The configured `rounds`, which is the length of a [stage](Algorithm::stages). A run of one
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

/// What an algorithm declares about itself. The default declares nothing.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Capabilities {
    /// See [`with_groups`](Self::with_groups).
    pub groups: bool,
    /// See [`with_contributions`](Self::with_contributions).
    pub contributions: bool,
    /// See [`with_compression`](Self::with_compression).
    pub compression: bool,
    /// See [`keeping_replies`](Self::keeping_replies).
    pub keeps_replies: bool,
    /// See [`with_static_norm`](Self::with_static_norm).
    pub static_norm: bool,
    /// See [`for_graphs`](Self::for_graphs).
    pub graphs: bool,
}

impl Capabilities {
    /// `[groups]` works: the server's only state is the model, so that the mean of several
    /// servers' models can start a new one.
    #[must_use]
    pub fn with_groups(mut self) -> Self {
        self.groups = true;
        self
    }

    /// `[contribution]` works: a round is one exchange, and any subset of its replies makes a
    /// global model worth scoring.
    #[must_use]
    pub fn with_contributions(mut self) -> Self {
        self.contributions = true;
        self
    }

    /// `[compression]` works: replies hold an [`Update`], of the same tensors in every round.
    #[must_use]
    pub fn with_compression(mut self) -> Self {
        self.compression = true;
        self
    }

    /// `model.norm = "static"` works: the server gathers the statistics before each evaluation.
    #[must_use]
    pub fn with_static_norm(mut self) -> Self {
        self.static_norm = true;
        self
    }

    /// It trains graph models, and no others. It heeds the nodes' roles, as local training does not.
    #[must_use]
    pub fn for_graphs(mut self) -> Self {
        self.graphs = true;
        self
    }

    /// The server holds all of a round's replies at once, as a median must. The engine counts
    /// them when it checks that a run fits in memory.
    #[must_use]
    pub fn keeping_replies(mut self) -> Self {
        self.keeps_replies = true;
        self
    }
}
