use fl_core::prelude::*;
use serde::{Deserialize, Serialize};

use crate::config::Variate;

message! {
    /// x and c.
    pub struct Request { model: Params, control_variate: Params }

    /// y − x and cᵢ⁺ − cᵢ.
    pub struct Reply { model: Update, control_variate: Params }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ScaffoldClient {
    /// `None` is zero, so a client that was never chosen takes no room.
    pub c_i: Option<Params>,
    pub variate: Variate,
}

impl Client for ScaffoldClient {
    type Request = Request;
    type Reply = Reply;

    fn train(&mut self, request: Request, context: &mut Context) -> Result<Reply> {
        let (x, c) = (request.model, request.control_variate);
        let c_i = self.c_i.get_or_insert_with(|| c.zeros_like());
        let local = context.local();
        let (c, eta) = (local.trainable(&c), local.lr());

        // y −= η(c − cᵢ) after each step. It stays outside the optimiser, since a correction
        // that passes through momentum makes the variates diverge.
        let correction = (&c - &*c_i) * -eta;
        let y = local.train(&x).shift(&correction).run()?;
        let delta_y = y.model - &x;

        let delta_c = match self.variate {
            Variate::Difference => local.trainable(&delta_y) / -(y.steps as f64 * eta) - &c,
            Variate::Gradient => local.gradient(&x)? - &*c_i,
        };
        *c_i += &delta_c;
        Ok(Reply {
            model: Update::new(delta_y),
            control_variate: delta_c,
        })
    }
}
