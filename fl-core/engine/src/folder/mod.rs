//! A run's folder: its files, and reading them back.

pub mod format;
pub mod lock;
pub mod logs;
pub mod manifest;
pub mod metrics;
pub mod records;
mod results;
pub mod summary;
mod tensorboard;

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use fl_core::config::Config;
use fl_core::{Error, Result};
use lock::{FolderLock, LOCK};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::store::atomic;
use crate::{ClientRecord, FORMAT, Holdings, Manifest, RoundRecord, Summary};

pub(crate) const CONFIG: &str = "config.toml";
pub(crate) const MANIFEST: &str = "run.json";
pub(crate) const HOLDINGS: &str = "holdings.json";
pub(crate) const ROUNDS: &str = "rounds.jsonl";
pub(crate) const CLIENTS: &str = "clients.jsonl";
pub(crate) const SUMMARY: &str = "summary.json";
pub(crate) const MODEL: &str = "model.safetensors";
pub(crate) const ADAPTER: &str = "adapter";
pub(crate) const BEST: &str = "best.safetensors";
pub(crate) const CHECKPOINTS: &str = "checkpoint";

fn pretty_json(value: &impl Serialize) -> Result<Vec<u8>> {
    let text = serde_json::to_string_pretty(value).map_err(Error::failed)?;
    Ok((text + "\n").into_bytes())
}

/// What is wrong with a file that is not as it should be.
pub(crate) fn damage(path: &Path) -> String {
    let state = if path.exists() { "damaged" } else { "missing" };
    format!("{} is {state}", path.display())
}

/// The folder of a run, finished or not.
#[derive(Clone, Debug)]
pub struct RunFolder {
    path: PathBuf,
    pub(crate) lock: FolderLock,
}

impl RunFolder {
    /// What every finished run's folder holds.
    const FILES: [&str; 8] = [
        CONFIG,
        MANIFEST,
        HOLDINGS,
        ROUNDS,
        CLIENTS,
        SUMMARY,
        MODEL,
        CHECKPOINTS,
    ];

    /// Refuses a folder that a newer release wrote.
    #[doc(hidden)]
    pub fn check_format(path: &Path) -> Result<()> {
        let mut files = [MANIFEST, SUMMARY].into_iter();
        files.try_for_each(|name| format::check_file(&path.join(name), FORMAT))
    }

    /// Opens a folder that holds a run, unless it is in a newer format.
    pub fn open(path: &Path) -> Result<Self> {
        Self::check_format(path)?;
        if !path.join(CONFIG).is_file() {
            let cause = match path.join(MANIFEST).is_file() {
                true => format!("its {CONFIG} is missing; `fl resume` restores it"),
                false => format!("there is no run here: it has no {CONFIG}"),
            };
            return Err(Error::input(cause).at(path.display()));
        }
        Ok(Self::at(path, FolderLock::default()))
    }

    fn at(path: &Path, lock: FolderLock) -> Self {
        let path = path.into();
        Self { path, lock }
    }

    /// Opens a run's folder for writing, even if it has lost its config.
    pub(crate) fn lock(path: &Path) -> Result<Self> {
        match path.join(MANIFEST).is_file() {
            true => Self::check_format(path)?,
            false => drop(Self::open(path)?),
        }
        Ok(Self::at(path, FolderLock::take(path)?))
    }

    /// Whether `path` holds any file that a new run would overwrite.
    pub fn is_taken(path: &Path) -> bool {
        Self::FILES.iter().any(|name| path.join(name).exists())
    }

    /// Whether `file` is one that a run keeps in its folder.
    #[doc(hidden)]
    pub fn owns(file: &Path) -> bool {
        let folder = Self::at(&file.with_file_name(""), FolderLock::default());
        let Ok(Some(manifest)) = folder.manifest() else {
            return false;
        };
        let mut names = (Self::FILES
            .into_iter()
            .chain([ADAPTER, BEST, crate::protection::SUMMED]))
        .chain(manifest.artifacts.iter().map(String::as_str));
        names.any(|name| file.file_name().is_some_and(|it| it == name))
    }

