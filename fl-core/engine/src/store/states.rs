//! The clients' states: versioned, in memory up to a budget and on disk past it.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fl_core::{ClientId, Error, Result};
use serde::{Deserialize, Serialize};

use super::atomic;
use crate::folder::claim::Claim;

/// The most bytes of state that are held in memory.
pub(crate) const BUDGET: usize = 128 << 20;

/// One version of a client's state. Its file is named after its content, so it is written once and
/// never changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Version {
    client: ClientId,
    hash: [u8; 16],
}

impl Version {
    fn of(client: ClientId, bytes: &[u8]) -> Self {
        let mut hash = [0; 16];
        hash.copy_from_slice(&blake3::hash(bytes).as_bytes()[..16]);
        Self { client, hash }
    }

    fn path(&self, folder: &Path) -> PathBuf {
        let hash = u128::from_be_bytes(self.hash);
        folder.join(format!("{}-{hash:032x}.state", self.client.index()))
    }
}

#[derive(Clone)]
enum Place {
    Memory(Arc<Vec<u8>>),
    Disk(Arc<Path>, Version),
}

/// A client's stored state, which is read by the thread that needs it.
#[derive(Clone)]
pub struct State(Place);

impl State {
    /// The state that these bytes hold.
    pub fn new(bytes: Vec<u8>) -> Self {
        Self(Place::Memory(Arc::new(bytes)))
    }

    /// Its bytes.
    pub fn read(&self) -> Result<Arc<Vec<u8>>> {
        let (path, version) = match &self.0 {
            Place::Memory(bytes) => return Ok(bytes.clone()),
            Place::Disk(folder, version) => (version.path(folder), version),
        };
        let cause = match std::fs::read(&path) {
            Ok(bytes) if Version::of(version.client, &bytes) == *version => return Ok(bytes.into()),
            Ok(_) => "its checksum does not match".into(),
            Err(cause) => cause.to_string(),
        };
        Err(Error::failed(cause).at(path.display()))
    }
}

/// Each client's state as of the last closed round, and the changes of the round under way.
pub(crate) struct States {
    folder: Arc<Path>,
    claim: Claim,
    committed: BTreeMap<ClientId, State>,
    staged: BTreeMap<ClientId, State>,
    in_memory: usize,
    /// Versions that a retained checkpoint needs.
    pinned: HashSet<Version>,
}

impl States {
    /// The states in `folder` that a checkpoint lists.
    pub fn open(folder: &Path, versions: &[Version]) -> Self {
        let folder: Arc<Path> = folder.into();
        let state = |version: &Version| State(Place::Disk(folder.clone(), *version));
        Self {
            committed: versions.iter().map(|it| (it.client, state(it))).collect(),
            staged: BTreeMap::new(),
            in_memory: 0,
            pinned: versions.iter().copied().collect(),
            claim: Claim::default(),
            folder,
        }
    }

    /// Writes only while `claim` holds.
    pub fn under(self, claim: Claim) -> Self {
        Self { claim, ..self }
    }

    /// Checks that every state can be read.
    pub fn verify(&self) -> Result<()> {
        (self.committed.values()).try_for_each(|state| state.read().map(drop))
    }

    pub fn get(&self, client: ClientId) -> Option<State> {
        let staged = self.staged.get(&client);
        staged.or(self.committed.get(&client)).cloned()
    }

    /// Notes a change, which holds from now on but is kept only if the round closes.
    pub fn stage(&mut self, client: ClientId, bytes: Vec<u8>) -> Result<()> {
        let state = if self.in_memory + bytes.len() <= BUDGET {
            self.in_memory += bytes.len();
            State::new(bytes)
        } else {
            State(Place::Disk(
                self.folder.clone(),
                self.write(client, &bytes)?,
            ))
        };
        let replaced = self.staged.insert(client, state);
        replaced.map_or(Ok(()), |old| self.release(client, old))
    }

    /// Keeps the changes of a round that closed.
    pub fn commit(&mut self) -> Result<()> {
        let staged = std::mem::take(&mut self.staged).into_iter();
        let replaced: Vec<_> = staged
            .filter_map(|(client, state)| Some((client, self.committed.insert(client, state)?)))
            .collect();
        (replaced.into_iter()).try_for_each(|(client, old)| self.release(client, old))
    }

    /// Forgets the changes of a round that did not close.
    pub fn discard(&mut self) -> Result<()> {
        let mut staged = std::mem::take(&mut self.staged).into_iter();
        staged.try_for_each(|(client, state)| self.release(client, state))
    }

    fn release(&mut self, client: ClientId, state: State) -> Result<()> {
        match state.0 {
            Place::Memory(bytes) => self.in_memory -= bytes.len(),
            Place::Disk(_, version) => {
                let mut current = self.staged.get(&client).into_iter();
                let same = |it: &State| matches!(it.0, Place::Disk(_, other) if other == version);
                let in_use = current.any(same) || self.committed.get(&client).is_some_and(same);
                if !in_use && !self.pinned.contains(&version) {
                    self.claim.remove(&version.path(&self.folder))?;
                }
            }
        }
        Ok(())
    }

    fn write(&self, client: ClientId, bytes: &[u8]) -> Result<Version> {
        let version = Version::of(client, bytes);
        if !self.pinned.contains(&version) {
            self.claim.create_folder(&self.folder)?;
            self.claim
                .replace(&version.path(&self.folder), &[bytes], false)?;
        }
        Ok(version)
    }

    /// Puts the committed states on the disk, writing only those that changed since the last
    /// checkpoint, and lists them.
    pub fn flush(&mut self) -> Result<Vec<Version>> {
        let mut versions = Vec::with_capacity(self.committed.len());
        for (&client, state) in &self.committed {
            versions.push(match &state.0 {
                Place::Memory(bytes) => self.write(client, bytes)?,
                Place::Disk(_, version) => *version,
            });
        }
        // Syncing after all are written lets the disk take them together.
        for version in versions.iter().filter(|it| !self.pinned.contains(it)) {
            let path = version.path(&self.folder);
            let file = std::fs::File::options().write(true).open(&path);
            (file.and_then(|file| file.sync_all()))
                .map_err(|cause| Error::writing(&path, cause))?;
        }
        atomic::sync_folder(&self.folder);
        for (state, version) in self.committed.values_mut().zip(&versions) {
            let on_disk = Place::Disk(self.folder.clone(), *version);
            if let Place::Memory(bytes) = std::mem::replace(&mut state.0, on_disk) {
                self.in_memory -= bytes.len();
            }
        }
        Ok(versions)
    }

    /// Removes every file but those of `versions`, which must include all the current ones.
    pub fn keep_only(&mut self, versions: impl Iterator<Item = Version>) -> Result<()> {
        self.pinned = versions.collect();
        let needed: HashSet<_> = self.pinned.iter().map(|it| it.path(&self.folder)).collect();
        let mut files = atomic::list(&self.folder)?.into_iter();
        files.try_for_each(|path| match needed.contains(&path) {
            true => Ok(()),
            false => self.claim.remove(&path),
        })
    }
}
