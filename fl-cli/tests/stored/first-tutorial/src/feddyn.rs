//! FedDyn (Acar et al., 2021).

use fl_core::prelude::*;
use serde::{Deserialize, Serialize};

settings! {
    /// Regularises each client so that its optimum is the global one (Acar et al., 2021).
    struct FedDyn {
        /// α, the strength of the regulariser.
        alpha: f64 = 0.01, above(0);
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
        let mut mean = WeightedMean::new();
        cohort.train(
            |_| self.x.clone(),
            |_, update| mean.add(update.delta(), 1.0),
        )?;
        let share = mean.weight() / self.clients as f64;
        if let Some(delta) = mean.finish() {
            self.h.add_scaled(-self.alpha * share, &delta);
            self.x += delta - &self.h / self.alpha;
        }
        cohort.record("h_norm", self.h.norm());
        Ok(())
    }

    fn model(&self) -> &Params {
        &self.x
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
}

pub fn register(registry: &mut Registry) {
    registry.algorithms.add::<FedDyn>("feddyn");
}

#[test]
fn it_conforms() {
    fl_testing::conformance(register, "feddyn", &[]);
}
