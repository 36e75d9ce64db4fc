//! The lines of `rounds.jsonl` and `clients.jsonl`.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use fl_core::Score;
use serde::{Deserialize, Serialize};

use crate::Metrics;

/// Seconds, by phase.
pub type Seconds = BTreeMap<String, f64>;

/// Payload bytes, by kind.
pub type Bytes = BTreeMap<String, u64>;

/// Adds `amount` to the entry `name`.
pub(crate) fn add<T: AddAssign>(totals: &mut BTreeMap<String, T>, name: &str, amount: T) {
    match totals.get_mut(name) {
        Some(total) => *total += amount,
        None => drop(totals.insert(name.into(), amount)),
    }
}

/// Adds each of `amounts` to the entry of its name.
pub(crate) fn add_all<T: AddAssign + Copy>(
    totals: &mut BTreeMap<String, T>,
    amounts: &BTreeMap<String, T>,
) {
    for (name, amount) in amounts {
        add(totals, name, *amount);
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A model's figures on the test data.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Scores {
    /// The mean loss.
    pub test_loss: f64,
    /// The accuracy, from 0 to 1. In regression it is NaN, and the files leave it out.
    #[serde(default = "no_accuracy", skip_serializing_if = "is_no_accuracy")]
    pub test_accuracy: f64,
}

fn no_accuracy() -> f64 {
    f64::NAN
}

fn is_no_accuracy(accuracy: &f64) -> bool {
    accuracy.is_nan()
}

impl PartialEq for Scores {
    fn eq(&self, other: &Self) -> bool {
        self.test_loss == other.test_loss
            && self.test_accuracy.total_cmp(&other.test_accuracy).is_eq()
    }
}

impl From<Score> for Scores {
    fn from(score: Score) -> Self {
        Self {
            test_loss: score.loss(),
            test_accuracy: score.accuracy(),
        }
    }
}

/// The accuracy of each client's own model on its held-out rows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Personal {
    /// The mean over clients.
    pub mean: f64,
    /// The mean weighted by held-out samples.
    pub weighted: f64,
    /// The mean over the worst tenth of the clients, rounded up.
    pub worst_tenth: f64,
}

impl Personal {
    /// Sums up the clients' scores; `None` if there are none.
    pub fn of(scores: &[Score]) -> Option<Self> {
        let scored = || scores.iter().filter(|score| score.count > 0);
        let mut accuracies: Vec<f64> = scored().map(|score| score.accuracy()).collect();
        accuracies.sort_by(f64::total_cmp);
        let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
        let total: Score = scored().copied().sum();
        (!accuracies.is_empty()).then(|| Self {
            mean: mean(&accuracies),
            weighted: total.accuracy(),
            worst_tenth: mean(&accuracies[..accuracies.len().div_ceil(10)]),
        })
    }
}

/// What an [`Event`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum EventKind {
    /// A client was given a seat, and its request.
    Start,
    /// The server took its reply.
    Reply,
    /// It lost its seat with no reply.
    Drop,
}

/// What became of one of an asynchronous server's seats.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// What it was.
    pub event: EventKind,
    /// The client's number.
    pub client: usize,
    /// For a reply, the rounds that closed since its start.
    #[serde(default, skip_serializing_if = "is_default")]
    pub staleness: Option<usize>,
    /// For a drop, why.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<String>,
}

impl Event {
    pub(crate) fn new(event: EventKind, client: fl_core::ClientId) -> Self {
        Self {
            event,
            client: client.index(),
            staleness: None,
            reason: None,
        }
    }
}

