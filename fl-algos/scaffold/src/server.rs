use fl_core::prelude::*;
use serde::{Deserialize, Serialize};

use crate::client::{Request, ScaffoldClient};

#[derive(Clone, Serialize, Deserialize)]
pub struct ScaffoldServer {
    pub x: Params,
    /// Always the mean of all N clients' variates.
    pub c: Params,
    pub server_lr: f64,
    pub clients: usize,
}

impl Server for ScaffoldServer {
    type Client = ScaffoldClient;

    fn round(&mut self, cohort: &mut Cohort<ScaffoldClient>) -> Result<()> {
        let request = Request {
            model: self.x.clone(),
            control_variate: self.c.clone(),
        };
        // Only the current task's head is trained, so only its variates change.
        let task = cohort.round().task();
        let changing = self.c.select(|entry| entry.serves(task));
        let mut delta_x = WeightedMean::new();
        cohort.train(
            |_| request.clone(),
            |_, reply| {
                changing.fits(&reply.control_variate)?;
                // c += Σ Δcᵢ / N
                self.c
                    .add_scaled(1.0 / self.clients as f64, &reply.control_variate);
                delta_x.add(reply.model.delta(), 1.0)
            },
        )?;
        if let Some(delta_x) = delta_x.finish() {
            self.x.add_scaled(self.server_lr, &delta_x.parameters());
            self.x += delta_x.statistics();
        }
        Ok(())
    }

    fn model(&self) -> &Params {
        &self.x
    }
}
