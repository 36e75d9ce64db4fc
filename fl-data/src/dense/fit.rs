//! Classes, categories, imputation and scaling, as fitted on the training rows.

use fl_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::samples::{Samples, Values};
use crate::files::{listed, quoted};
use crate::{limits, names};

fl_core::choice! {
    /// How inputs are scaled.
    pub enum Scale {
        /// Not at all.
        None = "none",
        /// To between 0 and 1.
        Unit = "unit",
        /// To a mean of 0 and a deviation of 1, for each column or channel.
        Standard = "standard",
        /// So that each row's magnitudes sum to 1.
        Rows = "rows",
    }
}

fl_core::choice! {
    /// What is done about a missing number.
    pub enum Missing {
        /// The column's mean takes its place.
        Mean = "mean",
        /// The column's median takes its place.
        Median = "median",
        /// Zero takes its place.
        Zero = "zero",
        /// Its row is left out.
        Drop = "drop",
        /// It is refused.
        Error = "error",
    }
}

/// What becomes of one column of a table, or of one channel of an image.
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Feature {
    /// `(x - subtract) / divide`, where a missing x is `fill`.
    Number {
        subtract: f32,
        divide: f32,
        fill: f32,
    },
    /// An input for each category, 1 for the row's own. A missing or new one gives all zeros.
    Category { categories: Vec<String> },
}

/// All that turns a file's rows into a model's. A run saves it, to treat new files alike.
#[derive(Debug, Serialize, Deserialize)]
pub struct Fitted {
    /// The shape of a row in the files.
    pub shape: Vec<usize>,
    pub eight_bit: bool,
    pub classes: Vec<String>,
    pub scale: Scale,
    pub features: Vec<Feature>,
}

impl Fitted {
    pub const ARTIFACT: &str = "preprocessing.json";

    /// Fits on the rows `train`, and notes in `samples` what a user should check.
    pub fn new(samples: &mut Samples, train: &[u32], scale: Scale, fill: Missing) -> Result<Self> {
        let classes = classes(samples, train)?;
        let eight_bit = matches!(samples.values, Values::Bytes(_));
        let white = (eight_bit && samples.is_image()).then(|| samples.white.unwrap_or(255));
        let summaries = match (&samples.values, scale, white) {
            (Values::Floats(values), ..) => summarise(values, &samples.shape, train),
            (Values::Bytes(values), Scale::Standard, _)
            | (Values::Bytes(values), Scale::Unit, None) => {
                summarise(values, &samples.shape, train)
            }
            _ => vec![Summary::EMPTY; samples.shape[0]],
        };
        let feature = |(index, summary): (usize, &Summary)| {
            let present = || column(samples, train, index);
            if let Some(all) = (samples.columns.get(index)).and_then(|it| it.categories.as_ref()) {
                let mut seen = vec![false; all.list().len()];
                present().for_each(|id| seen[id as usize] = true);
                let names = all.list().iter().zip(seen).filter(|(_, seen)| *seen);
                let mut categories: Vec<_> = names.map(|(name, _)| name.clone()).collect();
                names::sort(&mut categories);
                return Feature::Category { categories };
            }
            let (subtract, divide) = match (scale, white) {
                (Scale::Unit, Some(white)) => (0.0, white.into()),
                _ if summary.count == 0 => (0.0, 1.0),
                (Scale::Unit, None) => (summary.least, summary.most - summary.least),
                (Scale::Standard, _) => (summary.mean() as f32, summary.deviation() as f32),
                _ => (0.0, 1.0),
            };
            Feature::Number {
                subtract,
                // A constant column has no spread to divide by.
                divide: if divide.is_normal() { divide } else { 1.0 },
                fill: match fill {
                    Missing::Median => median(present().collect()),
                    Missing::Zero => 0.0,
                    _ => summary.mean() as f32,
                },
            }
        };
        let fitted = Self {
            features: summaries.iter().enumerate().map(feature).collect(),
            shape: samples.shape.clone(),
            eight_bit,
            classes,
            scale,
        };
        limits::values(1, &fitted.input_shape())?;
        let empty = (samples.columns.iter().zip(&summaries)).filter(|(_, it)| it.count == 0);
        let empty = listed(empty.map(|(column, _)| &column.name));
        if !empty.is_empty() {
            samples.note(format!("No training row has a value for {empty}."));
        }
        Ok(fitted)
    }

    /// The shape of a row as a model gets it.
    pub fn input_shape(&self) -> Vec<usize> {
        let inputs = self.features.iter().map(|feature| match feature {
            Feature::Number { .. } => 1,
            Feature::Category { categories } => categories.len(),
        });
        let mut shape = self.shape.clone();
        shape[0] = inputs.sum();
        shape
    }

    /// Whether there is a feature of the right kind for each column or channel of `samples`.
    pub fn suits(&self, samples: &Samples) -> bool {
        let agrees = |(index, feature): (usize, &Feature)| {
            let column = samples.columns.get(index);
            column.is_some_and(|it| it.categories.is_some())
                == matches!(feature, Feature::Category { .. })
        };
        self.shape.first() == Some(&self.features.len())
            && self.features.iter().enumerate().all(agrees)
    }

