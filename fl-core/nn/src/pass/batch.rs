use burn::tensor::{Int, Tensor, TensorData};
use fl_base::data::PADDING;

use crate::Device;

/// The rows of one step.
pub struct Batch {
    pub(crate) device: Device,
    pub(crate) inputs: Tensor<2>,
    pub(crate) labels: Vec<u32>,
    /// The labels on the device, if they went over with the inputs.
    pub(crate) targets: Option<Tensor<1, Int>>,
    pub(crate) positions: Vec<usize>,
}

impl Batch {
    /// The inputs, as `[rows, numbers]`.
    pub fn inputs(&self) -> Tensor<2> {
        self.inputs.clone()
    }

    /// The labels, row after row. Text has one for each position, which may be [`PADDING`], as
    /// is that of a row with no label.
    pub fn labels(&self) -> &[u32] {
        &self.labels
    }

    /// The labels on the device, with −1 for padding.
    pub fn targets(&self) -> Tensor<1, Int> {
        self.targets
            .clone()
            .unwrap_or_else(|| targets(&self.labels, &self.inputs.device()))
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

fn targets(labels: &[u32], device: &burn::tensor::Device) -> Tensor<1, Int> {
    let signed = labels.iter().map(|&label| {
        if label == PADDING {
            -1
        } else {
            i64::from(label)
        }
    });
    Tensor::from_data(TensorData::new(signed.collect(), [labels.len()]), device)
}
