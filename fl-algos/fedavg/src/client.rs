use fl_core::prelude::*;
use serde::{Deserialize, Serialize};

/// Trains from x, and sends y − x.
#[derive(Clone, Serialize, Deserialize)]
#[expect(clippy::exhaustive_structs, reason = "to have no state is its meaning")]
pub struct FedAvgClient;

impl Client for FedAvgClient {
    type Request = Params;
    type Reply = Update;

    fn train(&mut self, x: Params, context: &mut Context) -> Result<Update> {
        let y = context.local().train(&x).run()?.model;
        Ok(Update::new(y - &x))
    }
}