    /// Renumbers the labels and categories of `samples` as they were fitted.
    pub fn renumber(&self, samples: &mut Samples) -> Result<()> {
        let classes = samples.labels.names.positions_in(&self.classes);
        for label in &mut samples.labels.of_row {
            *label = classes[*label as usize].ok_or_else(|| {
                Error::input(format!(
                    "the label {} is none of the run's classes: {}",
                    quoted(&samples.labels.names.list()[*label as usize]),
                    listed(&self.classes)
                ))
            })?;
        }
        let width = samples.width();
        let Values::Floats(values) = &mut samples.values else {
            return Ok(());
        };
        for (index, (column, feature)) in samples.columns.iter().zip(&self.features).enumerate() {
            let (Some(names), Feature::Category { categories }) = (&column.categories, feature)
            else {
                continue;
            };
            let positions = names.positions_in(categories);
            let cells = values.iter_mut().skip(index).step_by(width);
            for cell in cells.filter(|cell| !cell.is_nan()) {
                *cell = positions[*cell as usize].map_or(f32::NAN, |position| position as f32);
            }
            let new = (names.list().iter().zip(&positions)).filter(|(_, it)| it.is_none());
            let new = listed(new.map(|(name, _)| name));
            if !new.is_empty() {
                samples.notes.push(format!(
                    "In column {}, no training row has {new}, which so count as missing.",
                    quoted(&column.name)
                ));
            }
        }
        Ok(())
    }
}

/// The classes of all the rows, in order.
fn classes(samples: &mut Samples, train: &[u32]) -> Result<Vec<String>> {
    let mut classes = samples.labels.names.list().to_vec();
    let fractional = |name: &&String| names::value(name).is_some_and(|it| it.fract() != 0.0);
    let count = classes.len();
    if let Some(example) = classes.iter().find(fractional)
        && count > 20.min(samples.len() / 2)
    {
        return Err(Error::input(format!(
            "the labels look like measurements, not classes: there are {count}, such as {example}"
        )));
    }
    if count > limits::CLASSES {
        let cause = format!("{count} classes pass the limit of {}", limits::CLASSES);
        return Err(Error::input(cause));
    }
    let mut trained = vec![false; count];
    for &row in train {
        trained[samples.labels.of_row[row as usize] as usize] = true;
    }
    let untrained = (classes.iter().zip(trained)).filter(|(_, trained)| !trained);
    let untrained = listed(untrained.map(|(name, _)| name));
    if !untrained.is_empty() {
        samples.note(format!("No training row has the label {untrained}."));
    }
    names::sort(&mut classes);
    Ok(classes)
}

/// The values of a table's column that are not missing.
fn column<'a>(samples: &'a Samples, rows: &'a [u32], index: usize) -> impl Iterator<Item = f32> {
    let width = samples.width();
    let value = move |&row: &u32| match &samples.values {
        Values::Bytes(values) => values[row as usize * width + index].into(),
        Values::Floats(values) => values[row as usize * width + index],
    };
    rows.iter().map(value).filter(|value| !value.is_nan())
}

fn median(mut values: Vec<f32>) -> f32 {
    let count = values.len();
    let mut rank = |rank| f64::from(*values.select_nth_unstable_by(rank, f32::total_cmp).1);
    match count {
        0 => 0.0,
        _ => rank((count - 1) / 2).midpoint(rank(count / 2)) as f32,
    }
}

/// Sums of distances from the first value, which lose no precision to a large mean.
#[derive(Clone, Copy)]
struct Summary {
    count: usize,
    first: f64,
    sum: f64,
    squares: f64,
    least: f32,
    most: f32,
}

impl Summary {
    const EMPTY: Self = Self {
        count: 0,
        first: 0.0,
        sum: 0.0,
        squares: 0.0,
        least: f32::INFINITY,
        most: f32::NEG_INFINITY,
    };

    fn add(&mut self, value: f32) {
        if value.is_nan() {
            return;
        }
        if self.count == 0 {
            self.first = value.into();
        }
        let distance = f64::from(value) - self.first;
        self.count += 1;
        self.sum += distance;
        self.squares += distance * distance;
        self.least = self.least.min(value);
        self.most = self.most.max(value);
    }

    fn mean(&self) -> f64 {
        self.first + self.sum / self.count.max(1) as f64
    }

    fn deviation(&self) -> f64 {
        let count = self.count.max(1) as f64;
        let variance = self.squares / count - (self.sum / count).powi(2);
        variance.max(0.0).sqrt()
    }
}

/// A summary for each index of the first axis: each column, or each channel.
fn summarise<T: Copy + Into<f32>>(values: &[T], shape: &[usize], rows: &[u32]) -> Vec<Summary> {
    let width: usize = shape.iter().product();
    let mut summaries = vec![Summary::EMPTY; shape[0]];
    for &row in rows {
        let spans = values[row as usize * width..][..width].chunks_exact(width / shape[0]);
        for (summary, span) in summaries.iter_mut().zip(spans) {
            span.iter().for_each(|&value| summary.add(value.into()));
        }
    }
    summaries
}
