//! `fl eval`.

use std::path::{Path, PathBuf};

use clap::Args;
use fl_core::data::{PADDING, Rows};
use fl_core::{ClientId, Error, NormStatistics, Params, Registry, Result, Score};
use fl_data::{Vocabulary, bleu, words};
use fl_engine::{Federation, Personal, SavedRun};
use serde_json::{Map, Value, json};

use super::generate::{extend, is_language_model, likeliest};
use crate::flags::Hardware;
use crate::terminal;

/// Which of a run's models to use; by default, the global one.
#[derive(Args)]
#[command(next_help_heading = "Which model")]
pub struct Which {
    /// The network of this width, in (0, 1], with norm statistics of its own
    #[arg(long, value_name = "W", allow_negative_numbers = true)]
    width: Option<f64>,
    /// This client's personal model
    #[arg(long, value_name = "N", conflicts_with = "width")]
    client: Option<usize>,
}

impl Which {
    pub fn weights(&self, saved: &SavedRun) -> Result<Params> {
        match (self.width, self.client) {
            (Some(width), _) => narrow(saved, width).map_err(|cause| cause.at("--width")),
            (_, Some(client)) => saved.personal_model(ClientId::new(client)),
            _ => Ok(saved.global().clone()),
        }
    }
}

/// The full model's statistics do not hold for a narrower one, so the last task's clients gather
/// them anew.
fn narrow(saved: &SavedRun, width: f64) -> Result<Params> {
    let mut narrow = saved.narrow(width)?;
    if width < 1.0 && !narrow.statistics().is_empty() {
        terminal::note("estimating this width's norm statistics on the training data");
        let federation = saved.federation()?;
        let task = federation.tasks() - 1;
        let clients = federation.clients(task).iter().enumerate();
        let passes = clients
            .filter(|(_, rows)| !rows.is_empty())
            .map(|(client, rows)| {
                let (mut local, model) = (
                    saved.local(rows, task, ClientId::new(client)),
                    narrow.clone(),
                );
                move || local.norm_statistics(&model)
            });
        let mut sums = NormStatistics::default();
        (saved.pool().map(passes)?.iter()).try_for_each(|client| sums.add(client))?;
        sums.apply(&mut narrow)?;
    }
    Ok(narrow)
}

#[derive(Args)]
pub struct Eval {
    /// The folder of a finished run
    dir: PathBuf,
    /// Score this file, in the format of the run's data, in place of the test data
    #[arg(long, value_name = "FILE", alias = "test")]
    data: Option<PathBuf>,
    /// Score this task alone, counted from 0 [default: each in turn]
    #[arg(long, value_name = "T")]
    task: Option<usize>,
    /// Score each client's own model on its held-out rows (`partition.holdout`)
    #[arg(long, conflicts_with_all = ["data", "client"])]
    by_client: bool,
    /// For text, how many rows to continue for BLEU; 0 leaves it out
    #[arg(long, value_name = "N", default_value_t = 100)]
    bleu_rows: usize,
    /// Print a line of JSON for each task
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    hardware: Hardware,
}

/// What is scored.
enum Subject<'a> {
    File(&'a Path),
    Own(Box<Federation>),
}

impl Eval {
    pub fn execute(self, registry: &Registry) -> Result<()> {
        let saved = SavedRun::open(&self.dir, registry, &self.hardware.options()?)?;
        let count = saved.model().classes().len();
        if let Some(task) = self.task.filter(|&task| task >= count) {
            let cause = format!("there is no task {task}: the run has {count}, numbered from 0");
            return Err(Error::input(cause).at("--task"));
        }
        let weights = self.which.weights(&saved)?;
        // A new file is scored even where the run's own data is gone.
        let subject = match &self.data {
            Some(file) => Subject::File(file),
            None => Subject::Own(Box::new(saved.federation()?)),
        };
        for task in self.task.map_or(0..count, |task| task..task + 1) {
            let mut report = Report::default();
            if count > 1 {
                report.add("task", task, task.to_string());
            }
            match &subject {
                Subject::File(file) => {
                    let rows = saved.unseen_rows(file, task)?;
                    self.on_rows(&saved, &weights, &rows, task, &mut report)?;
                }
                Subject::Own(all) if self.by_client => {
                    self.on_clients(&saved, &weights, all, task, &mut report)?;
                }
                Subject::Own(all) => self.on_test(&saved, &weights, all, task, &mut report)?,
            }
            terminal::say(report.finish(self.json));
        }
        Ok(())
    }

    fn on_rows(
        &self,
        saved: &SavedRun,
        weights: &Params,
        rows: &Rows,
        task: usize,
        report: &mut Report,
    ) -> Result<()> {
        let score = saved.score(weights, rows, task)?;
        report.percent("accuracy", score.accuracy());
        report.add("loss", score.loss(), format!("{:.4}", score.loss()));
        if !is_language_model(saved.model()) {
            report.add("samples", score.count, score.count.to_string());
            return Ok(());
        }
        let perplexity = score.loss().exp();
        report.add("perplexity", perplexity, format!("{perplexity:.2}"));
        report.add("tokens", score.count, score.count.to_string());
        let pairs = continuations(saved, weights, rows, self.bleu_rows)?;
        if !pairs.is_empty() {
            let vocabulary = Vocabulary::from_artifacts(&saved.artifacts()?)?;
            let in_words =
                |ids: &[u32]| Vec::from_iter(words(&vocabulary.decode(ids)).map(String::from));
            let by_words = bleu(
                pairs
                    .iter()
                    .map(|(own, true_)| (in_words(own), in_words(true_))),
            );
            report.add("bleu", by_words, format!("{by_words:.4}"));
            let by_tokens = bleu(pairs);
            report.add("bleu_over_tokens", by_tokens, format!("{by_tokens:.4}"));
        }
        Ok(())
    }

