//! The secret that noise and samples are derived from, so that a run resumes exactly and nobody else can
//! draw them again.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use fl_core::{Error, Result, Stream};
use serde::{Deserialize, Serialize};

/// 256 bits from the operating system.
#[derive(Clone, Serialize, Deserialize)]
pub struct Key([u8; 32]);

impl Key {
    pub(crate) fn new() -> Result<Self> {
        let mut key = [0; 32];
        getrandom::fill(&mut key)
            .map_err(|cause| Error::failed(format!("cannot draw a secret key: {cause}")))?;
        Ok(Self(key))
    }

    /// What a run's folder knows it by, which tells nothing of it.
    pub(crate) fn name(&self) -> String {
        blake3::Hash::from(blake3::derive_key("fl 2026 name of a key", &self.0)).to_hex()[..32]
            .into()
    }

    pub(crate) fn stream(&self, purpose: &str) -> Stream {
        Stream::of_key(self.0).purpose(purpose)
    }

    fn path(name: &str) -> Result<PathBuf> {
        let given = std::env::var_os("FL_KEY_DIR")
            .filter(|it| !it.is_empty())
            .map(PathBuf::from);
        let folder = given.or_else(|| Some(dirs::data_local_dir()?.join("fl/keys")));
        Ok(folder
            .ok_or_else(|| {
                Error::input("there is no home folder for the secret key; set FL_KEY_DIR")
            })?
            .join(name))
    }

    fn read(path: &Path) -> std::io::Result<Self> {
        let key = std::fs::read(path)?.try_into();
        key.map(Self)
            .map_err(|_| std::io::Error::other("it is damaged"))
    }

    /// Only its owner can read the file. One that is there already stays.
    fn write(&self, path: &Path) -> Result<()> {
        let (folder, writing) = (path.parent().unwrap_or(path), |cause| {
            Error::writing(path, cause)
        });
        let mut file = std::fs::create_dir_all(folder)
            .and_then(|()| tempfile::NamedTempFile::new_in(folder))
            .map_err(writing)?;
        file.write_all(&self.0)
            .and_then(|()| file.as_file().sync_all())
            .map_err(writing)?;
        match file.persist_noclobber(path) {
            Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => {
                return Err(writing(failure.error));
            }
            _ => crate::store::atomic::sync_folder(folder),
        }
        Ok(())
    }

    /// Puts it among this user's keys.
    pub(crate) fn keep(&self) -> Result<()> {
        let path = Self::path(&self.name())?;
        tracing::info!(
            "The secret key is {}. `fl resume` needs it; delete it once the run is over for good.",
            path.display()
        );
        self.write(&path)
    }

    /// The one that was [kept](Self::keep) under `name`.
    pub(crate) fn named(name: &str) -> Result<Self> {
        let path = Self::path(name)?;
        let cause = match Self::read(&path) {
            Ok(key) if key.name() == name => return Ok(key),
            Ok(_) => "it is another".into(),
            Err(cause) => cause.to_string(),
        };
        Err(Error::reading(
            &path,
            format!(
                "{cause}; the run goes on only with its secret key, whose folder FL_KEY_DIR can name"
            ),
        ))
    }

    /// The one at `path`, which is made if there is none.
    pub fn at(path: &Path) -> Result<Self> {
        if !path.exists() {
            Self::new()?.write(path)?;
        }
        Self::read(path).map_err(|cause| Error::reading(path, cause))
    }
}
