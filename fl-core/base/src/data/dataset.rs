//! Labelled rows and their shape.

use serde::{Deserialize, Serialize};

use super::{Augmentation, Graph};
use crate::{Error, Result, Stream};

/// The label of a position that holds no token. Losses and scores leave it out.
pub const PADDING: u32 = u32::MAX;

/// What one row gives a model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Input {
    /// Numbers of this shape, with one label: `[features]`, or `[channels, height, width]`.
    Features(Vec<usize>),
    /// This many token ids, each labelled with the token after it. The classes are the vocabulary,
    /// and padding comes only at the end of a row.
    Tokens(usize),
    /// This many numbers of a node in a [`Graph`], with one label. All nodes are training rows,
    /// and their roles say whose labels may be trained on.
    Nodes(usize),
}

/// The shape of every row in a data set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Schema {
    /// What a row gives a model.
    pub input: Input,
    /// Labels are below this.
    pub classes: usize,
}

impl Schema {
    /// Rows of `input`, with labels below `classes`.
    pub fn new(input: Input, classes: usize) -> Self {
        Self { input, classes }
    }

    /// The numbers in one row's input.
    pub fn input_len(&self) -> usize {
        match &self.input {
            Input::Features(shape) => shape.iter().product(),
            Input::Tokens(length) | Input::Nodes(length) => *length,
        }
    }

    /// Whether each row is of one class, as a row of text is not.
    pub fn has_classes(&self) -> bool {
        !matches!(self.input, Input::Tokens(_))
    }

    /// The labels in one row.
    pub fn label_len(&self) -> usize {
        match &self.input {
            Input::Features(_) | Input::Nodes(_) => 1,
            Input::Tokens(length) => *length,
        }
    }
}

/// Labelled rows, stored once however many clients hold them.
///
/// ```
/// use fl_core::data::{Dataset, Input, Schema};
///
/// /// The numbers below 100, labelled odd or even.
/// struct Parity(Schema);
///
/// impl Dataset for Parity {
///     fn schema(&self) -> &Schema { &self.0 }
///     fn len(&self) -> usize { 100 }
///     fn input(&self, row: usize, out: &mut [f32]) { out[0] = row as f32 }
///     fn labels(&self, row: usize, out: &mut [u32]) { out[0] = row as u32 % 2 }
/// }
///
/// assert_eq!(Parity(Schema::new(Input::Features(vec![1]), 2)).class(7), 1);
/// ```
pub trait Dataset: Send + Sync {
    /// The shape of every row.
    fn schema(&self) -> &Schema;

    /// The number of rows, at most `u32::MAX`.
    fn len(&self) -> usize;

    /// Writes a row's [`Schema::input_len`] numbers, scaled. Token ids are written as floats,
    /// which hold them exactly.
    fn input(&self, row: usize, out: &mut [f32]);

    /// Writes a row's [`Schema::label_len`] labels.
    fn labels(&self, row: usize, out: &mut [u32]);

    /// Writes a row's input as training sees it: cropped and flipped, say, by draws from `stream`.
    fn augment(&self, row: usize, out: &mut [f32], _stream: &mut Stream) {
        self.input(row, out);
    }

    /// What [`augment`](Self::augment) does. If that is known, training keeps the rows on a GPU.
    fn augmentation(&self) -> Augmentation {
        Augmentation::Custom
    }

    /// The edges among the rows, if they are [`Input::Nodes`].
    fn graph(&self) -> Option<&Graph> {
        None
    }

    /// Whether there are no rows.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The class that partitions and tasks go by: the label, or 0 for a row of text.
    fn class(&self, row: usize) -> u32 {
        let mut label = [0];
        if self.schema().has_classes() {
            self.labels(row, &mut label);
        }
        label[0]
    }

    /// A hash that changes when the rows do, so that no run goes on with other data.
    fn fingerprint(&self) -> [u8; 32] {
        let mut input = vec![0.0f32; self.schema().input_len()];
        let mut labels = vec![0; self.schema().label_len()];
        let mut hasher = blake3::Hasher::new();
        for row in 0..self.len() {
            self.input(row, &mut input);
            self.labels(row, &mut labels);
            hasher.update(bytemuck::cast_slice(&input));
            hasher.update(bytemuck::cast_slice(&labels));
        }
        hasher.finalize().into()
    }
}

/// The plainest [`Dataset`]: inputs and labels, row after row.
#[derive(Clone, Debug)]
pub struct InMemory {
    schema: Schema,
    inputs: Vec<f32>,
    labels: Vec<u32>,
}

impl InMemory {
    /// Checks that `inputs` and `labels` make whole rows of `schema`.
    pub fn new(schema: Schema, inputs: Vec<f32>, labels: Vec<u32>) -> Result<Self> {
        let (width, targets) = (schema.input_len(), schema.label_len());
        let rows = labels.len() / targets.max(1);
        if width == 0 || inputs.len() != rows * width || labels.len() != rows * targets {
            return Err(Error::input(format!(
                "{} inputs and {} labels do not make rows of {width} and {targets}",
                inputs.len(),
                labels.len()
            )));
        }
        let padded = matches!(schema.input, Input::Tokens(_));
        let valid = |label: u32| (label as usize) < schema.classes || padded && label == PADDING;
        if let Some(label) = labels.iter().find(|&&label| !valid(label)) {
            let classes = schema.classes;
            return Err(Error::input(format!(
                "label {label} is not one of {classes} classes"
            )));
        }
        Ok(Self {
            schema,
            inputs,
            labels,
        })
    }

    /// Rows with no labels, for [a server](super::Source::load_for_server).
    pub fn unlabelled(schema: Schema, inputs: Vec<f32>) -> Result<Self> {
        let count = inputs.len() / schema.input_len().max(1) * schema.label_len();
        let mut rows = Self::new(schema, inputs, vec![0; count])?;
        rows.labels.fill(PADDING);
        Ok(rows)
    }
}

impl Dataset for InMemory {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn len(&self) -> usize {
        self.labels.len() / self.schema.label_len()
    }

    fn input(&self, row: usize, out: &mut [f32]) {
        out.copy_from_slice(&self.inputs[row * out.len()..][..out.len()]);
    }

    fn labels(&self, row: usize, out: &mut [u32]) {
        out.copy_from_slice(&self.labels[row * out.len()..][..out.len()]);
    }

    fn augmentation(&self) -> Augmentation {
        Augmentation::None
    }

    fn fingerprint(&self) -> [u8; 32] {
        let mut hasher = blake3::Hasher::new();
        hasher.update(bytemuck::cast_slice(&self.inputs));
        hasher.update(bytemuck::cast_slice(&self.labels));
        hasher.finalize().into()
    }
}
