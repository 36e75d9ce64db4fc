use burn::module::Module;
use burn::tensor::Tensor;

use super::Pass;
use crate::executor::{Executor, Mask};

/// In training, zeroes a share of the values and scales up the rest, by draws from the pass.
#[derive(Module, Debug)]
pub struct Dropout {
    share: f64,
}

impl Dropout {
    /// Drops this share of the values, from 0 to below 1.
    pub fn new(share: f64) -> Self {
        assert!(
            (0.0..1.0).contains(&share),
            "dropout must be from 0 to below 1, but is {share}"
        );
        Self { share }
    }

    /// Whether it changes anything in this pass.
    pub fn is_active(&self, pass: &Pass) -> bool {
        self.share > 0.0 && pass.is_training()
    }

    /// Keeps the shape.
    pub fn forward<const D: usize>(&self, x: Tensor<D>, pass: &mut Pass) -> Tensor<D> {
        if !self.is_active(pass) {
            return x;
        }
        pass.has_dropped = true;
        pass.account(0, x.shape().num_elements());
        let mask = Mask::new(self.share, pass.draw_keys());
        if pass.skips_dropout {
            return x;
        }
        Executor::of(pass.device()).dropout(x, mask, pass)
    }
}
