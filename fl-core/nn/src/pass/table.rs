//! Rows that stay on a device from their first use, as far as its budget goes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use burn::tensor::{Int, Tensor};
use fl_base::data::Dataset;

use crate::backend::{Budget, Device};

/// A table for each GPU.
pub(crate) struct Tables(Vec<Mutex<Table>>);

impl Tables {
    pub fn new(device: &Device) -> Self {
        Self(
            (0..device.gpus().max(1))
                .map(|_| Mutex::default())
                .collect(),
        )
    }

    /// This thread's.
    pub fn lock(&self, device: &Device) -> MutexGuard<'_, Table> {
        let table = &self.0[device.place()];
        table.lock().unwrap_or_else(|poisoned: PoisonError<_>| {
            table.clear_poison();
            let mut table = poisoned.into_inner();
            *table = Table::default();
            table
        })
    }
}

#[derive(Default)]
pub(crate) struct Table {
    /// The inputs of the rows, and then room for more.
    inputs: Option<Tensor<2>>,
    /// By the address of a data set, and a row of it.
    places: HashMap<(usize, u32), u32>,
    /// While one of these is held, no other data set can get its address.
    sets: HashMap<usize, Weak<dyn Dataset>>,
}

/// A row of a data set.
pub(crate) type Row<'a> = (&'a Arc<dyn Dataset>, u32);

fn key((set, row): Row) -> (usize, u32) {
    (Arc::as_ptr(set).addr(), row)
}

impl Table {
    /// Where these rows of `width` numbers are, once those that were missing have been sent in one
    /// piece; or `None` if they do not fit.
    pub fn places(&mut self, rows: &[Row], width: usize, device: &Device) -> Option<Vec<i64>> {
        let most = (device.budget(Budget::Data) as usize / (4 * width + 24)).min(1 << 31);
        let ([room, held], first) = (
            self.inputs.as_ref().map_or([0, width], Tensor::dims),
            self.places.len(),
        );
        let (mut missing, mut places) = (Vec::new(), Vec::with_capacity(rows.len()));
        for &row in rows {
            let place = self.places.entry(key(row)).or_insert_with(|| {
                missing.push(row);
                (first + missing.len() - 1) as u32
            });
            places.push(i64::from(*place));
        }
        let end = self.places.len();
        if end > most || held != width {
            for &row in &missing {
                self.places.remove(&key(row));
            }
            return None;
        } else if missing.is_empty() {
            return Some(places);
        }
        let new = device.matrix([missing.len(), width], |inputs| {
            for (input, &(set, row)) in inputs.chunks_mut(width).zip(&missing) {
                (self.sets.entry(key((set, row)).0)).or_insert_with(|| Arc::downgrade(set));
                set.input(row as usize, input);
            }
        });
        let more = |rows: usize| Tensor::empty([rows, width], &device.burn());
        let inputs = match self.inputs.take() {
            None => more(end),
            Some(old) if end > room => more((2 * room).clamp(end, most)).slice_assign(0..room, old),
            Some(old) => old,
        };
        self.inputs = Some(inputs.slice_assign(first..end, new));
        Some(places)
    }

    /// The inputs at `places`.
    pub fn select(&self, places: Tensor<1, Int>) -> Option<Tensor<2>> {
        Some(self.inputs.clone()?.select(0, places))
    }
}
