//! The files that grow by a round at a time. A checkpoint holds their lengths, and resuming cuts
//! them back to those, so no line is lost or doubled.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use fl_core::{Error, Result};
use serde::Serialize;

use super::{CLIENTS, ROUNDS, RunFolder, tensorboard};
use crate::store::atomic;
use crate::{ClientRecord, RoundRecord};

struct Log {
    path: PathBuf,
    file: File,
    length: u64,
}

impl Log {
    fn open(path: PathBuf, length: u64) -> Result<Self> {
        path.parent().map_or(Ok(()), atomic::create_folder)?;
        let open = || -> io::Result<File> {
            let file = File::options().create(true).append(true).open(&path)?;
            file.set_len(length)?;
            Ok(file)
        };
        let file = open().map_err(|cause| Error::writing(&path, cause))?;
        Ok(Self { path, file, length })
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let written = self.file.write_all(bytes);
        written.map_err(|cause| Error::writing(&self.path, cause))?;
        self.length += bytes.len() as u64;
        Ok(())
    }
}

/// `rounds.jsonl`, `clients.jsonl` and, if asked for, TensorBoard's events.
pub(crate) struct Logs(Vec<Log>);

impl Logs {
    fn paths(folder: &RunFolder) -> impl Iterator<Item = PathBuf> {
        let names = [ROUNDS, CLIENTS, tensorboard::FILE];
        names.map(|name| folder.file(name)).into_iter()
    }

    /// Checks that the logs hold all that a checkpoint saw.
    pub fn check(folder: &RunFolder, lengths: &[u64]) -> Result<()> {
        for (path, &length) in Self::paths(folder).zip(lengths) {
            if path.metadata().map_or(0, |file| file.len()) < length {
                let cause = format!("{} is shorter than it was", path.display());
                return Err(Error::failed(cause));
            }
        }
        Ok(())
    }

    /// Opens the logs, cut back to `lengths`; to nothing where there is none.
    pub fn open(folder: &RunFolder, lengths: &[u64], tensorboard: bool) -> Result<Self> {
        let lengths = lengths.iter().copied().chain(std::iter::repeat(0));
        let paths = Self::paths(folder).take(2 + usize::from(tensorboard));
        let logs = paths.zip(lengths).map(|(path, n)| Log::open(path, n));
        logs.collect::<Result<_>>().map(Self)
    }

    pub fn append(
        &mut self,
        round: &RoundRecord,
        mut clients: impl Iterator<Item = ClientRecord>,
    ) -> Result<()> {
        // Some at a time, since a cohort can have millions.
        loop {
            match &Vec::from_iter(clients.by_ref().take(1024))[..] {
                [] => break,
                some => self.0[1].append(&json_lines(some)?)?,
            }
        }
        self.0[0].append(&json_lines(std::slice::from_ref(round))?)?;
        match self.0.get_mut(2) {
            Some(events) => events.append(&tensorboard::events(round, events.length == 0)),
            None => Ok(()),
        }
    }

    /// Waits until the logs are on the disk, and gives their lengths.
    pub fn sync(&self) -> Result<Vec<u64>> {
        let sync = |log: &Log| match log.file.sync_data() {
            Ok(()) => Ok(log.length),
            Err(cause) => Err(Error::writing(&log.path, cause)),
        };
        self.0.iter().map(sync).collect()
    }
}

fn json_lines(records: &[impl Serialize]) -> Result<Vec<u8>> {
    let mut lines = Vec::with_capacity(512 * records.len());
    for record in records {
        serde_json::to_writer(&mut lines, record).map_err(Error::failed)?;
        lines.push(b'\n');
    }
    Ok(lines)
}
