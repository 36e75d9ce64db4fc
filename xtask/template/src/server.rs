use fl_core::prelude::*;
use serde::{Deserialize, Serialize};

use crate::client::TemplateClient;
use crate::config::TemplateOptions;

/// All that the server keeps between rounds.
#[derive(Clone, Serialize, Deserialize)]
pub struct TemplateServer {
    pub(crate) options: TemplateOptions,
    /// The global model.
    pub(crate) x: Params,
}

impl Server for TemplateServer {
    type Client = TemplateClient;

    fn round(&mut self, cohort: &mut Cohort<TemplateClient>) -> Result<()> {
        let mut mean = WeightedMean::new();
        cohort.train(
            |_| self.x.clone(),
            |client, update| mean.add(update.delta(), client.samples() as f64),
        )?;
        if let Some(delta) = mean.finish() {
            // A rate is for parameters; the norms' statistics are averaged plainly.
            self.x += delta.parameters() * self.options.server_lr;
            self.x += delta.statistics();
        }
        Ok(())
    }

    fn model(&self) -> &Params {
        &self.x
    }
}
