use std::marker::PhantomData;

use fl_core::prelude::*;
use serde::{Deserialize, Serialize};

use crate::Weighting;

/// Sends x, and gives Δ = Σ pᵢ (yᵢ − x); `None` if nobody replied.
pub fn mean_update<C>(
    cohort: &mut Cohort<C>,
    x: &Params,
    weighting: Weighting,
) -> Result<Option<Params>>
where
    C: Client<Request = Params, Reply = Update>,
{
    cohort.mean_update(|_| x.clone(), |client: &Member| weighting.of(client))
}

/// FedAvg's server, for any client `C` that answers a model with an update.
#[derive(Clone, Serialize, Deserialize)]
pub struct FedAvgServer<C> {
    x: Params,
    weighting: Weighting,
    client: PhantomData<C>,
}

impl<C> FedAvgServer<C> {
    /// A server at the starting weights.
    pub fn new(setup: &Setup, weighting: Weighting) -> Self {
        Self {
            x: setup.initial().clone(),
            weighting,
            client: PhantomData,
        }
    }
}

impl<C: Client<Request = Params, Reply = Update>> Server for FedAvgServer<C> {
    type Client = C;

    fn round(&mut self, cohort: &mut Cohort<C>) -> Result<()> {
        if let Some(delta) = mean_update(cohort, &self.x, self.weighting)? {
            self.x += delta;
        }
        Ok(())
    }

    fn model(&self) -> &Params {
        &self.x
    }
}
