use fl_core::prelude::*;
use serde::{Deserialize, Serialize};

use crate::importance::{factors, shared};

message! {
    /// x; and M, if the client is to mask its steps.
    pub struct Request { model: Params, importance: Option<Params> }

    /// Asks for the importance pass, over the current head and this many earlier ones.
    pub struct Pass { earlier_heads: usize }

    /// For each head, the sum of the batches' gradients.
    pub struct Gradients { importance: Vec<Params> }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PiFedClient;

impl Client for PiFedClient {
    type Request = Request;
    type Reply = Update;

    fn train(&mut self, request: Request, context: &mut Context) -> Result<Update> {
        let x = request.model;
        let mut training = context.local().train(&x);
        if let Some(m) = request.importance {
            training = training.step_factors(&factors(&x, &m));
        }
        let y = training.run()?.model;
        if context.round().ends_task() {
            context.keep(y.clone());
        }
        Ok(Update::new(y - &x))
    }

    fn exchanges(exchanges: &mut Exchanges<Self>) {
        exchanges.add::<Pass>("importance");
    }
}

impl Answer<Pass> for PiFedClient {
    type Reply = Gradients;

    fn answer(&mut self, pass: Pass, context: &mut Context) -> Result<Gradients> {
        let lost = || Error::failed("it no longer has the model that it trained in this round");
        let y: Params = context.take().ok_or_else(lost)?;
        let local = context.local();
        let mut importance = vec![shared(&local.gradient_sum(&y)?)];
        for head in 0..pass.earlier_heads {
            let g = local.gradient_sum_of(&y, head, |logits, _| logits.sum())?;
            importance.push(shared(&g));
        }
        Ok(Gradients { importance })
    }
}
