//! A process's hold on the folder that it writes.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fl_core::{Error, Result};
use same_file::Handle;

use crate::store::atomic;

pub(super) const LOCK: &str = ".lock";

/// Keeps other processes out of a folder for as long as it lives. Every change to the folder goes
/// through it, since the folder's path may come to mean another run's.
///
/// The default holds nothing, and is for reading.
#[derive(Clone, Debug, Default)]
pub(crate) struct FolderLock(Option<Arc<(PathBuf, Handle)>>);

impl FolderLock {
    pub fn take(folder: &Path) -> Result<Self> {
        let path = folder.join(LOCK);
        let writing = |cause| Error::writing(&path, cause);
        let file = File::create(&path).map_err(writing)?;
        // Any other error is from a cluster file system with no locks, where runs must still work.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(Error::input("another process is running here").at(folder.display()));
        }
        let handle = Handle::from_file(file).map_err(writing)?;
        Ok(Self(Some(Arc::new((folder.into(), handle)))))
    }

    /// Fails if the folder's path no longer leads to the lock that was taken.
    pub fn check(&self) -> Result<()> {
        let Some((folder, held)) = self.0.as_deref() else {
            return Ok(());
        };
        match Handle::from_path(folder.join(LOCK)) {
            Ok(found) if found == *held => Ok(()),
            Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => {
                Err(Error::writing(folder, cause))
            }
            _ => Err(Error::failed(format!(
                "{} was removed, moved or replaced, so the run stops; a moved one resumes from its \
                 last checkpoint",
                folder.display()
            ))),
        }
    }

    /// See [`atomic::replace`].
    pub fn replace(&self, path: &Path, parts: &[&[u8]], durable: bool) -> Result<()> {
        atomic::replace(path, parts, durable, || self.check())
    }

    pub fn remove(&self, path: &Path) -> Result<()> {
        self.check().and_then(|()| atomic::remove(path))
    }

    pub fn create_folder(&self, path: &Path) -> Result<()> {
        self.check().and_then(|()| atomic::create_folder(path))
    }

    /// Renames a file, if it is there, to the first free name of `NAME.damaged`,
    /// `NAME.damaged.damaged` and so on.
    pub fn set_aside(&self, path: &Path) -> Result<PathBuf> {
        let mut aside = path.with_added_extension("damaged");
        while aside.exists() {
            aside.add_extension("damaged");
        }
        self.check()?;
        if path.exists() {
            std::fs::rename(path, &aside).map_err(|cause| Error::writing(&aside, cause))?;
        }
        Ok(aside)
    }
}
