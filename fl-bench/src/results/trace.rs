//! One finished run.

use std::path::Path;

use fl_core::config::Config;
use fl_core::{Error, Registry, Result};
use fl_engine::{RoundRecord, RunFolder, Summary};

use super::Score;
use crate::index::Entry;
use crate::statistic::Statistic;

pub struct Trace {
    pub seed: u64,
    pub folder: RunFolder,
    pub score: Score,
    /// Here and in `points`, an untrained global model has no scores.
    pub summary: Summary,
    pub is_untrained: bool,
    /// What its algorithm has computed differently since the release that made it.
    pub correction: Option<&'static str>,
    has_tasks: bool,
    /// The rounds that were scored without some clients.
    pub partial_rounds: usize,
    /// The rounds that were evaluated, without the scores that lack some clients' rows.
    pub points: Vec<Point>,
}

/// A round's scores, and all that it and the rounds before it cost.
#[derive(Clone, Copy, Default)]
pub struct Point {
    pub round: f64,
    pub test: Option<f64>,
    pub personal: Option<f64>,
    pub validation: Option<f64>,
    validation_loss: Option<f64>,
    personal_validation: Option<f64>,
    personal_validation_loss: Option<f64>,
    pub bytes: f64,
    pub seconds: f64,
    pub simulated_seconds: f64,
    pub epsilon: Option<f64>,
}

/// A run's `config.toml`.
pub fn config_of(folder: &RunFolder) -> Result<toml::Table> {
    let path = folder.path().join("config.toml");
    let text = Config::read_text(&path)?;
    text.parse().map_err(|cause| Error::reading(&path, cause))
}

/// All the rounds of a finished run.
fn rounds_of(folder: &RunFolder, summary: &Summary) -> Result<Vec<RoundRecord>> {
    let rounds = folder.rounds()?;
    if rounds.len() != summary.rounds {
        let (found, all) = (rounds.len(), summary.rounds);
        let cause = format!("rounds.jsonl has {found} of the run's {all} rounds");
        let fault = Error::input(cause).at(folder.path().display());
        if !folder.has_lost_rounds() {
            return Err(fault);
        }
        tracing::warn!("{fault}, so its curves have gaps, and their bytes and times are too low");
    }
    Ok(rounds)
}

impl Trace {
    /// Reads the entry's run, if it finished.
    pub fn of_entry(entry: &Entry, root: &Path, registry: &Registry) -> Result<Option<Self>> {
        if entry.error.is_some() {
            return Ok(None);
        }
        let folder = RunFolder::open(&root.join(&entry.folder))?;
        let is_read = |name: &str| ["rounds.jsonl", "summary.json"].contains(&name);
        if let Some(name) = folder.damaged_results(is_read).first() {
            let cause = "it is damaged or missing; `fl resume` or `fl compare` writes it again";
            return Err(Error::input(cause).at(folder.path().join(name).display()));
        }
        let mut summary = folder.summary()?.ok_or_else(|| unfinished(&folder))?;
        let score = Score::new(&summary.by.clone().unwrap_or_default());
        let mut has_tasks = summary.continual.is_some();
        let is_untrained = folder.is_global_untrained(&summary, registry);
        if is_untrained {
            (
                summary.test_accuracy,
                summary.test_loss,
                summary.test_perplexity,
            ) = Default::default();
            (summary.validation_accuracy, summary.continual) = Default::default();
        }
        let (mut points, mut last, mut partial_rounds) = (Vec::new(), Point::default(), 0);
        for round in rounds_of(&folder, &summary)? {
            has_tasks |= round.task.is_some() && !score.is_accuracy();
            let is_partial = !round.unscored_clients.is_empty();
            partial_rounds += usize::from(is_partial);
            let is_sound = !is_untrained && round.test_samples.is_none();
            let of_global = |score: Option<f64>| score.filter(|_| is_sound);
            let of_clients = |score: Option<f64>| score.filter(|_| !is_partial);
            let cloud = [round.cloud_bytes_down, round.cloud_bytes_up];
            let bytes = [round.bytes_down, round.bytes_up].into_iter();
            let bytes = bytes.chain(cloud.into_iter().flatten());
            // After a task, the mean over all so far: tuning must not reward forgetting.
            let tasks = Statistic::of(round.task_validation_accuracies.iter().copied());
            let (tasks, measures) = (tasks.filter(|_| score.is_accuracy()), round.measures());
            let [test, validation] = score.global(&measures);
            let [personal, personal_validation] = score.personal(&measures).map(of_clients);
            last = Point {
                round: round.round as f64,
                test: of_global(test),
                personal,
                validation: of_global(tasks.map(|it| it.mean).or(validation)),
                validation_loss: round.validation_loss,
                personal_validation,
                personal_validation_loss: round.personal_validation_loss,
                bytes: last.bytes + bytes.map(|bytes| bytes as f64).sum::<f64>(),
                epsilon: round.epsilon,
                seconds: last.seconds + round.seconds,
                simulated_seconds: last.simulated_seconds + round.simulated_seconds.unwrap_or(0.0),
            };
            let scores = [
                last.test,
                last.personal,
                last.validation,
                last.personal_validation,
            ];
            if scores.iter().any(Option::is_some) || round.round == summary.rounds {
                points.push(last);
            }
        }
        Ok(Some(Self {
            seed: entry.seed,
            correction: folder.correction(registry),
            folder,
            score,
            summary,
            is_untrained,
            has_tasks,
            partial_rounds,
            points,
        }))
    }

