use fl_core::prelude::*;
use serde::{Deserialize, Serialize};

/// All that one client keeps between rounds.
#[derive(Clone, Serialize, Deserialize)]
pub struct TemplateClient {}

impl Client for TemplateClient {
    type Request = Params;
    type Reply = Update;

    fn train(&mut self, x: Params, context: &mut Context) -> Result<Update> {
        // Hooks on the loss, the gradient and the step go before `run`.
        let y = context.local().train(&x).run()?.model;
        Ok(Update::new(y - &x))
    }
}
