//! An advisory lock on a file.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

use same_file::Handle;

/// Keeps others from locking a file for as long as it lives.
#[derive(Debug)]
pub struct FileLock(Handle);

impl FileLock {
    /// Locks `file`; `None` if another holds it.
    pub fn try_take(file: File) -> io::Result<Option<Self>> {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            // Any other error is from a cluster file system with no locks, where fl must still work.
            _ => Ok(Some(Self(Handle::from_file(file)?))),
        }
    }

    /// Whether `path` leads to the locked file.
    pub(crate) fn is_at(&self, path: &Path) -> io::Result<bool> {
        Ok(Handle::from_path(path)? == self.0)
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // Closing is not enough: a child that another thread is starting has a copy of the
        // descriptor until its `exec`.
        let _ = self.0.as_file().unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_ends_with_its_holder_even_if_its_descriptor_was_copied() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let take = || FileLock::try_take(file.reopen().unwrap()).unwrap();
        let held = take().unwrap();
        let _copy = held.0.as_file().try_clone().unwrap();
        assert!(take().is_none());
        drop(held);
        assert!(take().is_some());
    }
}
