//! The moments of the server's optimiser, in the form in which a run stores them.

use fl_core::{LocalConfig, Optimizer, OptimizerState, Params, Result};
use serde::{Deserialize, Serialize};

use crate::config::FedGnn;

#[derive(Clone, Serialize, Deserialize)]
pub struct Adam {
    m: Params,
    v: Params,
    t: i32,
}

impl Adam {
    pub fn new(x: &Params) -> Self {
        let (m, v) = (x.zeros_like(), x.zeros_like());
        Self { m, v, t: 0 }
    }

    pub fn step(&mut self, x: &mut Params, g: &Params, config: &FedGnn) -> Result<()> {
        let mut rule = LocalConfig::default();
        (rule.optimizer, rule.weight_decay) = (Optimizer::Adam, config.weight_decay);
        let mut adam = OptimizerState::new(&rule, config.server_lr);
        adam.steps = self.t.unsigned_abs();
        adam.moments = [&mut self.m, &mut self.v].map(std::mem::take).into();
        adam.step(x, g)?;
        [self.m, self.v] = [0, 1].map(|index| adam.moments[index].clone());
        self.t += 1;
        Ok(())
    }
}
