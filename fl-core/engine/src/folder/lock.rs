//! A process's hold on the folder that it writes.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fl_core::{Error, Result};

use crate::store::directory::Directory;
use crate::store::file_lock::FileLock;

pub(super) const LOCK: &str = ".lock";

/// Keeps other processes out of a folder for as long as it lives. Every change to the folder goes
/// through it, since the folder's path may come to mean another run's.
///
/// The default holds nothing, and is for reading.
#[derive(Clone, Debug, Default)]
pub(crate) struct FolderLock {
    directory: Arc<Directory>,
    file: Option<Arc<FileLock>>,
}

impl FolderLock {
    pub fn take(folder: &Path) -> Result<Self> {
        let directory = Directory::open(folder).map_err(|cause| Error::writing(folder, cause))?;
        let path = folder.join(LOCK);
        let file = (directory
            .open_file(&path, false)
            .and_then(FileLock::try_take))
        .map_err(|cause| Error::writing(&path, cause))?
        .ok_or_else(|| Error::input("another process is running here").at(folder.display()))?;
        Ok(Self {
            directory: directory.into(),
            file: Some(file.into()),
        })
    }

    /// Fails if the folder's path no longer leads to the lock that was taken.
    pub fn check(&self) -> Result<()> {
        let (folder, Some(held)) = (self.directory.path(), self.file.as_deref()) else {
            return Ok(());
        };
        match held.is_at(&folder.join(LOCK)) {
            Ok(true) => Ok(()),
            Err(cause) if cause.kind() != ErrorKind::NotFound => Err(Error::writing(folder, cause)),
            _ => Err(Error::failed(format!(
                "{} was removed, moved or replaced, so the run stops; a moved one resumes from its \
                 last checkpoint",
                folder.display()
            ))),
        }
    }

    /// Checks before a change so as to stop early, and after it since a folder that has gone is the
    /// true cause of a failure, and no place for results.
    fn change<T>(&self, change: impl FnOnce(&Directory) -> Result<T>) -> Result<T> {
        self.check()?;
        let changed = change(&self.directory);
        self.check().and(changed)
    }

    /// See [`Directory::replace`].
    pub fn replace(&self, path: &Path, parts: &[&[u8]], durable: bool) -> Result<()> {
        self.change(|it| it.replace(path, parts, durable))
    }

    /// Opens a file to read and write, and creates it if need be. It is not opened to append, as
    /// Windows would then refuse to set its length.
    pub fn open(&self, path: &Path) -> Result<File> {
        self.change(|it| (it.open_file(path, false)).map_err(|cause| Error::writing(path, cause)))
    }

    /// Removes a file that may already be gone. That may be the lock's own, so no check follows.
    pub fn remove(&self, path: &Path) -> Result<()> {
        self.check()?;
        match self.directory.remove_file(path) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => Err(Error::writing(path, cause)),
            _ => Ok(()),
        }
    }

    pub fn create_folder(&self, path: &Path) -> Result<()> {
        self.change(|it| (it.create_folder(path)).map_err(|cause| Error::writing(path, cause)))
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
            (self.directory.rename(path, &aside)).map_err(|cause| Error::writing(&aside, cause))?;
        }
        Ok(aside)
    }
}
