//! The files that grow by a round at a time. A checkpoint holds their lengths, and resuming cuts
//! them back to those, so no line is lost or doubled.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use fl_core::{Error, Result};
use same_file::Handle;
use serde::Serialize;

use super::{CLIENTS, ROUNDS, RunFolder, damage, tensorboard};
use crate::store::checkpoint::Checkpoint;
use crate::{ClientRecord, RoundRecord};

const NAMES: [&str; 3] = [ROUNDS, CLIENTS, tensorboard::FILE];

struct Log {
    path: PathBuf,
    file: Handle,
    length: u64,
    hasher: blake3::Hasher,
}

impl Log {
    /// Opens the log, cut back to `length`.
    fn open(folder: &RunFolder, name: &str, length: u64) -> Result<Self> {
        let (path, mut hasher) = (folder.file(name), blake3::Hasher::new());
        (path.parent()).map_or(Ok(()), |it| folder.lock.create_folder(it))?;
        let mut file = folder.lock.open(&path)?;
        let cut = || -> io::Result<Handle> {
            file.set_len(length)?;
            hasher.update_reader(&file)?;
            file.seek(SeekFrom::End(0))?;
            Handle::from_file(file)
        };
        let file = cut().map_err(|cause| Error::writing(&path, cause))?;
        Ok(Self {
            path,
            file,
            length,
            hasher,
        })
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let written = self.file.as_file_mut().write_all(bytes);
        written.map_err(|cause| Error::writing(&self.path, cause))?;
        self.length += bytes.len() as u64;
        self.hasher.update(bytes);
        Ok(())
    }

    /// Waits until the log is on the disk, and gives its length and hash.
    fn sync(&self) -> Result<(u64, String)> {
        let writing = |cause| Error::writing(&self.path, cause);
        if Handle::from_path(&self.path).map_err(writing)? != self.file {
            return Err(Error::writing(
                &self.path,
                "it was replaced while the run went on",
            ));
        }
        self.file.as_file().sync_data().map_err(writing)?;
        Ok((self.length, self.hasher.finalize().to_string()))
    }
}

/// The round of a line of the log `name`, if the line is whole.
fn round_of(name: &str, line: &[u8]) -> Option<usize> {
    match name {
        ROUNDS => Some(serde_json::from_slice::<RoundRecord>(line).ok()?.round),
        _ => Some(serde_json::from_slice::<ClientRecord>(line).ok()?.round),
    }
}

/// The lines of a file's first `length` bytes, as far as they can be read.
fn lines(path: &Path, length: u64) -> impl Iterator<Item = Vec<u8>> + use<> {
    let file = File::open(path).into_iter();
    file.flat_map(move |file| {
        BufReader::new(file.take(length))
            .split(b'\n')
            .map_while(Result::ok)
    })
}

/// Checks that the log number `index` holds all that `checkpoint` saw.
fn check(folder: &RunFolder, index: usize, checkpoint: &Checkpoint) -> Result<()> {
    let (name, path) = (NAMES[index], folder.file(NAMES[index]));
    let length = checkpoint.header.logs.get(index).copied().unwrap_or(0);
    let hash = || -> io::Result<String> {
        let mut hasher = blake3::Hasher::new();
        Ok(hasher
            .update_reader(File::open(&path)?.take(length))?
            .finalize()
            .to_string())
    };
    let is_whole = || match checkpoint
        .sidecar
        .as_ref()
        .and_then(|it| it.logs.get(index))
    {
        Some(sum) => hash().is_ok_and(|found| found == *sum),
        None if name == tensorboard::FILE => true,
        None => lines(&path, length).all(|line| round_of(name, &line).is_some()),
    };
    let fault = match path.metadata() {
        _ if length == 0 => return Ok(()),
        Err(_) => "is missing, but had lines",
        Ok(file) if file.len() < length => "is shorter than it was",
        Ok(_) if is_whole() => return Ok(()),
        Ok(_) => "is damaged, and not as it was",
    };
    Err(Error::failed(format!("{} {fault}", path.display())))
}

/// `rounds.jsonl`, `clients.jsonl` and, if asked for, TensorBoard's events.
pub(crate) struct Logs(Vec<Log>);

impl Logs {
    /// Checks that the logs which cannot be made again hold all that `checkpoint` saw.
    pub fn check(folder: &RunFolder, checkpoint: &Checkpoint) -> Result<()> {
        (0..2).try_for_each(|index| check(folder, index, checkpoint))
    }

    /// The logs that once lost lines, as the damaged files beside them show.
    pub fn salvaged(folder: &RunFolder) -> Vec<String> {
        let has_lost = |name: &&str| folder.file(name).with_added_extension("damaged").exists();
        [ROUNDS, CLIENTS]
            .into_iter()
            .filter(has_lost)
            .map(Into::into)
            .collect()
    }

    /// Opens the logs, cut back to what `checkpoint` saw. Also says whether any had to be mended.
    pub fn open(
        folder: &RunFolder,
        checkpoint: Option<&Checkpoint>,
        tensorboard: bool,
    ) -> Result<(Self, bool)> {
        let (mut logs, mut mended) = (Vec::new(), false);
        for (index, name) in NAMES
            .into_iter()
            .enumerate()
            .take(2 + usize::from(tensorboard))
        {
            let length = checkpoint.and_then(|it| it.header.logs.get(index).copied());
            logs.push(
                match checkpoint.filter(|it| check(folder, index, it).is_err()) {
                    None => Log::open(folder, name, length.unwrap_or(0))?,
                    Some(checkpoint) => {
                        mended = true;
                        Self::mend(folder, name, checkpoint.header.rounds)?
                    }
                },
            );
        }
        Ok((Self(logs), mended))
    }

    /// Writes a damaged log anew, up to the round `last`: the events from the rounds, and the
    /// others from what is left of them.
    fn mend(folder: &RunFolder, name: &str, last: usize) -> Result<Log> {
        let (path, damage) = (folder.file(name), damage(&folder.file(name)));
        if name == tensorboard::FILE {
            tracing::warn!("{damage}, and is written again");
            let mut log = Log::open(folder, name, 0)?;
            for round in folder.rounds()? {
                log.append(&tensorboard::events(&round, log.length == 0))?;
            }
            return Ok(log);
        }
        let aside = folder.lock.set_aside(&path)?;
        if !aside.exists() {
            folder.lock.replace(&aside, &[], true)?;
        }
        tracing::warn!(
            "{damage}. The model is unharmed, and the lines that can be read are kept, but the \
             summary's totals may be off; the file as it was found is {}",
            aside.display()
        );
        let mut log = Log::open(folder, name, 0)?;
        for line in lines(&aside, u64::MAX) {
            if round_of(name, &line).is_some_and(|round| round <= last) {
                log.append(&[&line[..], b"\n"].concat())?;
            }
        }
        Ok(log)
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

    /// Waits until the logs are on the disk, and gives their lengths and their hashes.
    pub fn sync(&self) -> Result<(Vec<u64>, Vec<String>)> {
        self.0.iter().map(Log::sync).collect()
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
