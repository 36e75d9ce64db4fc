//! Counting how often burn's own layers use their weights, as a recurrent one does at each step.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use burn::module::{Module, Param, Reparameterization, Reparameterizer};
use burn::tensor::Tensor;

/// A sum of the sizes of the weights that were read. burn applies a reparameterization each time
/// that a layer reads a parameter, and this one changes no value.
#[derive(Module, Debug, Default)]
pub(super) struct Uses {
    #[module(skip)]
    values: Arc<AtomicUsize>,
}

impl Uses {
    /// `param`, with each use of it counted here.
    pub(super) fn watch<const D: usize>(&self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        param.apply_reparameterization(self.clone())
    }

    /// The number of weights used since the last call.
    pub(super) fn take(&self) -> usize {
        self.values.swap(0, Relaxed)
    }
}

impl Reparameterization for Uses {
    const NAME: &'static str = "uses";

    fn apply<const D: usize>(&self, base: Tensor<D>) -> Tensor<D> {
        self.values.fetch_add(base.shape().num_elements(), Relaxed);
        base
    }
}

impl Reparameterizer for Uses {
    type Reparam = Self;

    fn reparameterize<const D: usize>(
        &mut self,
        _path: &str,
        param: Param<Tensor<D>>,
    ) -> (Param<Tensor<D>>, Option<Self>) {
        (param, Some(self.clone()))
    }
}
