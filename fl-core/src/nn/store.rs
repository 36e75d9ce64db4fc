use crate::params::{Buffer, Params};

/// The values that a pass runs on, and the gradients that come back to them.
pub(crate) struct Store {
    pub(crate) params: Params,
    /// One for each tensor of `params`.
    pub(crate) gradients: Vec<Option<Buffer>>,
}

impl Store {
    pub(super) fn new(params: Params) -> Self {
        Self {
            gradients: vec![None; params.entries().len()],
            params,
        }
    }

    pub(crate) fn add_gradient(&mut self, index: usize, gradient: Buffer) {
        match &mut self.gradients[index] {
            Some(sum) => sum.add_scaled(1.0, &gradient),
            empty => *empty = Some(gradient),
        }
    }
}
