use std::collections::BTreeSet;

use fl_core::Entry;
use fl_core::prelude::*;
use serde::{Deserialize, Serialize};

use crate::client::{Pass, PiFedClient, Request};
use crate::config::{Importance, Mask, PiFed};
use crate::importance::{factors, importance, mean};

#[derive(Clone, Serialize, Deserialize)]
pub struct PiFedServer {
    pub x: Params,
    /// M, each shared parameter's importance to the tasks that have ended.
    pub m: Params,
    pub options: PiFed,
}

impl Server for PiFedServer {
    type Client = PiFedClient;

    fn round(&mut self, cohort: &mut Cohort<PiFedClient>) -> Result<()> {
        // M is zero throughout the first task, so there is nothing to mask with.
        let mask = (cohort.round().task() > 0).then_some(self.options.mask);
        let mut delta = WeightedMean::new();
        cohort.train(
            |_| Request {
                model: self.x.clone(),
                importance: (mask == Some(Mask::Client)).then(|| self.m.clone()),
            },
            |_, update| delta.add(update.delta(), 1.0),
        )?;
        if let Some(mut delta) = delta.finish() {
            if mask == Some(Mask::Server) {
                delta *= factors(&self.x, &self.m);
            }
            self.x += delta;
        }
        if cohort.round().ends_task() {
            self.importance_pass(cohort)?;
        }
        Ok(())
    }

    fn model(&self) -> &Params {
        &self.x
    }

    fn artifacts(&self) -> Vec<(String, Params)> {
        vec![("importance".into(), self.m.clone())]
    }
}

impl PiFedServer {
    fn importance_pass(&mut self, cohort: &mut Cohort<PiFedClient>) -> Result<()> {
        let earlier_heads = match self.options.importance {
            Importance::CurrentHead => 0,
            Importance::AllHeads => cohort.round().task(),
        };
        let mut sums = vec![self.m.zeros_like(); 1 + earlier_heads];
        cohort.exchange(
            |_| Pass { earlier_heads },
            |_, reply| {
                let mut pairs = sums.iter_mut().zip(reply.importance);
                pairs.try_for_each(|(sum, g)| sum.fits(&g).map(|()| *sum += g))
            },
        )?;
        if cohort.members().is_empty() {
            let task = cohort.round().task();
            cohort.warn(format!(
                "no client replied in the last round of task {task}, so PI-Fed has no importance \
                 for it, and later tasks are free to overwrite it"
            ));
            cohort.record(&format!("unprotected_task.{task}"), 1.0);
        }
        for g in &sums {
            self.m = self.m.zip(&importance(g), f32::max);
        }
        for name in BTreeSet::from_iter(self.m.entries().iter().map(layer)) {
            let m = self.m.select(|entry| layer(entry) == name);
            cohort.record(&format!("importance.{name}"), mean(&m));
        }
        Ok(())
    }
}

/// `layers.0`, for `layers.0.weight`.
fn layer(entry: &Entry) -> &str {
    let name = entry.name();
    name.rsplit_once('.').map_or(name, |(layer, _)| layer)
}