    fn on_clients(
        &self,
        saved: &SavedRun,
        weights: &Params,
        federation: &Federation,
        task: usize,
        report: &mut Report,
    ) -> Result<()> {
        let holdouts = federation.holdouts(task).iter().enumerate();
        let holdouts: Vec<_> = holdouts.filter(|(_, rows)| !rows.is_empty()).collect();
        let own = self
            .which
            .width
            .is_none()
            .then(|| saved.personal_models())
            .transpose()?;
        let (mut scores, mut clients) = (Vec::<Score>::new(), Vec::new());
        for (client, rows) in holdouts {
            let own = own
                .as_ref()
                .map(|own| own(ClientId::new(client)))
                .transpose()?;
            let score = saved.score(own.as_ref().unwrap_or(weights), rows, task)?;
            let (accuracy, loss, samples) = (score.accuracy(), score.loss(), score.count);
            let shown = format!("{} of {samples}, loss {loss:.4}", percent(accuracy));
            report.lines.push((format!("client {client}"), shown));
            clients.push(
                json!({"client": client, "accuracy": accuracy, "loss": loss, "samples": samples}),
            );
            scores.push(score);
        }
        let Some(personal) = Personal::of(&scores) else {
            let cause = "no client has held-out rows; train with partition.holdout above 0";
            return Err(Error::input(cause).at("--by-client"));
        };
        report.percent("mean", personal.mean);
        report.percent("weighted", personal.weighted);
        report.percent("worst_tenth", personal.worst_tenth);
        report.fields.insert("clients".into(), clients.into());
        Ok(())
    }

    /// The test data; and for one client's model, also that client's held-out rows.
    fn on_test(
        &self,
        saved: &SavedRun,
        weights: &Params,
        federation: &Federation,
        task: usize,
        report: &mut Report,
    ) -> Result<()> {
        let test = federation.test(task);
        let holdout = (self.which.client)
            .and_then(|client| federation.holdouts(task).get(client))
            .filter(|rows| !rows.is_empty());
        if test.is_none() && holdout.is_none() {
            return Err(Error::input(
                "this run has no test data; give a file with --data",
            ));
        }
        if let Some(rows) = test {
            self.on_rows(saved, weights, rows, task, report)?;
        }
        if let Some(rows) = holdout {
            report.percent(
                "holdout_accuracy",
                saved.score(weights, rows, task)?.accuracy(),
            );
        }
        Ok(())
    }
}

/// For up to `count` evenly spaced rows: the greedy continuation of the row's first half, and its
/// true second half.
fn continuations(
    saved: &SavedRun,
    weights: &Params,
    rows: &Rows,
    count: usize,
) -> Result<Vec<(Vec<u32>, Vec<u32>)>> {
    const BATCH: usize = 8;
    let (count, length) = (count.min(rows.len()), rows.schema().input_len());
    let halves = |place: usize| {
        let (mut inputs, mut labels) = (vec![0.0; length], vec![0; length]);
        rows.gather([place * rows.len() / count], &mut inputs, &mut labels, None);
        let mut prompt = vec![inputs[0] as u32];
        prompt.extend(labels.into_iter().take_while(|&label| label != PADDING));
        let truth = prompt.split_off(prompt.len().div_ceil(2));
        (prompt, truth)
    };
    let halves: Vec<_> = (0..count).map(halves).collect();
    let batches = halves.chunks(BATCH).map(|batch| {
        let (model, weights, batch) = (saved.model().clone(), weights.clone(), batch.to_vec());
        move || {
            let mut texts: Vec<_> = batch.iter().map(|(prompt, _)| prompt.clone()).collect();
            for _ in 0..batch
                .iter()
                .map(|(_, truth)| truth.len())
                .max()
                .unwrap_or(0)
            {
                extend(&model, &weights, &mut texts, likeliest)?;
            }
            let pairs = texts.iter().zip(batch);
            let pairs = pairs.map(|(text, (prompt, truth))| {
                (text[prompt.len()..][..truth.len()].to_vec(), truth)
            });
            Ok(pairs.collect::<Vec<_>>())
        }
    });
    Ok(saved.pool().map(batches)?.concat())
}

fn percent(share: f64) -> String {
    format!("{:.2}%", 100.0 * share)
}

/// Results, both for reading and as JSON.
#[derive(Default)]
struct Report {
    lines: Vec<(String, String)>,
    fields: Map<String, Value>,
}

impl Report {
    fn add(&mut self, key: &str, value: impl Into<Value>, shown: String) {
        self.fields.insert(key.into(), value.into());
        self.lines.push((key.replace('_', " "), shown));
    }

    fn percent(&mut self, key: &str, share: f64) {
        self.add(key, share, percent(share));
    }

    fn finish(self, json: bool) -> String {
        if json {
            return Value::Object(self.fields).to_string();
        }
        let width = self
            .lines
            .iter()
            .map(|(label, _)| label.len())
            .max()
            .unwrap_or(0);
        let lines = (self.lines.iter()).map(|(label, value)| format!("{label:width$}  {value}"));
        lines.collect::<Vec<_>>().join("\n")
    }
}
