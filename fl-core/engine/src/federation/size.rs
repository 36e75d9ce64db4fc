//! Refusing tasks and clients whose lists of rows would not fit, before any list is made.

use std::collections::BTreeMap;

use fl_core::Result;
use fl_core::data::{Dataset, Task};

use crate::{Experiment, Machine};

/// The most clients that the tasks can have together, counting each again in every task.
const MAX_PLACES: usize = 100_000_000;
/// Roughly what one of them takes, apart from 4 bytes for each row.
const PLACE_BYTES: u64 = 160;

/// `places` is the sum of the tasks' numbers of clients.
pub(super) fn check(
    experiment: &Experiment,
    train: &dyn Dataset,
    tasks: &[Box<dyn Task>],
    places: usize,
) -> Result<()> {
    let count = tasks.len();
    let refuse = |cause: String| {
        let cause = format!(
            "{count} tasks with {places} clients in all {cause}; use fewer tasks or clients"
        );
        Err(experiment.error("tasks", cause))
    };
    if places > MAX_PLACES {
        return refuse(format!(
            "are too many: tasks × clients is at most {MAX_PLACES}"
        ));
    }
    let (2.., Some(available)) = (count, Machine::this().memory_bytes) else {
        return Ok(());
    };
    let mut by_class = BTreeMap::new();
    for row in 0..train.len() {
        *by_class.entry(train.class(row)).or_insert(0_u64) += 1;
    }
    let included = tasks.iter().flat_map(|task| {
        let classes = by_class.iter().filter(|(class, _)| task.includes(**class));
        classes.map(|(_, rows)| rows)
    });
    let needed = PLACE_BYTES * places as u64 + 4 * included.sum::<u64>();
    if needed > available {
        let [needed, available] = [needed, available].map(|bytes| bytes as f64 / 1e9);
        return refuse(format!(
            "need about {needed:.1} GB for their lists of rows, and there is {available:.1} GB"
        ));
    }
    Ok(())
}
