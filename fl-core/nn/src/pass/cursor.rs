use std::collections::VecDeque;
use std::sync::Arc;

use fl_base::Stream;
use fl_base::data::Rows;

use super::Tables;
use crate::Device;

/// Which rows come next in batches, epoch after epoch.
pub(crate) struct Cursor {
    pub rows: Rows,
    pub device: Device,
    pub tables: Arc<Tables>,
    pub batch_rows: usize,
    /// The batches that are yet to be loaded.
    pub remaining: usize,
    pub shuffle: Option<Stream>,
    pub augment: Option<Stream>,
    /// What the layers will draw their dropout masks' keys from, and how many for each batch.
    pub keys: Option<(Stream, usize)>,
    /// The positions that this epoch has yet to visit.
    pub epoch: VecDeque<usize>,
}

impl Cursor {
    pub fn next_positions(&mut self) -> Vec<usize> {
        if self.epoch.is_empty() {
            self.epoch = match &mut self.shuffle {
                Some(stream) => stream.permutation(self.rows.len()).into(),
                None => (0..self.rows.len()).collect(),
            };
        }
        self.remaining -= 1;
        (self.epoch.drain(..self.batch_rows.min(self.epoch.len()))).collect()
    }
}
