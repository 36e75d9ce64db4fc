//! Checkpoints: all that a run needs to go on from a closed round.

use std::path::{Path, PathBuf};

use fl_core::runtime::{decode, encode};
use fl_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::atomic;
use super::states::{States, Version};
use crate::FORMAT;
use crate::folder::format;

const MAGIC: &[u8; 8] = b"fl-ckpt\n";

/// What a checkpoint holds beside the server's state.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Header {
    /// The rounds that had closed.
    pub rounds: usize,
    pub selector: Vec<u8>,
    /// The length of each log.
    pub logs: Vec<u64>,
    pub states: Vec<Version>,
}

/// A checkpoint that was read and found whole.
pub(crate) struct Checkpoint {
    pub header: Header,
    pub server: Vec<u8>,
    pub states: States,
}

/// A run's `checkpoint/` folder, which retains the latest checkpoint and the one before it.
pub(crate) struct Shelf {
    folder: PathBuf,
    latest: Option<Header>,
}

impl Shelf {
    pub fn new(run: &Path) -> Self {
        let folder = run.join("checkpoint");
        let latest = None;
        Self { folder, latest }
    }

    /// The states of `versions`.
    pub fn states(&self, versions: &[Version]) -> States {
        States::open(&self.folder.join("clients"), versions)
    }

    fn path(&self, rounds: usize) -> PathBuf {
        self.folder.join(format!("round-{rounds:012}.ckpt"))
    }

    fn files(&self) -> Result<Vec<PathBuf>> {
        let mut files = atomic::list(&self.folder)?;
        files.retain(|path| path.extension().is_some_and(|it| it == "ckpt"));
        Ok(files)
    }

    /// The rounds that the latest checkpoint covers.
    pub fn saved_rounds(&self) -> Option<usize> {
        self.latest.as_ref().map(|header| header.rounds)
    }

    /// Writes a checkpoint, and then removes what neither it nor the one before it needs.
    pub fn save(&mut self, mut header: Header, server: &[u8], states: &mut States) -> Result<()> {
        atomic::create_folder(&self.folder)?;
        header.states = states.flush()?;
        let head = encode(&header)?;
        let length = (head.len() as u64).to_le_bytes();
        let mut hasher = blake3::Hasher::new();
        let hash = hasher
            .update(&length)
            .update(&head)
            .update(server)
            .finalize();
        let format = FORMAT.to_le_bytes();
        let parts = [MAGIC, &format[..], hash.as_bytes(), &length, &head, server];
        atomic::replace(&self.path(header.rounds), &parts, true)?;

        let retained: Vec<&Header> = self.latest.iter().chain([&header]).collect();
        for file in self.files()? {
            if !retained.iter().any(|it| self.path(it.rounds) == file) {
                atomic::remove(&file)?;
            }
        }
        states.keep_only(retained.iter().flat_map(|it| it.states.iter().copied()))?;
        self.latest = Some(header);
        Ok(())
    }

    /// The newest checkpoint that is whole and that `usable` accepts; `None` if there never was
    /// one. Each damaged one is named in a warning, and one in a newer format is refused.
    pub fn load(&mut self, usable: impl Fn(&Header) -> Result<()>) -> Result<Option<Checkpoint>> {
        let files = self.files()?;
        for path in files.iter().rev() {
            let bytes = std::fs::read(path).map_err(Error::failed);
            // Passing over a newer one as damaged would lose its rounds at the next save.
            if let Ok(Ok((found, _))) = bytes.as_deref().map(split_format) {
                format::check(found.into(), FORMAT).map_err(|cause| cause.at(path.display()))?;
            }
            let checkpoint = bytes
                .and_then(|bytes| self.parse(&bytes))
                .and_then(|checkpoint| usable(&checkpoint.header).map(|()| checkpoint));
            match checkpoint {
                Ok(checkpoint) => {
                    self.latest = Some(checkpoint.header.clone());
                    return Ok(Some(checkpoint));
                }
                Err(cause) => tracing::warn!("checkpoint {} is damaged: {cause}", path.display()),
            }
        }
        if files.is_empty() {
            return Ok(None);
        }
        let cause = "every checkpoint is damaged; remove this folder to start again from round 1";
        Err(Error::input(cause).at(self.folder.display()))
    }

    fn parse(&self, bytes: &[u8]) -> Result<Checkpoint> {
        let (FORMAT, rest) = split_format(bytes)? else {
            return Err(Error::failed("no release wrote its format"));
        };
        let (hash, body) = rest.split_first_chunk::<32>().ok_or_else(cut)?;
        if blake3::hash(body) != *hash {
            return Err(Error::failed("its checksum does not match"));
        }
        let (length, rest) = body.split_first_chunk().ok_or_else(cut)?;
        let length = u64::from_le_bytes(*length) as usize;
        let (head, server) = rest.split_at_checked(length).ok_or_else(cut)?;
        let header: Header = decode(head)?;
        let states = self.states(&header.states);
        states.verify()?;
        Ok(Checkpoint {
            header,
            server: server.to_vec(),
            states,
        })
    }
}

fn cut() -> Error {
    Error::failed("it is cut off")
}

/// A checkpoint's format, and all that follows it.
fn split_format(bytes: &[u8]) -> Result<(u32, &[u8])> {
    let (magic, rest) = bytes.split_first_chunk().ok_or_else(cut)?;
    if magic != MAGIC {
        return Err(Error::failed("it does not start as a checkpoint does"));
    }
    let (format, rest) = rest.split_first_chunk().ok_or_else(cut)?;
    Ok((u32::from_le_bytes(*format), rest))
}
