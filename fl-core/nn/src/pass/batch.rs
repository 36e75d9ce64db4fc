use std::ops::Range;
use std::sync::Arc;

use burn::tensor::kind::Basic;
use burn::tensor::{Int, Tensor};
use fl_base::data::PADDING;

use crate::backend::{Device, upload_integers};

/// The rows of one step.
pub struct Batch {
    pub(crate) device: Device,
    pub(crate) values: Values,
    pub(crate) labels: Vec<u32>,
    /// The targets, row after row, if the labels are no classes.
    pub(crate) numbers: Vec<f32>,
    pub(crate) positions: Vec<usize>,
}

pub(crate) enum Values {
    /// The inputs.
    Own(Tensor<2>),
    Shared(Share),
}

impl Batch {
    /// One of no rows, for what takes a batch and does not look at it.
    pub(crate) fn empty(device: &Device) -> Self {
        let (labels, numbers, positions) = Default::default();
        let values = Values::Own(Tensor::zeros([1, 1], &device.burn()));
        Self {
            device: device.clone(),
            values,
            labels,
            numbers,
            positions,
        }
    }

    /// The inputs, as `[rows, numbers]`.
    pub fn inputs(&self) -> Tensor<2> {
        match &self.values {
            Values::Own(inputs) => inputs.clone(),
            Values::Shared(it) => (it.loaded.inputs.clone()).narrow(0, it.places.start, it.rows),
        }
    }

    /// The labels, row after row. Text has one for each position, which may be [`PADDING`], as
    /// is that of a row with no label.
    pub fn labels(&self) -> &[u32] {
        &self.labels
    }

    /// The labels on the device, with −1 for padding.
    pub fn targets(&self) -> Tensor<1, Int> {
        match &self.values {
            Values::Own(inputs) => {
                upload_integers(self.labels.iter().map(signed).collect(), &inputs.device())
            }
            Values::Shared(it) => {
                (it.loaded.targets.clone()).narrow(0, it.labels().start, self.labels.len())
            }
        }
    }

    /// The targets on the device, as `[rows, targets]`, if the labels are no classes. Those of a
    /// row with no label are 0.
    pub fn target_values(&self) -> Option<Tensor<2>> {
        match &self.values {
            _ if self.numbers.is_empty() => None,
            Values::Own(_) => {
                let shape = [self.rows(), self.numbers.len() / self.rows()];
                Some(
                    self.device
                        .matrix(shape, |it| it.copy_from_slice(&self.numbers)),
                )
            }
            Values::Shared(it) => Some(it.loaded.numbers.clone()?.narrow(
                0,
                it.places.start,
                it.rows,
            )),
        }
    }

    /// Where it is.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Where each row is among the rows that the batches are drawn from.
    pub fn positions(&self) -> &[usize] {
        &self.positions
    }

    /// How many rows there are.
    pub fn rows(&self) -> usize {
        self.positions.len()
    }

    /// How many labels there are, padding left out.
    pub fn count(&self) -> usize {
        self.labels
            .iter()
            .filter(|&&label| label != PADDING)
            .count()
    }
}

pub(crate) fn signed(label: &u32) -> i64 {
    match *label {
        PADDING => -1,
        label => label.into(),
    }
}

/// The batches of several steps and clients on a device, step after step. A step's batches are
/// filled up to one size with copies of their last rows, so that they lie as a stack takes them.
pub(crate) struct Loaded {
    pub inputs: Tensor<2>,
    /// With −1 for padding, and for the labels of copies.
    pub targets: Tensor<1, Int>,
    pub label_len: usize,
    /// The targets, if the labels are no classes.
    pub numbers: Option<Tensor<2>>,
    /// For each row, 0 if it is a copy and otherwise 1.
    pub present: Tensor<1, Int>,
    /// The keys that each batch's dropout masks are expected to have, sent ahead to spare a copy.
    pub keys: Option<Tensor<1, Int>>,
}

/// One batch among those.
#[derive(Clone)]
pub(crate) struct Share {
    pub loaded: Arc<Loaded>,
    /// Its rows, and then its copies.
    pub places: Range<usize>,
    pub rows: usize,
    pub keys: Vec<u32>,
    pub first_key: usize,
}

impl Share {
    fn labels(&self) -> Range<usize> {
        let each = self.loaded.label_len;
        self.places.start * each..self.places.end * each
    }

    pub fn inputs(all: &[&Self]) -> Tensor<2> {
        gather(all.iter().map(|it| (&it.loaded.inputs, it.places.clone())))
    }

    pub fn targets(all: &[&Self]) -> Tensor<1, Int> {
        gather(all.iter().map(|it| (&it.loaded.targets, it.labels())))
    }

    /// `None` if no row is a copy.
    pub fn present(all: &[&Self]) -> Option<Tensor<1, Int>> {
        let parts = all.iter().map(|it| (&it.loaded.present, it.places.clone()));
        (all.iter().any(|it| it.rows < it.places.len())).then(|| gather(parts))
    }

    /// `None` if any was loaded without keys.
    pub fn keys(all: &[&Self]) -> Option<Tensor<1, Int>> {
        let parts = all.iter().map(|it| {
            Some((
                it.loaded.keys.as_ref()?,
                it.first_key..it.first_key + it.keys.len(),
            ))
        });
        Some(gather(parts.collect::<Option<Vec<_>>>()?.into_iter()))
    }
}

/// Rows of tensors, one after another. They are copied only if they do not lie so already.
fn gather<'a, const D: usize, K: Basic + 'a>(
    parts: impl Iterator<Item = (&'a Tensor<D, K>, Range<usize>)>,
) -> Tensor<D, K> {
    let mut runs: Vec<(&Tensor<D, K>, Range<usize>)> = Vec::new();
    for (tensor, rows) in parts {
        match runs.last_mut() {
            Some((last, run)) if std::ptr::eq(*last, tensor) && run.end == rows.start => {
                run.end = rows.end;
            }
            _ => runs.push((tensor, rows)),
        }
    }
    let narrow =
        |(all, run): (&Tensor<D, K>, Range<_>)| all.clone().narrow(0, run.start, run.len());
    let mut runs: Vec<_> = runs.into_iter().map(narrow).collect();
    if runs.len() == 1 {
        runs.remove(0)
    } else {
        Tensor::cat(runs, 0)
    }
}
