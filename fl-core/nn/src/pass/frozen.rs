//! The part of a model that all clients share, and that none changes.

use std::collections::HashMap;

use burn::module::ParamId;

use super::Weight;
use crate::params::Params;

#[derive(Default)]
pub(crate) struct Frozen {
    pub params: Params,
    /// By the weight of a dense layer, its adapter.
    pub adapters: HashMap<ParamId, Adapter>,
}

/// What LoRA adds to a dense layer: `scale` · B A x, with dropout on x.
#[derive(Clone)]
pub(crate) struct Adapter {
    pub a: Weight,
    pub b: Weight,
    pub scale: f32,
    pub dropout: f64,
}
