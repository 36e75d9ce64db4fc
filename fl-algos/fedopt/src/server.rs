use fl_core::prelude::*;
use fl_fedavg::{FedAvgClient, Weighting, mean_update};
use serde::{Deserialize, Serialize};

use crate::config::FedOpt;

/// How v follows Δ², with β₂ where there is one.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum SecondMoment {
    Adam(f64),
    Yogi(f64),
    Adagrad,
}

impl SecondMoment {
    fn update(self, v: &Params, square: Params) -> Params {
        match self {
            Self::Adam(beta2) => beta2 * v + (1.0 - beta2) * square,
            Self::Yogi(beta2) => {
                let sign = v.zip(&square, |v, square| {
                    f32::from(v > square) - f32::from(v < square)
                });
                v - (1.0 - beta2) * square * sign
            }
            Self::Adagrad => v + square,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FedOptServer {
    pub x: Params,
    pub m: Params,
    /// Empty under plain momentum.
    pub v: Params,
    pub rule: FedOpt,
}

impl Server for FedOptServer {
    type Client = FedAvgClient;

    fn round(&mut self, cohort: &mut Cohort<FedAvgClient>) -> Result<()> {
        let Some(update) = mean_update(cohort, &self.x, Weighting::Samples)? else {
            return Ok(());
        };
        let delta = update.parameters();
        let step = match &self.rule {
            FedOpt::Momentum(keys) => {
                self.m = keys.server_momentum * &self.m + delta;
                keys.server_lr * &self.m
            }
            FedOpt::Adaptive(keys, second_moment) => {
                self.v = second_moment.update(&self.v, &delta * &delta);
                self.m = keys.beta1 * &self.m + (1.0 - keys.beta1) * delta;
                keys.server_lr * &self.m / (self.v.sqrt() + keys.tau)
            }
        };
        // Left to its momentum, the head of a finished task would drift on.
        let now = cohort.round().task();
        self.x += step.select(|entry| entry.serves(now));
        self.x += update.statistics();
        Ok(())
    }

    fn model(&self) -> &Params {
        &self.x
    }
}
