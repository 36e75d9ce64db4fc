//! Making several runs at once, where one would leave cores idle.

use std::sync::{Mutex, PoisonError, mpsc};

use fl_core::Result;
use fl_engine::Options;

use super::store::Store;
use crate::index::Entry;
use crate::study::Job;

/// A run to make.
pub(super) struct Order {
    pub job: Job,
    pub label: String,
    /// Whether another seed of its cell comes first.
    pub is_later: bool,
}

impl Order {
    /// While this is held, a log can leave out what each seed would say again of its split.
    pub fn span(&self) -> Option<tracing::span::EnteredSpan> {
        self.is_later
            .then(|| tracing::info_span!("later_seed").entered())
    }
}

/// Makes those of `orders` that the folder has nothing of, `lanes` at a time, and gives each to `ended` on this thread.
pub(super) fn make_absent(
    orders: impl Iterator<Item = Result<Order>> + Send,
    lanes: usize,
    (store, options): (&Store, &Options),
    mut ended: impl FnMut(Order, Entry) -> Result<()>,
) -> Result<()> {
    let (orders, (sender, results)) = (Mutex::new(orders), mpsc::channel());
    let next = || orders.lock().unwrap_or_else(PoisonError::into_inner).next();
    let make = |order: Order| -> Result<Option<(Order, Entry)>> {
        let Some(_lock) = store.claim(&order.job)? else {
            return Ok(None);
        };
        let span = order.span();
        let entry = store.run(&order.job, options, &mut ())?;
        drop(span);
        Ok(Some((order, entry)))
    };
    std::thread::scope(|scope| {
        for sender in std::iter::repeat_n(sender, lanes) {
            let lane = move || {
                while let Some(order) = next() {
                    let made = order.and_then(make);
                    if made.is_err() | sender.send(made).is_err() {
                        break;
                    }
                }
            };
            // As large as a main thread's. If none starts, the runs are made one by one.
            let _ = std::thread::Builder::new()
                .stack_size(8 << 20)
                .spawn_scoped(scope, lane);
        }
        (results.into_iter())
            .try_for_each(|made| made?.map_or(Ok(()), |(order, entry)| ended(order, entry)))
    })
}
