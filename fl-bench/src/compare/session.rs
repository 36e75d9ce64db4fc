//! One pass over a comparison's cells: tuning, then the seeds.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering;

use fl_core::{Error, ErrorKind, Result};
use fl_engine::Options;
use fl_engine::runtime::side_by_side;

use super::lanes::{Order, make_all};
use super::store::{Root, State, Store};
use super::{Comparison, Progress, Share, label};
use crate::index::{self, Entry, Trial};
use crate::results::Trace;
use crate::study::Cell;
use crate::text::{heading, plain};
use crate::tuning;

pub(super) struct Session<'a> {
    comparison: &'a Comparison<'a>,
    /// For one run.
    options: Options,
    /// How many runs are made at once.
    lanes: usize,
    progress: &'a mut dyn Progress,
    store: Store<'a>,
    /// The runs made in this pass. Cells can share a run, which `--rerun` then makes once.
    made: HashSet<String>,
    /// Those that were made and reported before their turn.
    ahead: HashMap<String, Entry>,
    done: usize,
    total: usize,
}

impl<'a> Session<'a> {
    pub fn new(
        comparison: &'a Comparison,
        root: &'a Root,
        options: &Options,
        progress: &'a mut dyn Progress,
        total: usize,
    ) -> Self {
        let mut store = Store::new(&comparison.folder, comparison.registry);
        store.held = Some(root);
        Self {
            store,
            made: HashSet::new(),
            done: 0,
            comparison,
            options: options.clone(),
            lanes: 1,
            ahead: HashMap::new(),
            progress,
            total,
        }
    }

    /// Looks at every run that the folder has for `cell`, so that a fault is told before training.
    pub fn survey(&mut self, cell: &Cell, seeds: &[u64]) -> Result<()> {
        for candidate in &cell.candidates {
            for &seed in seeds {
                if self.options.stop.load(Ordering::Relaxed) {
                    return Err(Error::interrupted("interrupted"));
                }
                self.store
                    .survey(&candidate.job(seed, self.comparison.registry)?)?;
            }
        }
        Ok(())
    }

    /// If there are cores for several runs at once, makes those that wait for no tuning.
    pub fn make_ahead(&mut self, shares: &[Share]) -> Result<()> {
        let (comparison, mut orders, mut later) = (self.comparison, Vec::new(), 0);
        for Share {
            column,
            cell,
            seeds,
        } in shares
        {
            let (now, after) = seeds.split_at(if cell.is_tuned() { 1 } else { seeds.len() });
            let (column, before) = (&comparison.plan.columns[*column].name, orders.len());
            for &seed in now {
                for place in 0..cell.candidates.len() {
                    orders.extend(self.if_due(comparison.order(column, cell, place, seed)?));
                }
            }
            later += if orders.len() > before {
                after.len()
            } else {
                0
            };
        }
        let mut kinds = HashSet::new();
        let experiments = orders.iter().map(|it| &it.job.experiment).filter(|it| {
            let mut keys = it.to_table();
            keys.remove("seed");
            kinds.insert(keys.to_string())
        });
        self.lanes = side_by_side(experiments, &self.options).min(orders.len().max(later));
        // All runs get as many workers, so that their times compare.
        self.options.workers /= self.lanes.max(1);
        self.make(orders)
    }

    /// `order`, unless the folder has its result.
    fn if_due(&self, order: Order) -> Option<Order> {
        let name = &order.job.name;
        (!self.made.contains(name) && (order.is_rerun || !self.store.has_ended(name)))
            .then_some(order)
    }

    fn make(&mut self, mut orders: Vec<Order>) -> Result<()> {
        if self.lanes <= 1 {
            return Ok(());
        }
        let (comparison, mut names) = (self.comparison, HashSet::new());
        orders.retain(|it| names.insert(it.job.name.clone()));
        make_all(
            orders,
            self.lanes,
            (&self.store, &self.options),
            |order, entry| {
                self.done += 1;
                let label = format!("[{}/{}] {}", self.done, self.total, order.label);
                let trace = Trace::of_entry(&entry, &comparison.folder, comparison.registry)?;
                self.progress.run_starts(&label);
                self.progress
                    .run_ends(&label, &result(&entry, trace.as_ref()));
                self.made.insert(order.job.name.clone());
                self.ahead.insert(order.job.name, entry);
                Ok(())
            },
        )?;
        self.ahead.keys().for_each(|name| self.store.forget(name));
        Ok(())
    }

