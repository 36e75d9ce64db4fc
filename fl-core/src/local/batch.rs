use std::collections::VecDeque;
use std::time::Instant;

use burn::tensor::{Int, Tensor, TensorData};

use crate::data::{PADDING, Rows};
use crate::{Device, Stream};

/// A GPU is sent about this many input values at a time, since each transfer waits for it.
const PIECE_VALUES: usize = 16 << 20;

/// The rows of one step.
pub struct Batch {
    inputs: Tensor<2>,
    labels: Vec<u32>,
    /// On a GPU, the labels that went over with the inputs.
    targets: Option<Tensor<1, Int>>,
    rows: usize,
}

impl Batch {
    /// The inputs, as `[rows, numbers]`.
    pub fn inputs(&self) -> Tensor<2> {
        self.inputs.clone()
    }

    /// The labels, row after row. Text has one for each position, which may be [`PADDING`].
    pub fn labels(&self) -> &[u32] {
        &self.labels
    }

    /// The labels on the device, with −1 for padding.
    pub fn targets(&self) -> Tensor<1, Int> {
        self.targets
            .clone()
            .unwrap_or_else(|| targets(&self.labels, &self.inputs.device()))
    }

    /// Whether it is for the CPU's own kernels.
    pub(crate) fn is_host(&self) -> bool {
        self.targets.is_none()
    }

    /// How many rows there are.
    pub fn rows(&self) -> usize {
        self.rows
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

/// A client's batches, epoch after epoch.
pub(super) struct Batches {
    pub(super) rows: Rows,
    pub(super) device: Device,
    pub(super) batch_rows: usize,
    /// The batches that are yet to be loaded.
    pub(super) remaining: usize,
    pub(super) shuffle: Option<Stream>,
    pub(super) augment: Option<Stream>,
    /// The positions that this epoch has yet to visit.
    pub(super) epoch: VecDeque<usize>,
    pub(super) loaded: VecDeque<Batch>,
    pub(super) seconds: f64,
}

impl Batches {
    fn next_positions(&mut self) -> impl Iterator<Item = usize> {
        if self.epoch.is_empty() {
            self.epoch = match &mut self.shuffle {
                Some(stream) => stream.permutation(self.rows.len()).into(),
                None => (0..self.rows.len()).collect(),
            };
        }
        self.remaining -= 1;
        self.epoch.drain(..self.batch_rows.min(self.epoch.len()))
    }

    fn load(&mut self) {
        let (input_len, label_len) = (
            self.rows.schema().input_len(),
            self.rows.schema().label_len(),
        );
        let wanted = if self.device.is_host() {
            1
        } else {
            PIECE_VALUES
        };
        let (mut positions, mut ends) = (Vec::new(), Vec::new());
        while self.remaining > 0 && positions.len() * input_len < wanted {
            positions.extend(self.next_positions());
            ends.push(positions.len());
        }
        let rows = positions.len();
        let mut labels = vec![0; rows * label_len];
        let inputs = self.device.matrix([rows, input_len], |inputs| {
            self.rows
                .gather(positions, inputs, &mut labels, self.augment.as_mut());
        });
        if self.device.is_host() {
            return self.loaded.push_back(Batch {
                inputs,
                labels,
                targets: None,
                rows,
            });
        }
        let targets = targets(&labels, &self.device.burn());
        let mut start = 0;
        for end in ends {
            let rows = end - start;
            self.loaded.push_back(Batch {
                inputs: inputs.clone().narrow(0, start, rows),
                labels: labels[start * label_len..end * label_len].to_vec(),
                targets: Some(
                    targets
                        .clone()
                        .narrow(0, start * label_len, rows * label_len),
                ),
                rows,
            });
            start = end;
        }
    }
}

impl Iterator for Batches {
    type Item = Batch;

    fn next(&mut self) -> Option<Batch> {
        if self.loaded.is_empty() && self.remaining > 0 {
            let start = Instant::now();
            self.load();
            self.seconds += start.elapsed().as_secs_f64();
        }
        self.loaded.pop_front()
    }
}
