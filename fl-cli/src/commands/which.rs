//! The flags by which `fl eval` and `fl generate` choose a model.

use clap::Args;
use fl_core::{ClientId, Params, Result};
use fl_engine::SavedRun;

/// Which of a run's models to use; by default, the global one.
#[derive(Args)]
#[command(next_help_heading = "Which model")]
pub struct Which {
    /// The network of this width, in (0, 1], with norm statistics of its own
    #[arg(long, value_name = "W", allow_negative_numbers = true)]
    pub width: Option<f64>,
    /// This client's personal model
    #[arg(long, value_name = "N", conflicts_with = "width")]
    pub client: Option<usize>,
}

impl Which {
    pub fn weights(&self, saved: &SavedRun) -> Result<Params> {
        match (self.width, self.client) {
            (Some(width), _) => saved.narrow(width).map_err(|cause| cause.at("--width")),
            (_, Some(client)) => saved.personal_model(ClientId::new(client)),
            _ => Ok(saved.global().clone()),
        }
    }
}
