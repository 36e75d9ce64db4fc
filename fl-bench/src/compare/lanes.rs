//! Making several runs at once, where one would leave cores idle.

use std::sync::{Mutex, PoisonError, mpsc};

use fl_core::Result;
use fl_engine::Options;

use super::store::{State, Store};
use crate::index::Entry;
use crate::study::Job;

/// A run to make.
pub(super) struct Order {
    pub job: Job,
    pub label: String,
    /// Whether another seed of its cell comes first.
    pub is_later: bool,
    /// Whether it is to be made even if the folder has it.
    pub is_rerun: bool,
}

impl Order {
    /// While this is held, a log can leave out what each seed would say again of its split.
    pub fn span(&self) -> Option<tracing::span::EnteredSpan> {
        self.is_later
            .then(|| tracing::info_span!("later_seed").entered())
    }
}

/// Makes `orders`, `lanes` at a time, and gives each to `ended` on this thread. It leaves out those
/// that another process has taken, and damaged ones.
pub(super) fn make_all(
    orders: Vec<Order>,
    lanes: usize,
    (store, options): (&Store, &Options),
    mut ended: impl FnMut(Order, Entry) -> Result<()>,
) -> Result<()> {
    let (orders, (sender, results)) = (Mutex::new(orders.into_iter()), mpsc::channel());
    let next = || orders.lock().unwrap_or_else(PoisonError::into_inner).next();
    let make = |order: Order| -> Result<Option<(Order, Entry)>> {
        let mut store = store.another();
        let Some(_lock) = store.claim(&order.job)? else {
            return Ok(None);
        };
        match store.state(&order.job)? {
            State::Absent => {}
            _ if order.is_rerun => store.set_aside(&order.job)?,
            State::Outdated(_) => store.set_aside(&order.job)?,
            State::Unfinished => {}
            State::Damaged(_) | State::Ended(_) => return Ok(None),
        }
        tracing::info!("{}: started", order.label);
        let span = order.span();
        let entry = store.run(&order.job, options, &mut ())?;
        drop(span);
        Ok(Some((order, entry)))
    };
    std::thread::scope(|scope| {
        for sender in std::iter::repeat_n(sender, lanes) {
            let lane = move || {
                while let Some(order) = next() {
                    let made = make(order);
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
