//! The BLEU of a language model's continuations.

use fl_core::data::{PADDING, Rows};
use fl_core::{Params, Result};
use fl_data::{Vocabulary, bleu, words};
use fl_engine::SavedRun;

use super::Report;
use crate::commands::generate::{extend, likeliest};

/// Reports BLEU over words and over tokens, on up to `count` of `rows`.
pub fn add(
    saved: &SavedRun,
    weights: &Params,
    rows: &Rows,
    count: usize,
    report: &mut Report,
) -> Result<()> {
    let pairs = continuations(saved, weights, rows, count)?;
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
