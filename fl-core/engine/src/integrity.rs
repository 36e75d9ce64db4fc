//! Checking that a run's files are whole, without running it.

use fl_core::{Error, Result};

use crate::folder::logs::Logs;
use crate::folder::{CHECKPOINTS, CLIENTS, HOLDINGS, MANIFEST, MODEL, ROUNDS, SUMMARY, damage};
use crate::store::checkpoint::CheckpointDir;
use crate::{ClientRecord, Experiment, RoundRecord, RunFolder};

impl RunFolder {
    /// Names the first damaged or missing file of a run of `experiment`, finished or not. A
    /// finished run whose checkpoints have been cleared away needs only what a report reads.
    ///
    /// Not every run has checksums, so its files are also held against one another.
    #[doc(hidden)]
    pub fn verify(&self, experiment: &Experiment) -> Result<()> {
        let fault = |name: &str| Err(Error::input(damage(&self.file(name))));
        if self.manifest()?.is_none() {
            // A run that was stopped while it read its data has nothing else.
            return if self.file(ROUNDS).exists() {
                fault(MANIFEST)
            } else {
                Ok(())
            };
        }
        let is_cleared = !self.file(CHECKPOINTS).exists();
        let is_needed = |name: &str| !is_cleared || [HOLDINGS, ROUNDS, SUMMARY].contains(&name);
        let damaged = [self.damaged_results(is_needed), Logs::salvaged(self)].concat();
        if let Some(name) = damaged.first() {
            return fault(name);
        } else if !self.parses(HOLDINGS) {
            return fault(HOLDINGS);
        }
        let (mut rounds, mut replies) = (0, 0);
        self.each_line(ROUNDS, |round: RoundRecord| {
            rounds += usize::from(round.round == rounds + 1);
            replies += round.clients + round.dropped;
        })?;
        let all = self.summary()?.map(|summary| summary.rounds);
        match all {
            None if self.file(MODEL).exists() => return fault(SUMMARY),
            Some(all) if all < rounds.max(1) => return fault(SUMMARY),
            Some(all) if all > rounds => return fault(ROUNDS),
            _ if is_cleared => return Ok(()),
            _ => {}
        }
        let checkpoint = CheckpointDir::new(self).load(|_| Ok(()))?;
        if all.is_none() {
            return checkpoint.map_or(Ok(()), |it| Logs::check(self, &it));
        }
        self.each_line(CLIENTS, |line: ClientRecord| {
            replies = replies.wrapping_sub(usize::from(!line.evaluation_only));
        })?;
        if replies != 0 {
            return fault(CLIENTS);
        }
        let Some(checkpoint) = checkpoint.filter(|it| it.header.rounds == rounds) else {
            let last = CheckpointDir::new(self).path(rounds);
            return Err(Error::input(format!("{} cannot be used", last.display())));
        };
        // Another build's algorithm may have had another state.
        match experiment.algorithm.restore(&checkpoint.server) {
            Ok(server) if self.model_differs(&*server) => fault(MODEL),
            _ => Ok(()),
        }
    }
}
