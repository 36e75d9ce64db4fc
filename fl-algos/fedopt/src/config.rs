use fl_core::prelude::*;
use fl_fedavg::FedAvgClient;
use serde::{Deserialize, Serialize};

use crate::server::{FedOptServer, SecondMoment};

settings! {
    /// FedAvgM's keys.
    pub struct Momentum {
        /// η_s, the server's step.
        server_lr: f64 = 1.0, above(0);
        /// β, the share of its last step that the server takes again.
        server_momentum: f64 = 0.9, at_least(0).below(1);
    }
}

settings! {
    /// The keys of all adaptive optimisers.
    pub struct Adaptive {
        /// η_s, the server's step.
        server_lr: f64 = 0.03, above(0);
        /// β₁, the decay of the first moment.
        beta1: f64 = 0.9, at_least(0).below(1);
        /// τ, added to the root of the second moment. The smaller it is, the more steps adapt.
        tau: f64 = 0.001, above(0);
    }
}

settings! {
    /// The keys of Adam and Yogi.
    pub struct Decaying with (adaptive: Adaptive) {
        /// β₂, the decay of the second moment.
        beta2: f64 = 0.99, at_least(0).below(1);
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub enum FedOpt {
    Momentum(Momentum),
    Adaptive(Adaptive, SecondMoment),
}

impl Algorithm for FedOpt {
    type Server = FedOptServer;

    fn server(&self, setup: &Setup) -> Result<FedOptServer> {
        let x = setup.initial().clone();
        let m = x.parameters().zeros_like();
        let v = match self {
            Self::Momentum(_) => Params::default(),
            Self::Adaptive(keys, _) => m.full_like(keys.tau * keys.tau),
        };
        let rule = self.clone();
        Ok(FedOptServer { x, m, v, rule })
    }

    fn client(&self, _: &Setup) -> Result<FedAvgClient> {
        Ok(FedAvgClient)
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
            .with_contributions()
            .with_compression()
    }
}
