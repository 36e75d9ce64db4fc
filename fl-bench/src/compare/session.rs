//! One pass over a comparison's cells: tuning, then the seeds.

use std::collections::HashSet;
use std::sync::atomic::Ordering;

use fl_core::{Error, ErrorKind, Result};
use fl_engine::Options;

use super::store::{Root, State, Store};
use super::{Comparison, Progress, label};
use crate::index::{self, Entry, Trial};
use crate::results::Trace;
use crate::study::Cell;
use crate::text::{heading, plain};
use crate::tuning;

pub(super) struct Session<'a> {
    comparison: &'a Comparison<'a>,
    options: &'a Options,
    progress: &'a mut dyn Progress,
    store: Store<'a>,
    /// The runs made in this pass. Cells can share a run, which `--rerun` then makes once.
    made: HashSet<String>,
    done: usize,
    total: usize,
}

impl<'a> Session<'a> {
    pub fn new(
        comparison: &'a Comparison,
        root: &'a Root,
        options: &'a Options,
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
            options,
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
        let (comparison, candidate) = (self.comparison, &cell.candidates[candidate]);
        let job = candidate.job(seed, comparison.registry)?;
        self.done += 1;
        let label = label(column, cell, &candidate.tuned, seed);
        let label = format!("[{}/{}] {label}", self.done, self.total);

        let _lock = self.store.lock(&job, self.options)?;
        let again = comparison.rerun.contains(&cell.method) && !self.made.contains(&job.name);
        let (mut found, mut is_damaged) = (None, false);
        match self.store.check(&job)? {
            State::Absent => {}
            _ if again => self.store.set_aside(&job)?,
            State::Outdated(_) => self.store.set_aside(&job)?,
            State::Damaged(_) => is_damaged = true,
            State::Unfinished => {}
            State::Ended(entry) => found = Some(entry),
        }
        let (entry, how) = match found {
            Some(entry) if entry.is_by_another_build() => (entry, " (reused, from another build)"),
            Some(entry) => (entry, " (reused)"),
            None => {
                self.progress.run_starts(&label);
                // So that a log can leave out what each seed would say again of its split.
                let is_later = seed != comparison.plan.seeds[0];
                let _span = is_later.then(|| tracing::info_span!("later_seed").entered());
                self.made.insert(job.name.clone());
                match is_damaged {
                    true => (self.store.mend(&job, self.options, self.progress)?, ""),
                    false => (self.store.run(&job, self.options, self.progress)?, ""),
                }
            }
        };
        let trace = Trace::of_entry(&entry, &comparison.folder, comparison.registry)?;
        let result = match (&entry.error, &trace) {
            (Some(error), _) if error.kind() == ErrorKind::Diverged => format!("diverged: {error}"),
            (Some(error), _) => format!("cannot run: {error}"),
            (None, trace) => trace
                .as_ref()
                .and_then(Trace::result)
                .unwrap_or("done".into()),
        };
        self.progress.run_ends(&label, &(result + how));
        Ok((entry, trace))
    }
}
