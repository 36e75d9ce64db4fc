//! `fl generate`.

use std::path::PathBuf;

use clap::Args;
use fl_core::data::Input;
use fl_core::{Error, Model, Params, Registry, Result, Stream};
use fl_data::Vocabulary;

use super::which::Which;
use crate::flags::Hardware;
use crate::terminal;

#[derive(Args)]
pub struct Generate {
    /// The folder of a finished run on text
    dir: PathBuf,
    /// The text to continue
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: String,
    /// How many tokens to add
    #[arg(long, value_name = "N", default_value_t = 200)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    tokens: u32,
    /// 0 always takes the likeliest token; 1 draws from the model's own distribution
    #[arg(
        long,
        value_name = "T",
        default_value_t = 0.0,
        allow_negative_numbers = true
    )]
    temperature: f64,
    /// The seed of the draws
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    hardware: Hardware,
}

impl Generate {
    pub fn execute(self, registry: &Registry) -> Result<()> {
        let temperature = self.temperature;
        if !(temperature.is_finite() && temperature >= 0.0) {
            let cause = format!("must be a number of at least 0, found {temperature}");
            return Err(Error::input(cause).at("--temperature"));
        }
        let saved = self
            .which
            .open(&self.dir, registry, &self.hardware.options()?)?;
        if !is_language_model(saved.model()) {
            let cause = "this run was not on text, so its model continues none; see `fl eval`";
            return Err(Error::input(cause).at(self.dir.display()));
        }
        let vocabulary = Vocabulary::from_artifacts(&saved.artifacts()?)?;
        let prompt = vocabulary.encode(&self.prompt);
        let unknown = prompt
            .iter()
            .filter(|&&id| id == Vocabulary::UNKNOWN)
            .count();
        if prompt.is_empty() {
            return Err(Error::input("give at least one token to continue").at("--prompt"));
        } else if unknown > 0 {
            tracing::warn!(
                "the vocabulary lacks {unknown} of the prompt's {} tokens",
                prompt.len()
            );
        }

        let weights = self.which.weights(&saved)?;
        let mut stream = Stream::new(self.seed).purpose("generate");
        let mut texts = [prompt.clone()];
        for _ in 0..self.tokens {
            extend(saved.model(), &weights, &mut texts, |logits| {
                match temperature > 0.0 {
                    true => draw(logits, temperature, &mut stream),
                    false => likeliest(logits),
                }
            })?;
        }
        // Decoding would lose the prompt's case, spacing and unknown words.
        let (whole, start) = (vocabulary.decode(&texts[0]), vocabulary.decode(&prompt));
        terminal::say(format!("{}{}", self.prompt, &whole[start.len()..]));
        Ok(())
    }
}

pub fn is_language_model(model: &Model) -> bool {
    matches!(model.schema().input, Input::Tokens(_))
}

/// Adds to each text the token that `pick` chooses from the logits after its last window. The
/// token that stands for all unknown ones is never chosen.
pub fn extend(
    model: &Model,
    weights: &Params,
    texts: &mut [Vec<u32>],
    mut pick: impl FnMut(&[f32]) -> usize,
) -> Result<()> {
    let (length, classes) = (model.schema().input_len(), model.schema().classes);
    let mut inputs = vec![0.0; texts.len() * length];
    for (row, text) in inputs.chunks_mut(length).zip(&*texts) {
        let window = &text[text.len().saturating_sub(length)..];
        (row.iter_mut().zip(window)).for_each(|(input, &id)| *input = id as f32);
    }
    let mut logits = model.logits(weights, &inputs, texts.len(), 0)?;
    for (row, text) in logits.chunks_mut(length * classes).zip(texts) {
        let logits = &mut row[(text.len().min(length) - 1) * classes..][..classes];
        logits[Vocabulary::UNKNOWN as usize] = f32::NEG_INFINITY;
        text.push(pick(logits) as u32);
    }
    Ok(())
}

/// The place of the largest logit; of equal ones, the first.
pub fn likeliest(logits: &[f32]) -> usize {
    (0..logits.len()).fold(
        0,
        |best, id| if logits[id] > logits[best] { id } else { best },
    )
}

/// A draw from the softmax of `logits` / `temperature`.
fn draw(logits: &[f32], temperature: f64, stream: &mut Stream) -> usize {
    let best = likeliest(logits);
    let weight = |logit: &f32| (f64::from(logit - logits[best]) / temperature).exp();
    let mut rest = stream.uniform() * logits.iter().map(weight).sum::<f64>();
    let drawn = logits.iter().position(|logit| {
        rest -= weight(logit);
        rest < 0.0
    });
    drawn.unwrap_or(best)
}
