//! One finished run.

use std::path::Path;

use fl_core::config::Config;
use fl_core::{Error, Result};
use fl_engine::{RoundRecord, RunFolder, Summary};

use crate::index::Entry;
use crate::statistic::Statistic;

pub struct Trace {
    pub seed: u64,
    pub folder: RunFolder,
    pub summary: Summary,
    /// The rounds that were evaluated.
    pub points: Vec<Point>,
}

/// A round's scores, and all that it and the rounds before it cost.
#[derive(Clone, Copy, Default)]
pub struct Point {
    pub round: f64,
    pub test_accuracy: Option<f64>,
    pub personal_accuracy: Option<f64>,
    pub validation_accuracy: Option<f64>,
    validation_loss: Option<f64>,
    pub bytes: f64,
    pub seconds: f64,
    pub simulated_seconds: f64,
}

/// A run's `config.toml`.
pub fn config_of(folder: &RunFolder) -> Result<toml::Table> {
    let path = folder.path().join("config.toml");
    let text = Config::read_text(&path)?;
    text.parse().map_err(|cause| Error::reading(&path, cause))
}

/// All the rounds of a finished run.
pub fn rounds_of(folder: &RunFolder, summary: &Summary) -> Result<Vec<RoundRecord>> {
    let rounds = folder.rounds()?;
    if rounds.len() != summary.rounds {
        let (found, all) = (rounds.len(), summary.rounds);
        let cause = format!("rounds.jsonl has {found} of the run's {all} rounds");
        return Err(Error::input(cause).at(folder.path().display()));
    }
    Ok(rounds)
}

impl Trace {
    /// Reads the entry's run, if it finished.
    pub fn of_entry(entry: &Entry, root: &Path) -> Result<Option<Self>> {
        if entry.error.is_some() {
            return Ok(None);
        }
        let folder = RunFolder::open(&root.join(&entry.folder))?;
        let summary = folder.summary()?.ok_or_else(|| unfinished(&folder))?;
        let (mut points, mut last) = (Vec::new(), Point::default());
        for round in rounds_of(&folder, &summary)? {
            let cloud = [round.cloud_bytes_down, round.cloud_bytes_up];
            let bytes = [round.bytes_down, round.bytes_up].into_iter();
            let bytes = bytes.chain(cloud.into_iter().flatten());
            // After a task, the mean over all so far: tuning must not reward forgetting.
            let tasks = Statistic::of(round.task_validation_accuracies).map(|it| it.mean);
            last = Point {
                round: round.round as f64,
                test_accuracy: round.test_accuracy,
                personal_accuracy: round.personal.map(|personal| personal.mean),
                validation_accuracy: tasks.or(round.validation_accuracy),
                validation_loss: round.validation_loss,
                bytes: last.bytes + bytes.map(|bytes| bytes as f64).sum::<f64>(),
                seconds: last.seconds + round.seconds,
                simulated_seconds: last.simulated_seconds + round.simulated_seconds.unwrap_or(0.0),
            };
            let scores = [
                last.test_accuracy,
                last.personal_accuracy,
                last.validation_accuracy,
            ];
            if scores.iter().any(Option::is_some) || round.round == summary.rounds {
                points.push(last);
            }
        }
        Ok(Some(Self {
            seed: entry.seed,
            folder,
            summary,
            points,
        }))
    }

    pub fn has_tasks(&self) -> bool {
        self.summary.continual.is_some()
    }

    /// The final test accuracy; with tasks, its mean over them.
    pub fn accuracy(&self) -> Option<f64> {
        let average = self.summary.continual.as_ref();
        (average.map(|it| it.average_accuracy)).or(self.summary.test_accuracy)
    }

    /// The earliest round with the best validation accuracy.
    pub fn best_round(&self) -> Option<&Point> {
        let validated = self
            .points
            .iter()
            .filter(|it| it.validation_accuracy.is_some());
        validated.reduce(
            |best, point| match point.validation_accuracy > best.validation_accuracy {
                true => point,
                false => best,
            },
        )
    }

    /// What tuning maximises: validation accuracy and, between equals, minus the loss.
    pub fn validation_merit(&self) -> Option<(f64, f64)> {
        let point = match self.has_tasks() {
            true => self.points.last()?,
            false => self.best_round()?,
        };
        Some((point.validation_accuracy?, -point.validation_loss?))
    }
}

pub(super) fn unfinished(folder: &RunFolder) -> Error {
    let path = folder.path().display();
    Error::input(format!(
        "{path} has not finished; go on with `fl resume {path}`"
    ))
}
