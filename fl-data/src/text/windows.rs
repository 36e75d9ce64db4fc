//! Runs of tokens as rows.

use std::ops::Range;

use fl_core::data::{Augmentation, Dataset, Input, PADDING, Schema};

/// Windows that lie end to end, so that each token is a label once. A run's last is padded.
pub struct Windows {
    schema: Schema,
    tokens: Vec<u32>,
    /// Each row's inputs. Its labels are one token further on.
    rows: Vec<Range<usize>>,
    /// For each row, the tokens of its prompt; none, if the runs have no prompts.
    prompts: Vec<usize>,
}

/// Tokens that follow one another, of which the first `prompt` are not scored. A run with a prompt
/// must fit in one row.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub tokens: &'a [u32],
    pub prompt: usize,
}

impl Windows {
    pub fn new<'a>(runs: impl Iterator<Item = Run<'a>>, length: usize, classes: usize) -> Self {
        let (mut tokens, mut rows, mut prompts) = (Vec::new(), Vec::new(), Vec::new());
        for Run {
            tokens: run,
            prompt,
        } in runs.filter(|run| run.tokens.len() > 1)
        {
            prompts.extend((prompt > 0).then_some(prompt));
            let (first, last) = (tokens.len(), tokens.len() + run.len() - 1);
            let starts = (first..last).step_by(length);
            rows.extend(starts.map(|start| start..last.min(start + length)));
            tokens.extend(run);
        }
        Self {
            schema: Schema::new(Input::Tokens(length), classes),
            tokens,
            rows,
            prompts,
        }
    }

    /// The rows that a run of this many tokens gives.
    pub fn count(tokens: usize, length: usize) -> usize {
        tokens.saturating_sub(1).div_ceil(length)
    }
}

impl Dataset for Windows {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn augmentation(&self) -> Augmentation {
        Augmentation::None
    }

    fn len(&self) -> usize {
        self.rows.len()
    }

    fn input(&self, row: usize, out: &mut [f32]) {
        out.fill(0.0);
        for (out, &token) in out.iter_mut().zip(&self.tokens[self.rows[row].clone()]) {
            *out = token as f32;
        }
    }

    fn labels(&self, row: usize, out: &mut [u32]) {
        let Range { start, end } = self.rows[row];
        let (labels, padding) = out.split_at_mut(end - start);
        labels.copy_from_slice(&self.tokens[start + 1..=end]);
        labels[..self.prompt_len(row).map_or(0, |it| it - 1)].fill(PADDING);
        padding.fill(PADDING);
    }

    fn prompt_len(&self, row: usize) -> Option<usize> {
        self.prompts.get(row).copied()
    }
}