/// One line of `rounds.jsonl`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RoundRecord {
    /// From 1, across tasks.
    pub round: usize,
    /// From 0, when there are tasks.
    #[serde(skip_serializing_if = "is_default")]
    pub task: Option<usize>,
    /// The number of clients whose replies were used; in an asynchronous round, of the replies.
    pub clients: usize,
    /// The number of clients that were dropped.
    #[serde(skip_serializing_if = "is_default")]
    pub dropped: usize,
    /// Why none of the replies was used, if a secure or private sum could not be opened.
    #[serde(skip_serializing_if = "is_default")]
    pub abandoned: Option<String>,
    /// In an asynchronous round, all that happened, in order.
    #[serde(skip_serializing_if = "is_default")]
    pub events: Vec<Event>,
    /// The mean staleness of its replies.
    #[serde(skip_serializing_if = "is_default")]
    pub staleness: Option<f64>,
    /// Under `[privacy]` with noise, the ε of all the rounds so far; of the clients', the largest.
    #[serde(skip_serializing_if = "is_default")]
    pub epsilon: Option<f64>,
    /// The mean loss over all that the cohort trained on; `None` if that is nothing.
    pub train_loss: Option<f64>,
    /// The mean loss on the test data; with tasks, on the current one's.
    #[serde(skip_serializing_if = "is_default")]
    pub test_loss: Option<f64>,
    /// The accuracy there, from 0 to 1.
    #[serde(skip_serializing_if = "is_default")]
    pub test_accuracy: Option<f64>,
    /// For text, e to the power of `test_loss`.
    #[serde(skip_serializing_if = "is_default")]
    pub test_perplexity: Option<f64>,
    /// Under an `[attack]` with an aim, the share of its triggered test rows on which the global model does its bidding.
    #[serde(skip_serializing_if = "is_default")]
    pub attack_success_rate: Option<f64>,
    /// The mean loss on the validation data.
    #[serde(skip_serializing_if = "is_default")]
    pub validation_loss: Option<f64>,
    /// The accuracy there.
    #[serde(skip_serializing_if = "is_default")]
    pub validation_accuracy: Option<f64>,
    /// `test_METRIC` and `validation_METRIC`; and the means over the clients' own models,
    /// `personal_METRIC` and `personal_validation_METRIC`.
    #[serde(flatten)]
    pub metrics: Metrics,
    /// Why metrics are undefined, a sentence each.
    #[serde(skip_serializing_if = "is_default")]
    pub notes: Vec<String>,
    /// After a task's last round, the test accuracy on each task so far.
    #[serde(skip_serializing_if = "is_default")]
    pub task_accuracies: Vec<f64>,
    /// The same on the validation data.
    #[serde(skip_serializing_if = "is_default")]
    pub task_validation_accuracies: Vec<f64>,
    /// The figures of further models, such as narrower ones.
    #[serde(skip_serializing_if = "is_default")]
    pub variants: BTreeMap<String, Scores>,
    /// Their metrics.
    #[serde(skip_serializing_if = "is_default")]
    pub variant_metrics: BTreeMap<String, Metrics>,
    /// With `partition.holdout` or test rows by client, the accuracy of the clients' own models.
    #[serde(skip_serializing_if = "is_default")]
    pub personal: Option<Personal>,
    /// The figures of each site that has a name, on its own rows. Of over 100, only in the last round.
    #[serde(skip_serializing_if = "is_default")]
    pub sites: BTreeMap<String, Metrics>,
    /// With `partition.validation`, the mean over clients of their own models' loss on those rows.
    #[serde(skip_serializing_if = "is_default")]
    pub personal_validation_loss: Option<f64>,
    /// The mean of their accuracy there.
    #[serde(skip_serializing_if = "is_default")]
    pub personal_validation_accuracy: Option<f64>,
    /// True if some or all of the global model is not trained, so that its scores mean nothing.
    #[serde(skip_serializing_if = "is_default")]
    pub global_untrained: bool,
    /// The clients that were dropped from the evaluation, whose rows the scores leave out.
    #[serde(skip_serializing_if = "is_default")]
    pub unscored_clients: Vec<usize>,
    /// Where such clients take the test scores, the number of samples behind those.
    #[serde(skip_serializing_if = "is_default")]
    pub test_samples: Option<u64>,
    /// What the server recorded, and the mean of each figure that clients did.
    #[serde(skip_serializing_if = "is_default")]
    pub figures: BTreeMap<String, f64>,
    /// Payload sent to clients.
    pub bytes_down: u64,
    /// Payload sent by clients.
    pub bytes_up: u64,
    /// `bytes_down`, by kind.
    pub bytes_down_by_kind: Bytes,
    /// `bytes_up`, by kind.
    pub bytes_up_by_kind: Bytes,
    /// With groups, payload from the top level to the edge servers.
    #[serde(skip_serializing_if = "is_default")]
    pub cloud_bytes_down: Option<u64>,
    /// With groups, payload from the edge servers to the top level.
    #[serde(skip_serializing_if = "is_default")]
    pub cloud_bytes_up: Option<u64>,
    /// Under `fl serve`, all that the coordinator wrote to its sockets since the round before.
    #[serde(skip_serializing_if = "is_default")]
    pub wire_bytes_down: Option<u64>,
    /// Under `fl serve`, all that it read from them.
    #[serde(skip_serializing_if = "is_default")]
    pub wire_bytes_up: Option<u64>,
    /// Under libtorch's kernels, this process's copies to its device since the round before.
    #[serde(skip_serializing_if = "is_default")]
    pub copies_to_device: Option<u64>,
    /// Its copies from the device.
    #[serde(skip_serializing_if = "is_default")]
    pub copies_from_device: Option<u64>,
    /// Wall time since the round before closed.
    pub seconds: f64,
    /// The round's length on the simulated clock.
    #[serde(skip_serializing_if = "is_default")]
    pub simulated_seconds: Option<f64>,
    /// The server's time: `broadcast`, `aggregate`, `evaluate` and `contribution`.
    pub server_seconds: Seconds,
    /// The sum of the clients' [`seconds`](ClientRecord::seconds).
    pub client_seconds: Seconds,
}

