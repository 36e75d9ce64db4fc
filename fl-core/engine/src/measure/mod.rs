//! What is measured of a model beside its loss and accuracy.

mod confusion;
mod selected;

pub use confusion::Confusion;
pub(crate) use confusion::Pairs;
use fl_core::data::{Input, Labels, Rows};
use fl_core::model::Recording;
use fl_core::{Error, Model, Params, Predictions, Result, Score, Sums};
pub use selected::Criterion;
pub(crate) use selected::Selected;
use serde::{Deserialize, Serialize};

use crate::{Metrics, Pool};

/// All that is measured on some rows.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Measured {
    /// The loss and the accuracy.
    pub score: Score,
    /// Each of the run's metrics by name, or why it is undefined.
    pub metrics: Vec<(String, Result<f64>)>,
    /// For each, the most by which it can be off, since it was taken of histograms.
    errors: Vec<f64>,
    pub(crate) pairs: Pairs,
}

/// What a client tells of the rows that it scored with a model of its own.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OwnMetrics {
    values: Vec<Option<f64>>,
    pairs: Pairs,
}

/// What a client tells of its share of the test or validation rows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub score: Score,
    sums: Vec<Sums>,
    pairs: Pairs,
}

impl Measured {
    /// `PREFIX_loss`, `PREFIX_accuracy` unless the `labels` are numbers, and the metrics.
    pub(crate) fn all(&self, prefix: &str, labels: Labels) -> Metrics {
        let mut all = self.only_metrics(prefix);
        all.set(prefix, "loss", Some(self.score.loss()));
        if labels != Labels::Numbers {
            all.set(prefix, "accuracy", Some(self.score.accuracy()));
        }
        all
    }

    /// `PREFIX_METRIC` for each metric, and `PREFIX_METRIC_error` for each that is not exact.
    pub(crate) fn only_metrics(&self, prefix: &str) -> Metrics {
        let mut all = Metrics::default();
        for (index, (name, value)) in self.metrics.iter().enumerate() {
            all.set(prefix, name, value.as_ref().ok().copied());
            if let Some(&error) = self.errors.get(index).filter(|it| **it > 0.0) {
                all.set(prefix, &format!("{name}_error"), Some(error));
            }
        }
        all
    }
}

fn finite(value: Result<f64>) -> Result<f64> {
    value.and_then(|it| match it.is_finite() {
        true => Ok(it),
        false => Err(Error::input(format!("it comes to {it}"))),
    })
}

impl Selected {
    /// Whether the predictions of `model` are of any use.
    pub fn needs_predictions(&self, model: &Model) -> bool {
        let schema = model.schema();
        matches!(schema.input, Input::Features(_))
            && (!self.metrics.is_empty() || Pairs::suit(schema.labels, schema.classes))
    }

    /// The score of `rows`, and what is needed of the predictions behind it.
    fn score(
        &self,
        model: &Model,
        params: &Params,
        rows: &Rows,
        task: usize,
    ) -> Result<(Score, Pairs, Option<Predictions>)> {
        if !self.needs_predictions(model) {
            return Ok((model.score(params, rows, task)?, Pairs::default(), None));
        }
        let recording = Recording::default();
        let score = model.recording(&recording).score(params, rows, task)?;
        let predictions = recording.take(&score);
        let pairs = predictions.as_ref().map(Pairs::of).unwrap_or_default();
        Ok((
            score,
            pairs,
            predictions.filter(|_| !self.metrics.is_empty()),
        ))
    }

    /// What goes with `score`, if `predictions` are what it was made of.
    pub fn of(&self, score: Score, predictions: Option<&Predictions>) -> Measured {
        let unknown = || Error::input("the algorithm gave a score without its predictions");
        let metrics = self.metrics.iter().map(|(name, metric)| {
            let value = predictions.ok_or_else(unknown).and_then(|it| metric.of(it));
            (name.clone(), finite(value))
        });
        Measured {
            score,
            metrics: metrics.collect(),
            ..Measured::default()
        }
    }

    /// Measures `params` on `rows` with the head of `task`, on every worker.
    pub fn measure(
        &self,
        pool: &Pool,
        model: &Model,
        params: &Params,
        rows: &Rows,
        task: usize,
    ) -> Result<Measured> {
        // Their size is fixed, so that sums do not depend on the number of workers.
        let size = model.scoring_rows();
        let chunks = (0..rows.len()).step_by(size).map(|start| {
            let rows = rows.slice(start..rows.len().min(start + size));
            let (selected, model, params) = (self.clone(), model.clone(), params.clone());
            move || selected.score(&model, &params, &rows, task)
        });
        let (mut total, mut pairs, mut all) =
            (Score::default(), Pairs::default(), None::<Predictions>);
        for (score, own, predictions) in pool.map(chunks)? {
            total += score;
            pairs.merge(&own);
            match (&mut all, predictions) {
                (Some(all), Some(own)) => all.append(&own),
                (None, own) => all = own,
                _ => {}
            }
        }
        Ok(Measured {
            pairs,
            ..self.of(total, all.as_ref())
        })
    }

    /// What a client tells of `rows`, for [`merge`](Self::merge).
    pub fn tally(&self, model: &Model, params: &Params, rows: &Rows, task: usize) -> Result<Tally> {
        let (score, pairs, predictions) = self.score(model, params, rows, task)?;
        let sums = predictions.map(|all| self.metrics.iter().map(|it| it.1.sums(&all)).collect());
        Ok(Tally {
            score,
            sums: sums.unwrap_or_default(),
            pairs,
        })
    }

    /// What is measured on all the clients' rows, which `model` scored with the head of `task`.
    pub fn merge(&self, tallies: &[Tally], model: &Model, task: usize) -> Measured {
        let mut all = Measured::default();
        for tally in tallies {
            all.score += tally.score;
            all.pairs.merge(&tally.pairs);
        }
        for (index, (name, metric)) in self.metrics.iter().enumerate() {
            let mut sums = Sums::new(model.schema().labels, model.classes()[task]);
            (tallies.iter().filter_map(|it| it.sums.get(index))).for_each(|own| sums.merge(own));
            all.metrics
                .push((name.clone(), finite(metric.of_sums(&sums))));
            all.errors.push(metric.error(&sums));
        }
        all
    }

    /// What a client tells of its own model's `predictions`.
    pub fn own(&self, predictions: &Predictions) -> OwnMetrics {
        let values = self
            .metrics
            .iter()
            .map(|it| finite(it.1.of(predictions)).ok());
        OwnMetrics {
            values: values.collect(),
            pairs: Pairs::of(predictions),
        }
    }

    /// What a client that told `own` has measured.
    pub fn told(&self, score: Score, own: Option<OwnMetrics>) -> Measured {
        let Some(OwnMetrics { values, pairs }) = own else {
            return self.of(score, None);
        };
        let undefined = || Error::input("the rows lack a class, or vary in no target");
        let metrics = (self.metrics.iter().enumerate()).map(|(index, (name, _))| {
            let value = values.get(index).copied().flatten().ok_or_else(undefined);
            (name.clone(), finite(value))
        });
        Measured {
            score,
            metrics: metrics.collect(),
            pairs,
            errors: Vec::new(),
        }
    }
}
