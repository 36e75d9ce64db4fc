//! Clients' states on disk, for a simulation and for a node alike.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use fl_core::{ClientId, Error, Result};
use serde::{Deserialize, Serialize};

use super::atomic;
use crate::folder::lock::FolderLock;

/// One version of a client's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Version {
    client: ClientId,
    hash: [u8; 16],
}

impl Version {
    /// The version of `client` whose content has this `hash`.
    pub fn new(client: ClientId, hash: u128) -> Self {
        let hash = hash.to_be_bytes();
        Self { client, hash }
    }

    /// The version that is `bytes`.
    pub fn of(client: ClientId, bytes: &[u8]) -> Self {
        let mut hash = [0; 16];
        hash.copy_from_slice(&blake3::hash(bytes).as_bytes()[..16]);
        Self { client, hash }
    }

    /// Whose it is.
    pub fn client(self) -> ClientId {
        self.client
    }

    /// The hash of its content.
    pub fn hash(self) -> u128 {
        u128::from_be_bytes(self.hash)
    }
}

/// A folder of states. A file is named after its content, so it is written once and never changed.
#[derive(Clone)]
pub struct StateFiles {
    folder: Arc<Path>,
    lock: FolderLock,
}

impl StateFiles {
    /// The states in `folder`, which is made when the first is written.
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.into(),
            lock: FolderLock::default(),
        }
    }

    /// Makes its changes through `lock`.
    pub(crate) fn under(self, lock: FolderLock) -> Self {
        Self { lock, ..self }
    }

    /// Its folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The file of `version`.
    pub fn path(&self, version: Version) -> PathBuf {
        let (client, hash) = (version.client.index(), version.hash());
        self.folder.join(format!("{client}-{hash:032x}.state"))
    }

    /// The version that each file holds, or is the unfinished copy of.
    pub fn list(&self) -> Result<Vec<Version>> {
        let version = |path: &PathBuf| {
            let (client, hash) = path.file_prefix()?.to_str()?.split_once('-')?;
            let (client, hash) = (
                client.parse::<u32>().ok()?,
                u128::from_str_radix(hash, 16).ok()?,
            );
            Some(Version::new(ClientId::new(client as usize), hash))
        };
        Ok(atomic::list(&self.folder)?
            .iter()
            .filter_map(version)
            .collect())
    }

    /// The content of `version`, if that is whole.
    pub fn read(&self, version: Version) -> Result<Vec<u8>> {
        let path = self.path(version);
        let cause = match std::fs::read(&path) {
            Ok(bytes) if Version::of(version.client, &bytes) == version => return Ok(bytes),
            Ok(_) => "its checksum does not match".into(),
            Err(cause) => cause.to_string(),
        };
        Err(Error::failed(cause).at(path.display()))
    }

    /// Stores `bytes`, which are `version`. Unless `durable`, a power cut may lose them.
    pub fn write(&self, version: Version, bytes: &[u8], durable: bool) -> Result<()> {
        self.lock.create_folder(&self.folder)?;
        self.lock.replace(&self.path(version), &[bytes], durable)
    }

    /// Makes `versions` durable. Doing so after all are written lets the disk take them together.
    pub(crate) fn sync(&self, versions: impl Iterator<Item = Version>) -> Result<()> {
        for path in versions.map(|it| self.path(it)) {
            let file = std::fs::File::options().write(true).open(&path);
            (file.and_then(|file| file.sync_all()))
                .map_err(|cause| Error::writing(&path, cause))?;
        }
        atomic::sync_folder(&self.folder);
        Ok(())
    }

    /// Removes `version`, if it is there, and any unfinished copy of it.
    pub fn remove(&self, version: Version) -> Result<()> {
        let path = self.path(version);
        self.lock.remove(&path)?;
        self.lock
            .remove(&path.with_added_extension(atomic::PARTIAL))
    }
}
