//! libtorch's own operations, on any device, for one client or for a stack of them.

mod by_row;
#[cfg(fl_libtorch)]
mod layers;
mod load;
mod optimizer;

pub(super) use by_row::{clipped_sum, keep_rows_apart, rows_apart_at_once};
#[cfg(fl_libtorch)]
pub(super) use layers::*;
pub(super) use load::load;
pub(super) use optimizer::descend;

// No device of a build on flex has this executor.
#[cfg(not(fl_libtorch))]
pub(super) use super::fl::*;
use crate::backend::{Budget, Device};
use crate::pass::Pass;

pub(super) fn is_synchronous() -> bool {
    false
}

/// Large, since each call costs the same whatever it covers.
pub(super) fn evaluation_batch(device: &Device, [all, _]: [u64; 2]) -> u64 {
    (device.budget(Budget::Evaluation) / all).min(8192)
}

/// libtorch's results on the CPU depend on where in memory the weights lie. So there they are laid
/// out in one way, whether they were trained, stacked or read from a file.
pub(super) fn prepare(pass: &Pass) {
    if pass.device().is_gpu() {
        return;
    }
    let (clients, params) = (
        pass.stack.as_ref().map_or(1, |it| it.clients),
        &mut pass.store().params,
    );
    for trained in [true, false] {
        let is_in = |&index: &usize| {
            let entry = &params.entries()[index];
            pass.trained[index] == trained && !entry.is_statistic() && entry.serves(pass.task())
        };
        let indices = Vec::from_iter((0..pass.trained.len()).filter(is_in));
        if !indices.is_empty() {
            params.set_whole(&indices, &params.whole_of(&indices).aligned(clients));
        }
    }
}
