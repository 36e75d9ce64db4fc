//! FedDyn: Acar et al., *Federated Learning Based on Dynamic Regularization*, 2021.
//!
//! Client i minimises Lᵢ(y) − ⟨∇ᵢ, y⟩ + (α/2)‖y − x‖², and then sets ∇ᵢ −= α(y − x). The server sets
//! h −= α Σ_S (y − x) / N, and then x = mean_S y − h / α.
//!
//! Its one option is `alpha` (0.01).

use fl_core::prelude::*;
use serde::{Deserialize, Serialize};

/// Registers `feddyn`.
pub fn register(registry: &mut Registry) {
    registry.algorithms.add::<FedDyn>("feddyn");
}

settings! {
    /// Regularises each client so that its optimum is the global one (Acar et al., 2021).
    struct FedDyn {
        /// α, the strength of the regulariser.
        alpha: f64 = 0.01, above(0);
    }
}

impl Algorithm for FedDyn {
    type Server = DynServer;

    fn server(&self, setup: &Setup) -> Result<DynServer> {
        Ok(DynServer {
            alpha: self.alpha,
            clients: setup.clients(),
            x: setup.initial().clone(),
            h: setup.initial().parameters().zeros_like(),
        })
    }

    fn client(&self, _: &Setup) -> Result<DynClient> {
        let (alpha, g_i) = (self.alpha, None);
        Ok(DynClient { alpha, g_i })
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
            .with_contributions()
            .with_compression()
    }
}

// Both states have the fields of the first release's tutorial, whose stored runs resume here.
#[derive(Clone, Serialize, Deserialize)]
struct DynServer {
    alpha: f64,
    clients: usize,
    x: Params,
    h: Params,
}

impl Server for DynServer {
    type Client = DynClient;

    fn round(&mut self, cohort: &mut Cohort<DynClient>) -> Result<()> {
        if let Some(delta) = cohort.mean_update(|_| self.x.clone(), |_| 1.0)? {
            self.x.fits(&delta)?;
            // Those that did not reply have left the cohort.
            let share = cohort.members().len() as f64 / self.clients as f64;
            self.h.add_scaled(-self.alpha * share, &delta);
            // The heads of other tasks stay as they are.
            let h = self.h.select(|entry| entry.serves(cohort.round().task()));
            self.x += delta - h / self.alpha;
        }
        cohort.record("h_norm", self.h.norm());
        Ok(())
    }

    fn model(&self) -> &Params {
        &self.x
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct DynClient {
    alpha: f64,
    /// ∇ᵢ, which is zero until the client is first chosen.
    g_i: Option<Params>,
}

impl Client for DynClient {
    type Request = Params;
    type Reply = Update;

    fn train(&mut self, x: Params, context: &mut Context) -> Result<Update> {
        let g_i = self.g_i.get_or_insert_with(|| x.parameters().zeros_like());
        let regulariser = |g: &mut Params, y: &Params| {
            *g -= &*g_i;
            g.add_scaled(self.alpha, &(y - &x));
        };
        let y = context.local().train(&x).gradient(regulariser).run()?.model;
        let delta = y - &x;
        g_i.add_scaled(-self.alpha, &delta);
        Ok(Update::new(delta))
    }
}