    /// Tries every candidate on the first of `seeds`, and runs the best on the others.
    pub fn cell(&mut self, column: &str, cell: &Cell, seeds: &[u64]) -> Result<index::Cell> {
        let mut trials = Vec::new();
        let mut best: Option<(usize, [f64; 2])> = None;
        for (place, candidate) in cell.candidates.iter().enumerate() {
            let (run, trace) = self.obtain(column, cell, place, seeds[0])?;
            let merit = trace.and_then(|trace| trace.validation_merit(cell.by_personal));
            if let Some((_, merit)) = merit
                && best.is_none_or(|(_, best)| merit > best)
            {
                best = Some((place, merit));
            }
            trials.push(Trial {
                tuned: candidate.tuned.clone(),
                validation_accuracy: merit.and_then(|(score, _)| score),
                run,
            });
        }
        let chosen = best.map_or(0, |(place, _)| place);
        let mut runs = vec![trials[chosen].run.clone()];
        let is_hopeless = cell.is_tuned() && best.is_none();
        if cell.is_tuned() && !is_hopeless {
            let mut orders = Vec::new();
            for &seed in &seeds[1..] {
                orders.extend(self.if_due(self.comparison.order(column, cell, chosen, seed)?));
            }
            self.make(orders)?;
        }
        for &seed in &seeds[1..] {
            match is_hopeless {
                true => self.done += 1,
                false => runs.push(self.obtain(column, cell, chosen, seed)?.0),
            }
        }
        let chosen = best.map(|(place, _)| trials[place].tuned.clone());
        trials.retain(|_| cell.is_tuned());
        let cell = index::Cell {
            method: cell.method.clone(),
            label: cell.label.clone(),
            chosen: chosen.unwrap_or_default(),
            by_personal: cell.by_personal,
            runs,
            trials,
        };
        for doubt in tuning::doubts(&cell) {
            tracing::warn!("{}", plain(&heading(column, &doubt)));
        }
        Ok(cell)
    }

    /// One candidate's run under one seed, found or made, with its results if it finished.
    fn obtain(
        &mut self,
        column: &str,
        cell: &Cell,
        candidate: usize,
        seed: u64,
    ) -> Result<(Entry, Option<Trace>)> {
        let (comparison, order) = (
            self.comparison,
            self.comparison.order(column, cell, candidate, seed)?,
        );
        let (job, trace) = (&order.job, |entry: &Entry| {
            Trace::of_entry(entry, &comparison.folder, comparison.registry)
        });
        if let Some(entry) = self.ahead.remove(&job.name) {
            return trace(&entry).map(|trace| (entry, trace));
        }
        self.done += 1;
        let label = format!("[{}/{}] {}", self.done, self.total, order.label);

        let _lock = self.store.lock(job, &self.options)?;
        let again = order.is_rerun && !self.made.contains(&job.name);
        let (mut found, mut is_damaged) = (None, false);
        match self.store.check(job)? {
            State::Absent => {}
            _ if again => self.store.set_aside(job)?,
            State::Outdated(_) => self.store.set_aside(job)?,
            State::Damaged(_) => is_damaged = true,
            State::Unfinished => {}
            State::Ended(entry) => found = Some(entry),
        }
        let (entry, how) = match found {
            Some(entry) if entry.is_by_another_build() => (entry, " (reused, from another build)"),
            Some(entry) => (entry, " (reused)"),
            None => {
                self.progress.run_starts(&label);
                let _span = order.span();
                self.made.insert(job.name.clone());
                match is_damaged {
                    true => (self.store.mend(job, &self.options, self.progress)?, ""),
                    false => (self.store.run(job, &self.options, self.progress)?, ""),
                }
            }
        };
        let trace = trace(&entry)?;
        self.progress
            .run_ends(&label, &(result(&entry, trace.as_ref()) + how));
        Ok((entry, trace))
    }
}

impl Comparison<'_> {
    fn order(&self, column: &str, cell: &Cell, candidate: usize, seed: u64) -> Result<Order> {
        let candidate = &cell.candidates[candidate];
        Ok(Order {
            job: candidate.job(seed, self.registry)?,
            label: label(column, cell, &candidate.tuned, seed),
            is_rerun: self.rerun.contains(&cell.method),
            is_later: seed != self.plan.seeds[0],
        })
    }
}

fn result(entry: &Entry, trace: Option<&Trace>) -> String {
    match &entry.error {
        Some(error) if error.kind() == ErrorKind::Diverged => format!("diverged: {error}"),
        Some(error) => format!("cannot run: {error}"),
        None => trace.and_then(Trace::result).unwrap_or("done".into()),
    }
}
