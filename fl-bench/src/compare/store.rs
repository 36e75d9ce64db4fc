//! A comparison's runs on disk: which can be kept, and making the others.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::Duration;

use fl_core::{Error, ErrorKind, Registry, Result};
use fl_engine::{Observer, Options, Run, RunFolder, build_id};

use crate::files;
use crate::index::Entry;
use crate::study::Job;

pub(super) const RUNS: &str = "runs";
/// Where a run goes when another takes its place. None is ever deleted.
const REPLACED: &str = "replaced";
/// In a run's folder, the error that it diverged with.
const DIVERGED: &str = "diverged.json";

/// What a job's folder holds.
pub(super) enum State {
    Absent,
    /// A run that cannot be used, for this reason.
    Outdated(String),
    Unfinished,
    /// A run that finished or diverged.
    Ended(Entry),
}

pub(super) struct Store<'a> {
    root: &'a Path,
    registry: &'a Registry,
    /// Data fingerprints, by all the keys that could change one.
    fingerprints: HashMap<String, String>,
}

impl<'a> Store<'a> {
    pub fn new(root: &'a Path, registry: &'a Registry) -> Self {
        Self {
            root,
            registry,
            fingerprints: HashMap::new(),
        }
    }

    fn path(&self, job: &Job) -> PathBuf {
        self.root.join(RUNS).join(&job.name)
    }

    pub fn state(&mut self, job: &Job) -> Result<State> {
        let path = self.path(job);
        if !RunFolder::is_taken(&path) {
            return Ok(State::Absent);
        }
        RunFolder::check_format(&path)?;
        let data = self.fingerprint(job)?;
        Ok(inspect(job, &path, &data).unwrap_or_else(|cause| State::Outdated(cause.to_string())))
    }

    fn fingerprint(&mut self, job: &Job) -> Result<String> {
        let mut keys = job.experiment.to_table();
        keys.retain(|section, _| !["algorithm", "local"].contains(&section));
        let keys = keys.to_string();
        if !self.fingerprints.contains_key(&keys) {
            let fingerprint = job.experiment.federation()?.fingerprint();
            self.fingerprints.insert(keys.clone(), fingerprint);
        }
        Ok(self.fingerprints[&keys].clone())
    }

    /// Waits until no other shard is at work on `job`, and keeps them out while the file is open.
    pub fn lock(&self, job: &Job, options: &Options) -> Result<File> {
        let folder = self.root.join(RUNS).join(".locks");
        files::create_folder(&folder)?;
        let path = folder.join(&job.name);
        let file = File::create(&path).map_err(|cause| Error::writing(&path, cause))?;
        let mut waiting = false;
        loop {
            if options.stop.load(Ordering::Relaxed) {
                return Err(Error::interrupted("interrupted"));
            }
            // Some cluster file systems have no locks, and comparisons must still work there.
            if !matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
                return Ok(file);
            }
            if !std::mem::replace(&mut waiting, true) {
                tracing::warn!("waiting for another process to finish {}", job.name);
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Moves the job's folder out of the way.
    pub fn set_aside(&self, job: &Job) -> Result<()> {
        let folder = self.root.join(REPLACED);
        files::create_folder(&folder)?;
        let mut places = (1..).map(|number| folder.join(format!("{}.{number}", job.name)));
        let place = places.find(|place| !place.exists()).unwrap_or_default();
        fs::rename(self.path(job), &place).map_err(|cause| Error::writing(&place, cause))
    }

    /// Runs `job` to its end, from its checkpoint if it has one. A run that cannot end is an entry
    /// with an error; only an interrupt, or a fault in the comparison's folder, is an `Err`.
    pub fn run(&self, job: &Job, options: &Options, observer: &mut dyn Observer) -> Result<Entry> {
        let path = self.path(job);
        let run = match RunFolder::is_taken(&path) {
            true => Run::resume(&path, self.registry, None, options),
            false => Run::create(job.experiment.clone(), &path, options),
        };
        let error = run.and_then(|run| run.finish(observer)).err();
        match &error {
            Some(error) if error.kind() == ErrorKind::Interrupted => return Err(error.clone()),
            Some(error) if error.kind() == ErrorKind::Diverged && path.exists() => {
                files::write_json(&path.join(DIVERGED), error)?;
            }
            _ => {}
        }
        Ok(entry(job, build_id(), error))
    }
}

fn entry(job: &Job, build: &str, error: Option<Error>) -> Entry {
    Entry {
        seed: job.experiment.seed(),
        folder: Path::new(RUNS).join(&job.name),
        build: build.into(),
        error,
    }
}

/// The state of a folder that holds a run, or why that run is of no use.
fn inspect(job: &Job, path: &Path, data: &str) -> Result<State> {
    let folder = RunFolder::open(path)?;
    let Some(manifest) = folder.manifest()? else {
        return Ok(State::Unfinished);
    };
    if crate::results::config_of(&folder)? != job.experiment.to_table() {
        return Err(Error::input("its config has changed"));
    }
    if manifest.data != data {
        return Err(Error::input("its data has changed"));
    }
    if let Some(summary) = folder.summary()? {
        crate::results::rounds_of(&folder, &summary)?;
        return Ok(State::Ended(entry(job, &manifest.build, None)));
    }
    if path.join(DIVERGED).exists() {
        let error = files::read_json(&path.join(DIVERGED))?;
        return Ok(State::Ended(entry(job, &manifest.build, Some(error))));
    }
    // Its rounds would come from two versions of the code.
    if manifest.build != build_id() {
        return Err(Error::input("another build left it unfinished"));
    }
    Ok(State::Unfinished)
}
