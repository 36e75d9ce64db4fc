//! Where and how a run's work is done.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use fl_core::Device;

use crate::{Pool, machine};

/// How a run is carried out. None of it is part of the experiment.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// The threads that do the work; by default, the cores that this process may use.
    pub workers: usize,
    /// Where tensors live.
    pub device: Device,
    /// Set it to have the run save its last closed round and end with an error of the
    /// kind `Interrupted`.
    pub stop: Arc<AtomicBool>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            workers: machine::cores().min(Pool::MAX_WORKERS),
            device: Device::default(),
            stop: Arc::default(),
        }
    }
}