    /// Makes the folder of a new run, which holds its config from the first moment.
    pub(crate) fn create(path: &Path, config: &str) -> Result<Self> {
        let free = || match Self::is_taken(path) {
            false => Ok(()),
            true => Err(Error::input(format!(
                "{0} already holds a run; go on with `fl resume {0}`, or choose another --out",
                path.display()
            ))),
        };
        free()?;
        atomic::create_folder(path).map_err(Error::input)?;
        let folder = Self::at(path, FolderLock::take(path)?);
        free()?;
        folder.write(CONFIG, config.as_bytes())?;
        Ok(folder)
    }

    /// Makes a folder for one client's model, or takes that of an earlier end of the same run.
    pub(crate) fn replace(path: &Path) -> Result<Self> {
        atomic::create_folder(path)?;
        Ok(Self::at(path, FolderLock::take(path)?))
    }

    /// Takes back what [`create`](Self::create) made, and the `others`, for a run that was refused.
    pub(crate) fn abandon(&self, others: &[&str], remove_folder: bool) {
        for name in others.iter().chain(&[CONFIG]) {
            let _ = self.lock.remove(&self.file(name));
        }
        // If this fails, the path may be another folder's.
        if self.lock.remove(&self.file(LOCK)).is_ok() && remove_folder {
            let _ = std::fs::remove_dir(&self.path);
        }
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// Writes the file `name` whole or not at all.
    #[doc(hidden)]
    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.lock.replace(&self.file(name), &[bytes], true)
    }

    /// Writes a plug-in's file, which must stay inside the folder and replace none of the engine's.
    pub(crate) fn write_artifact(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let plain = Path::new(name).file_name().is_some_and(|file| file == name);
        if !plain || Self::FILES.contains(&name) {
            let cause = format!("an artifact cannot be named {name:?}");
            return Err(Error::failed(cause));
        }
        self.write(name, bytes)
    }

    pub(crate) fn write_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.write(name, &pretty_json(value)?)
    }

    fn read_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let path = self.file(name);
        let bytes = match std::fs::read(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(|cause| Error::reading(&path, cause))?,
        };
        serde_json::from_slice(&bytes).map_err(|cause| Error::reading(&path, cause))
    }

    /// Reads a log line by line. A last line that a crash cut short is left out.
    pub(crate) fn each_line<T: DeserializeOwned>(
        &self,
        name: &str,
        mut take: impl FnMut(T),
    ) -> Result<()> {
        let path = self.file(name);
        let mut reader = match File::open(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(()),
            file => BufReader::new(file.map_err(|cause| Error::reading(&path, cause))?),
        };
        let mut line = Vec::new();
        for number in 1.. {
            line.clear();
            let read = reader.read_until(b'\n', &mut line);
            read.map_err(|cause| Error::reading(&path, cause))?;
            if !line.ends_with(b"\n") {
                break;
            }
            let place = |cause| Error::input(cause).at(format!("{}:{number}", path.display()));
            take(serde_json::from_slice(&line).map_err(place)?);
        }
        Ok(())
    }

    fn lines<T: DeserializeOwned>(&self, name: &str) -> Result<Vec<T>> {
        let mut records = Vec::new();
        self.each_line(name, |record| records.push(record))?;
        Ok(records)
    }

    /// The experiment.
    pub fn config(&self) -> Result<Config> {
        Config::load(&self.file(CONFIG))
    }

    /// What made the run; `None` if it was stopped before it had read its data.
    pub fn manifest(&self) -> Result<Option<Manifest>> {
        self.read_json(MANIFEST)
    }

    /// Who holds which classes; `None` if the run was stopped before it had read its data.
    pub fn holdings(&self) -> Result<Option<Holdings>> {
        self.read_json(HOLDINGS)
    }

    /// A record for each round so far.
    pub fn rounds(&self) -> Result<Vec<RoundRecord>> {
        self.lines(ROUNDS)
    }

    /// A record for each client and round so far.
    pub fn clients(&self) -> Result<Vec<ClientRecord>> {
        self.lines(CLIENTS)
    }

    /// The summary; `None` until the run has finished.
    pub fn summary(&self) -> Result<Option<Summary>> {
        self.read_json(SUMMARY)
    }
}