    pub fn has_tasks(&self) -> bool {
        self.has_tasks
    }

    /// The final test score, with tasks its mean over them, and that of the personal models.
    pub fn result(&self) -> Option<String> {
        let quote = |value| self.score.unit.quote(value);
        let average = self
            .summary
            .continual
            .as_ref()
            .filter(|_| self.score.is_accuracy());
        let global = (average.map(|it| it.average_accuracy)).or(self.score.last(&self.summary));
        let personal = self.score.last_personal(&self.summary);
        let personal = personal.map(|it| format!("personal {}", quote(it)));
        let parts = [global.map(quote), personal].into_iter().flatten();
        parts.reduce(|global, personal| format!("{global}, {personal}"))
    }

    /// The earliest round with the best `score`.
    fn best_by(&self, score: fn(&Point) -> Option<f64>) -> Option<&Point> {
        let scored = self.points.iter().filter(|it| score(it).is_some());
        let merit = |it| score(it).map(|it| self.score.better.merit(it));
        scored.reduce(|best, it| if merit(it) > merit(best) { it } else { best })
    }

    /// The global model's best round on validation data.
    pub fn best_round(&self) -> Option<&Point> {
        self.best_by(|it| it.validation)
    }

    /// The personal models' best round on the clients' validation rows.
    pub fn best_personal_round(&self) -> Option<&Point> {
        self.best_by(|it| it.personal_validation)
    }

    /// The validation score that tuning goes by, and what it maximises: that score's merit and,
    /// between equals or where it is undefined, minus the loss.
    pub fn validation_merit(&self, by_personal: bool) -> Option<(Option<f64>, [f64; 2])> {
        let best = match (self.has_tasks, by_personal) {
            (true, _) => None,
            (false, true) => self.best_personal_round(),
            (false, false) => self.best_round(),
        };
        let it = best.or(self.points.last())?;
        let (score, loss) = match by_personal {
            true => (it.personal_validation, it.personal_validation_loss?),
            false => (it.validation, it.validation_loss?),
        };
        // An accuracy is never undefined, so then there is no trained model to go by.
        let merit = score.map(|it| self.score.better.merit(it));
        Some((
            score,
            [
                merit.or((!self.score.is_accuracy()).then_some(f64::MIN))?,
                -loss,
            ],
        ))
    }

    /// The run's notes on where its final score is undefined.
    pub fn undefined(&self) -> impl Iterator<Item = &String> {
        let keys = ["test", "personal"].map(|it| self.score.key_of(it) + " ");
        (self.summary.notes.iter()).filter(move |note| keys.iter().any(|key| note.starts_with(key)))
    }
}

pub(super) fn unfinished(folder: &RunFolder) -> Error {
    let path = folder.path().display();
    Error::input(format!(
        "{path} has not finished, or has lost its summary.json; go on with `fl resume {path}`"
    ))
}
