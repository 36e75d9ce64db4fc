//! The one place where the clients' updates are summed.

use fl_core::runtime::{CohortBackend, ErasedMessage, TRAIN};
use fl_core::{Member, Params, Result, Update, WeightedMean};

/// See [`Cohort::mean_update`](fl_core::Cohort::mean_update).
pub(super) fn mean_update(
    backend: &mut dyn CohortBackend,
    request: &mut dyn FnMut(&Member) -> ErasedMessage,
    weight: &dyn Fn(&Member) -> f64,
) -> Result<Option<Params>> {
    let mut mean = WeightedMean::new();
    backend.exchange(TRAIN, request, &mut |member, reply| {
        mean.add(reply.open::<Update>()?.delta(), weight(member))
    })?;
    Ok(mean.finish())
}