impl RoundRecord {
    /// Every measure of the global model and every mean over the clients' own, by its key.
    pub fn measures(&self) -> Metrics {
        let mut all = self.metrics.clone();
        for (prefix, name, value) in [
            ("test", "loss", self.test_loss),
            ("test", "accuracy", self.test_accuracy),
            ("validation", "loss", self.validation_loss),
            ("validation", "accuracy", self.validation_accuracy),
            ("personal", "accuracy", self.personal.map(|it| it.mean)),
            ("personal_validation", "loss", self.personal_validation_loss),
            (
                "personal_validation",
                "accuracy",
                self.personal_validation_accuracy,
            ),
        ] {
            value
                .into_iter()
                .for_each(|it| all.set(prefix, name, Some(it)));
        }
        all
    }
}

/// One line of `clients.jsonl`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ClientRecord {
    /// From 1, across tasks.
    pub round: usize,
    /// From 0.
    pub client: usize,
    /// Its name, if the data gives it one.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// The rows that it has to train on.
    pub samples: usize,
    /// Its optimiser steps.
    pub steps: u64,
    /// True for a client that was not in the cohort, and only took part in the evaluation.
    #[serde(skip_serializing_if = "is_default")]
    pub evaluation_only: bool,
    /// Why it was dropped, if it was.
    #[serde(skip_serializing_if = "is_default")]
    pub dropped: Option<String>,
    /// The mean loss over what it trained on.
    #[serde(skip_serializing_if = "is_default")]
    pub train_loss: Option<f64>,
    /// Its own model's accuracy on its held-out rows.
    #[serde(skip_serializing_if = "is_default")]
    pub personal_accuracy: Option<f64>,
    /// In regression, that model's loss there.
    #[serde(skip_serializing_if = "is_default")]
    pub personal_loss: Option<f64>,
    /// Its `[contribution]` score.
    #[serde(skip_serializing_if = "is_default")]
    pub contribution: Option<f64>,
    /// The standard error of a sampled score.
    #[serde(skip_serializing_if = "is_default")]
    pub contribution_error: Option<f64>,
    /// What it recorded.
    #[serde(skip_serializing_if = "is_default")]
    pub figures: BTreeMap<String, f64>,
    /// Payload that it was sent.
    pub bytes_down: u64,
    /// Payload that it sent.
    pub bytes_up: u64,
    /// `bytes_down`, by kind.
    pub bytes_down_by_kind: Bytes,
    /// `bytes_up`, by kind.
    pub bytes_up_by_kind: Bytes,
    /// Its time: `load`, `train`, `evaluate`, each further exchange by name, and `wait`, which is
    /// the rest of the exchanges that it was in.
    pub seconds: Seconds,
    /// Its time on the simulated clock.
    #[serde(skip_serializing_if = "is_default")]
    pub simulated_seconds: Option<f64>,
}
