//! Whole files in and out.

use std::fs::{self, File};
use std::path::Path;

use fl_core::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Writes all of `text` or leaves the file as it was. Missing folders are made.
pub fn write(path: &Path, text: &str) -> Result<()> {
    create_folder(path.parent().unwrap_or(Path::new("")))?;
    fl_engine::runtime::write_atomically(path, text.as_bytes())
}

pub fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(|cause| Error::writing(path, cause))
}

/// Opens a file that serves as a lock, and makes it and its folder if need be.
pub fn lock_file(path: &Path) -> Result<File> {
    create_folder(path.parent().unwrap_or(Path::new("")))?;
    File::create(path).map_err(|cause| Error::writing(path, cause))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let text = serde_json::to_string_pretty(value).map_err(|cause| Error::writing(path, cause))?;
    write(path, &(text + "\n"))
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = fs::read(path).map_err(|cause| Error::reading(path, cause))?;
    serde_json::from_slice(&bytes).map_err(|cause| Error::reading(path, cause))
}
