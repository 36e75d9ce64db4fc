//! Writing files so that a crash leaves the old content or the new, never a mixture.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use fl_core::{Error, Result};

use super::directory::Directory;

/// What is added to the name of a file while it is written.
pub(crate) const PARTIAL: &str = "partial";

/// Writes `bytes` to `path` whole or not at all, and waits until they are on the disk.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    Directory::default().replace(path, &[bytes], true)
}

impl Directory {
    /// Writes `parts` beside `path`, then renames. Unless `durable`, the file survives the end of
    /// this process but perhaps not a power cut.
    pub fn replace(&self, path: &Path, parts: &[&[u8]], durable: bool) -> Result<()> {
        let partial = path.with_added_extension(PARTIAL);
        let write = || -> io::Result<()> {
            let mut file = self.open_file(&partial, true)?;
            parts.iter().try_for_each(|part| file.write_all(part))?;
            if durable { file.sync_all() } else { Ok(()) }
        };
        if let Err(cause) = write().and_then(|()| self.rename(&partial, path)) {
            // The cause of the failure matters more than a failure to tidy up.
            let _ = self.remove_file(&partial);
            return Err(Error::writing(path, cause));
        }
        if let (true, Some(folder)) = (durable, path.parent()) {
            sync_folder(folder);
        }
        Ok(())
    }
}

/// Makes renames in `folder` durable, on the file systems that can.
pub(crate) fn sync_folder(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

/// Creates a folder and any that it lies in.
pub(crate) fn create_folder(path: &Path) -> Result<()> {
    std::fs::create_dir_all(path).map_err(|cause| Error::writing(path, cause))
}

/// The paths in a folder, in order; none if it does not exist.
pub(crate) fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = match std::fs::read_dir(folder) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(|cause| Error::reading(folder, cause))?,
    };
    let paths: io::Result<Vec<_>> = entries.map(|entry| Ok(entry?.path())).collect();
    let mut paths = paths.map_err(|cause| Error::reading(folder, cause))?;
    paths.sort();
    Ok(paths)
}
