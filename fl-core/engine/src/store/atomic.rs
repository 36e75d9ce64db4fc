//! Writing files so that a crash leaves the old content or the new, never a mixture.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use fl_core::{Error, Result};

/// What is added to the name of a file while it is written.
pub(crate) const PARTIAL: &str = "partial";

/// Writes `bytes` to `path` whole or not at all, and waits until they are on the disk.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    replace(path, &[bytes], true, || Ok(()))
}

/// Writes `parts` beside `path`, then renames if `allowed`. Unless `durable`, the file survives the
/// end of this process but perhaps not a power cut.
pub(crate) fn replace(
    path: &Path,
    parts: &[&[u8]],
    durable: bool,
    allowed: impl Fn() -> Result<()>,
) -> Result<()> {
    let partial = path.with_added_extension(PARTIAL);
    let write = || -> io::Result<()> {
        let mut file = File::create(&partial)?;
        parts.iter().try_for_each(|part| file.write_all(part))?;
        if durable { file.sync_all() } else { Ok(()) }
    };
    let writing = |cause| Error::writing(path, cause);
    allowed()?;
    // Should the folder be swapped after the second check, the renaming finds no file.
    let written = write().map_err(writing).and_then(|()| allowed());
    let renamed = written.and_then(|()| std::fs::rename(&partial, path).map_err(writing));
    // The cause of the failure matters more than a failure to tidy up.
    renamed.inspect_err(|_| drop(std::fs::remove_file(&partial)))?;
    if let (true, Some(folder)) = (durable, path.parent()) {
        sync_folder(folder);
    }
    Ok(())
}

/// Makes renames in `folder` durable, on the file systems that can.
pub(crate) fn sync_folder(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

/// Removes a file that may already be gone.
pub(crate) fn remove(path: &Path) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(Error::writing(path, cause)),
        _ => Ok(()),
    }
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
