//! libtorch's own operations, on any device, for one client or for a stack of them.

#[cfg(fl_libtorch)]
mod layers;
mod load;
mod optimizer;

#[cfg(fl_libtorch)]
pub(super) use layers::*;
pub(super) use load::load;
pub(super) use optimizer::descend;

// No device of a build on flex has this executor.
#[cfg(not(fl_libtorch))]
pub(super) use super::fl::*;
use crate::backend::{Budget, Device};

pub(super) fn is_synchronous() -> bool {
    false
}

/// Large, since each call costs the same whatever it covers.
pub(super) fn evaluation_batch(device: &Device) -> [u64; 2] {
    [device.budget(Budget::Evaluation), 8192]
}
