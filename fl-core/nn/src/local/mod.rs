//! Local training: the one loop that every algorithm shares, its pieces, and the passes that
//! change nothing.

mod config;
mod hooks;
mod losses;
mod optimizer;
mod passes;
mod pieces;
mod private;
mod stack;
mod statistics;
mod step;
mod training;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};

pub use config::{BatchSize, LocalConfig, Optimizer, Schedule};
pub use hooks::Forward;
pub use optimizer::OptimizerState;
pub use pieces::BatchGradient;
pub use private::Releases;
#[doc(hidden)]
pub use private::RowPrivacy;
pub use statistics::NormStatistics;
pub use step::Step;
pub use training::{Trained, Training};

use crate::lockstep::Stopwatch;
use crate::model::Batches;
use crate::model::Model;
use crate::params::Params;
pub use crate::pass::Batch;
use crate::pass::{Cursor, Mode, Pass};
use fl_base::data::Rows;
use fl_base::{Error, Result, Stream};

/// A client's or a server's means of training in one round: its rows, the model, the rate and a random stream.
///
/// ```
/// use fl_core::{Local, Params, Result};
///
/// /// FedProx's client: the gradient gains μ(y − x).
/// fn proximal(local: &mut Local, x: &Params, mu: f64) -> Result<Params> {
///     let trained = local.train(x).gradient(|g, y| g.add_scaled(mu, &(y - x))).run()?;
///     Ok(trained.model)
/// }
/// ```
pub struct Local {
    model: Model,
    config: LocalConfig,
    rows: Rows,
    task: usize,
    lr: f64,
    stream: Stream,
    /// How many passes have begun. Each has its own child of `stream`.
    calls: usize,
    meter: Meter,
    stop: Option<Arc<AtomicBool>>,
    private: Option<private::Private>,
}

/// What a [`Local`] has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Meter {
    /// Optimiser steps.
    pub steps: usize,
    /// Rows trained on, each epoch counting again.
    pub samples: usize,
    /// The sum of the losses of the labels trained on.
    pub loss_sum: f64,
    /// How many labels that sum is over.
    pub loss_count: u64,
    /// Multiply-adds. A backward pass counts as two forward ones.
    pub work: u64,
    /// Time spent on making batches.
    pub load_seconds: f64,
    /// All other time spent in passes.
    pub train_seconds: f64,
}

impl Local {
    /// Training of `model` on `rows`, with the head of `task`, at this round's rate `lr`.
    pub fn new(
        model: &Model,
        config: &LocalConfig,
        rows: &Rows,
        task: usize,
        lr: f64,
        stream: Stream,
    ) -> Self {
        let (model, config, rows) = (model.clone(), config.clone(), rows.clone());
        Self {
            model,
            config,
            rows,
            task,
            lr,
            stream,
            calls: 0,
            meter: Meter::default(),
            stop: None,
            private: None,
        }
    }

    /// Ends any pass at its next batch once `stop` is set, with an error of the kind `Interrupted`.
    #[must_use]
    #[doc(hidden)]
    pub fn stop_when(self, stop: Arc<AtomicBool>) -> Self {
        Self {
            stop: Some(stop),
            ..self
        }
    }

    /// η, this round's learning rate.
    pub fn lr(&self) -> f64 {
        self.lr
    }

    /// The client's rows. Under DP-SGD only their number and shape may be asked for.
    pub fn rows(&self) -> &Rows {
        &self.rows
    }

    /// The model.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The `[local]` keys.
    pub fn config(&self) -> &LocalConfig {
        &self.config
    }

    /// The task whose head is trained.
    pub fn task(&self) -> usize {
        self.task
    }

    /// What has been done so far.
    pub fn meter(&self) -> &Meter {
        &self.meter
    }

    /// For an algorithm that trains by other means: where it adds its steps, losses and work.
    pub fn meter_mut(&mut self) -> &mut Meter {
        &mut self.meter
    }

    /// The parameters that training changes: those of the trunk, the norms and this task's head.
    pub fn trainable(&self, params: &Params) -> Params {
        params.select(|entry| !entry.is_statistic() && entry.serves(self.task))
    }

    /// Prepares training from `x`, which may be of any width. Each call has fresh random draws.
    pub fn train<'a>(&'a mut self, x: &Params) -> Training<'a> {
        Training::new(self, x)
    }

    fn next_stream(&mut self) -> Stream {
        self.calls += 1;
        self.stream.index(self.calls - 1)
    }

    fn draw(&self, config: &LocalConfig, steps: usize, stream: &Stream) -> Cursor {
        let size = config.batch_rows(self.rows.len());
        let mut cursor = self.model.cursor(&self.rows, size, steps);
        cursor.shuffle = config.shuffle.then(|| stream.purpose("shuffle"));
        cursor
    }

    /// A pass over `params`, `steps` batches for it, and the stream that both come from.
    fn begin(
        &mut self,
        params: &Params,
        (head, mode): (usize, Mode),
        config: &LocalConfig,
        steps: usize,
    ) -> Result<(Pass, Cursor, Stream)> {
        let stream = self.next_stream();
        let pass = (self.model).pass(params, head, mode, stream.purpose("layers"))?;
        self.model.check_rows(&self.rows, self.task)?;
        let mut cursor = self.draw(config, steps, &stream);
        cursor.keys = (self.model.stacked_keys(head)).map(|count| (pass.stream.clone(), count));
        Ok((pass, cursor, stream))
    }

    fn check_stop(&self) -> Result<()> {
        match &self.stop {
            Some(stop) if stop.load(Ordering::Relaxed) => Err(Error::interrupted("interrupted")),
            _ => Ok(()),
        }
    }

    fn account(&mut self, work: u64, loading: f64, start: Stopwatch) {
        self.meter.work += work;
        self.meter.load_seconds += loading;
        self.meter.train_seconds += start.seconds() - loading;
    }
}
