//! Requests and replies that wait on a node: in memory up to a budget, and on disk past it.

use std::borrow::Cow;
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fl_core::{Error, Result};
use tempfile::{NamedTempFile, TempPath};

const BUDGET: usize = 128 << 20;
static IN_MEMORY: AtomicUsize = AtomicUsize::new(0);

pub struct Spooled {
    bytes: Vec<u8>,
    file: Option<TempPath>,
}

impl Spooled {
    /// The message that crosses the budget still stays in memory, so one of any size does.
    pub fn new(bytes: Vec<u8>) -> Result<Self> {
        if IN_MEMORY.load(Relaxed) < BUDGET {
            IN_MEMORY.fetch_add(bytes.len(), Relaxed);
            return Ok(Self { bytes, file: None });
        }
        let written =
            NamedTempFile::new().and_then(|mut file| file.write_all(&bytes).map(|()| file));
        let file = written.map_err(|cause| Error::writing(&std::env::temp_dir(), cause))?;
        Ok(Self {
            bytes: Vec::new(),
            file: Some(file.into_temp_path()),
        })
    }

    pub fn read(&self) -> Result<Cow<'_, [u8]>> {
        let Some(path) = &self.file else {
            return Ok(Cow::Borrowed(&self.bytes));
        };
        let bytes = std::fs::read(path).map(Cow::Owned);
        bytes.map_err(|cause| Error::failed(cause).at(path.display()))
    }

    pub fn into_bytes(mut self) -> Result<Vec<u8>> {
        IN_MEMORY.fetch_sub(self.bytes.len(), Relaxed);
        match self.file {
            Some(_) => self.read().map(Cow::into_owned),
            None => Ok(std::mem::take(&mut self.bytes)),
        }
    }
}

impl Drop for Spooled {
    fn drop(&mut self) {
        IN_MEMORY.fetch_sub(self.bytes.len(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_past_the_budget_goes_to_disk_until_there_is_room_again() -> Result<()> {
        let large = Spooled::new(vec![0; BUDGET])?;
        let small = Spooled::new(vec![1, 2, 3])?;
        assert!(large.file.is_none() && small.file.is_some());
        assert_eq!(small.into_bytes()?, [1, 2, 3]);
        assert_eq!(large.into_bytes()?.len(), BUDGET);
        assert!(Spooled::new(vec![4])?.file.is_none());
        Ok(())
    }
}
