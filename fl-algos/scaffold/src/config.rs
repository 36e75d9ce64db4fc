use fl_core::Optimizer;
use fl_core::prelude::*;

use crate::client::ScaffoldClient;
use crate::server::ScaffoldServer;

choice! {
    /// How a client renews its control variate.
    pub enum Variate {
        /// Option II: cᵢ⁺ = cᵢ − c + (x − y) / (Kη).
        Difference = "difference",
        /// Option I: cᵢ⁺ is the gradient at x over all the client's data.
        Gradient = "gradient",
    }
}

settings! {
    /// Corrects each local step by control variates (Karimireddy et al., 2020).
    pub struct Scaffold {
        /// η_g, the server's step.
        server_lr: f64 = 1.0, above(0);
        /// The paper's option II, from the local steps; or option I, from a further pass.
        variate: Variate = Variate::Difference;
    }
}

impl Algorithm for Scaffold {
    type Server = ScaffoldServer;

    fn server(&self, setup: &Setup) -> Result<ScaffoldServer> {
        if setup.local().optimizer != Optimizer::Sgd {
            return Err(Error::input(
                "scaffold needs local.optimizer = \"sgd\": its correction is a gradient, and \
                 Adam's steps are not",
            ));
        }
        Ok(ScaffoldServer {
            x: setup.initial().clone(),
            c: setup.initial().parameters().zeros_like(),
            server_lr: self.server_lr,
            clients: setup.clients(),
        })
    }

    fn client(&self, _: &Setup) -> Result<ScaffoldClient> {
        let (c_i, variate) = (None, self.variate);
        Ok(ScaffoldClient { c_i, variate })
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
            .with_contributions()
            .with_compression()
    }
}
