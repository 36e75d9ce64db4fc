//! FedSAM: Qu et al., *Generalized Federated Learning via Sharpness Aware Minimization*, 2022.
//!
//! FedAvg, in which a client minimises the max over ‖ε‖ ≤ ρ of its loss at y + ε. With g a batch's
//! gradient at y, a step uses the same batch's gradient at y + ρg / ‖g‖.
//!
//! Its options are `rho` (0.05) and FedAvg's `weighting`.

use fl_core::prelude::*;
use fl_fedavg::{FedAvg, FedAvgServer};

/// Registers `fedsam`.
pub fn register(registry: &mut Registry) {
    registry.algorithms.add::<FedSam>("fedsam");
}

settings! {
    /// FedAvg, with sharpness-aware local steps (Qu et al., 2022).
    struct FedSam with (fedavg: FedAvg) {
        /// ρ, the radius of the perturbation.
        rho: f64 = 0.05, at_least(0);
    }
}

impl Algorithm for FedSam {
    type Server = FedAvgServer<Self>;

    fn server(&self, setup: &Setup) -> Result<Self::Server> {
        Ok(FedAvgServer::new(setup, self.fedavg.weighting))
    }

    fn client(&self, _: &Setup) -> Result<Self> {
        Ok(self.clone())
    }

    fn capabilities(&self) -> Capabilities {
        self.fedavg.capabilities()
    }
}

impl Client for FedSam {
    type Request = Params;
    type Reply = Update;

    fn train(&mut self, x: Params, context: &mut Context) -> Result<Update> {
        let training = context.local().train(&x).step(|step| {
            let epsilon = step.gradient()?.with_norm(self.rho);
            let sharp = step.gradient_at(&(step.model() + epsilon))?;
            step.apply(&sharp)
        });
        Ok(Update::new(training.run()?.model - &x))
    }
}
