//! The versions of stored files. A version is read before all else, since a newer file may not
//! parse.

use std::path::Path;

use fl_core::{Error, Result};
use serde::Deserialize;

/// The version of a run folder's files, checkpoints included.
pub const FORMAT: u32 = 2;

/// A format past this is damage, and no release's.
pub(crate) const LAST_CONCEIVABLE: u32 = 255;

/// Refuses a format after `known`.
pub(crate) fn check(found: u64, known: u32) -> Result<()> {
    if found > known.into() {
        return Err(Error::input(format!(
            "it has format {found}, and this release reads up to format {known}; use a newer fl"
        )));
    }
    Ok(())
}

/// Refuses a JSON file whose `format` is after `known`. Whether the file is there, and whole, is
/// for its reader to say.
pub fn check_file(path: &Path, known: u32) -> Result<()> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u64,
    }
    match serde_json::from_slice(&std::fs::read(path).unwrap_or_default()) {
        Ok(Versioned { format }) => check(format, known).map_err(|it| it.at(path.display())),
        Err(_) => Ok(()),
    }
}
