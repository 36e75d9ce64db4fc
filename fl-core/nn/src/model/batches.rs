use std::collections::VecDeque;
use std::time::Instant;

use fl_base::Stream;
use fl_base::data::Rows;

use crate::Device;
use crate::executor::Executor;
use crate::pass::Batch;

/// Batches of some rows, epoch after epoch. The last of an epoch may be short.
pub struct Batches {
    rows: Rows,
    device: Device,
    batch_rows: usize,
    /// The batches that are yet to be loaded.
    remaining: usize,
    pub(crate) shuffle: Option<Stream>,
    pub(crate) augment: Option<Stream>,
    /// The positions that this epoch has yet to visit.
    epoch: VecDeque<usize>,
    loaded: std::vec::IntoIter<Batch>,
    pub(crate) seconds: f64,
}

impl Batches {
    /// `count` batches, in order and not augmented.
    pub(crate) fn new(rows: &Rows, device: &Device, batch_rows: usize, count: usize) -> Self {
        Self {
            rows: rows.clone(),
            device: device.clone(),
            batch_rows,
            remaining: count,
            shuffle: None,
            augment: None,
            epoch: VecDeque::new(),
            loaded: Default::default(),
            seconds: 0.0,
        }
    }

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
        let (schema, executor) = (self.rows.schema(), Executor::of(&self.device));
        let (input_len, label_len) = (schema.input_len(), schema.label_len());
        let (mut positions, mut ends) = (Vec::new(), Vec::new());
        while self.remaining > 0 && positions.len() * input_len < executor.load_size() {
            positions.extend(self.next_positions());
            ends.push(positions.len());
        }
        let mut labels = vec![0; positions.len() * label_len];
        let inputs = self.device.matrix([positions.len(), input_len], |inputs| {
            (self.rows).gather(
                positions.iter().copied(),
                inputs,
                &mut labels,
                self.augment.as_mut(),
            );
        });
        let loaded = Batch {
            device: self.device.clone(),
            inputs,
            labels,
            targets: None,
            positions,
        };
        self.loaded = executor.divide(loaded, &ends).into_iter();
    }
}

impl Iterator for Batches {
    type Item = Batch;

    fn next(&mut self) -> Option<Batch> {
        if self.loaded.len() == 0 && self.remaining > 0 {
            let start = Instant::now();
            self.load();
            self.seconds += start.elapsed().as_secs_f64();
        }
        self.loaded.next()
    }
}
