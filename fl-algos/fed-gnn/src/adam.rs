use fl_core::Params;
use serde::{Deserialize, Serialize};

/// `torch.optim.Adam`, with its default β₁, β₂ and ε.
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

    pub fn step(&mut self, x: &mut Params, g: &Params, lr: f64) {
        self.t += 1;
        self.m = &self.m * 0.9 + g * 0.1;
        self.v = &self.v * 0.999 + g * g * 0.001;
        let scale = (&self.v / (1.0 - 0.999f64.powi(self.t))).sqrt() + 1e-8;
        x.add_scaled(-lr / (1.0 - 0.9f64.powi(self.t)), &(&self.m / &scale));
    }
}
