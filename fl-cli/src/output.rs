//! The file that `--out` names, which is written whole or not at all.

use std::fs::File;
use std::path::Path;

use fl_core::{Error, Result};

/// Gives `write` a file that then takes the place of `path`. That must be none of the `inputs`, and
/// no file of a run's own.
pub fn replace(
    path: &Path,
    inputs: &[&Path],
    write: impl FnOnce(&File) -> Result<()>,
) -> Result<()> {
    let failed = |cause| Error::input(cause).at(format!("--out {}", path.display()));
    let real = path.canonicalize().unwrap_or_else(|_| path.into());
    if inputs
        .iter()
        .any(|it| it.canonicalize().is_ok_and(|it| it == real))
    {
        return Err(failed("it is what is being read".into()));
    } else if fl_engine::RunFolder::owns(&real) {
        return Err(failed("it is one of a run's own files".into()));
    } else if real.exists() && !real.is_file() {
        // A pipe or a device has no content to lose, and must not be replaced.
        return write(&File::create(&real).map_err(|it| failed(it.to_string()))?);
    }
    let partial = real.with_added_extension(format!("{}.partial", std::process::id()));
    let file = File::create(&partial).map_err(|it| failed(it.to_string()))?;
    let renamed =
        |()| std::fs::rename(&partial, &real).map_err(|cause| Error::writing(path, cause));
    // The cause of the failure matters more than a failure to tidy up.
    write(&file)
        .and_then(renamed)
        .inspect_err(|_| drop(std::fs::remove_file(&partial)))
}
