//! A comparison's runs on disk: which can be kept, and making the others.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::Duration;

use fl_core::{Error, ErrorKind, Registry, Result};
use fl_engine::{Observer, Options, Run, RunFolder, build_id};
use same_file::Handle;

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
    /// A run with this fault, which going on from its checkpoint may mend.
    Damaged(String),
    Unfinished,
    /// A run that finished or diverged.
    Ended(Entry),
}

/// The folder that a comparison began in, which its path may cease to mean.
pub(super) struct Root<'a>(&'a Path, Handle);

impl<'a> Root<'a> {
    pub fn hold(path: &'a Path) -> Result<Self> {
        files::create_folder(path)?;
        let handle = Handle::from_path(path).map_err(|cause| Error::writing(path, cause))?;
        Ok(Self(path, handle))
    }

    /// Fails if the path no longer leads to the folder.
    pub fn check(&self) -> Result<()> {
        match Handle::from_path(self.0) {
            Ok(found) if found == self.1 => Ok(()),
            Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => {
                Err(Error::writing(self.0, cause))
            }
            _ => Err(Error::failed(format!(
                "{} was removed, moved or replaced, so the comparison stops; a moved one goes on \
                 with its new path as --out",
                self.0.display()
            ))),
        }
    }
}

pub(super) struct Store<'a> {
    root: &'a Path,
    /// Checked before each change. A dry run makes none.
    pub held: Option<&'a Root<'a>>,
    registry: &'a Registry,
    /// Data fingerprints, by all the keys that could change one.
    fingerprints: HashMap<String, String>,
    /// The runs that have been found ended and whole, by name.
    ended: HashMap<String, Entry>,
    /// The runs whose faults have been told.
    told: HashSet<String>,
}

impl<'a> Store<'a> {
    pub fn new(root: &'a Path, registry: &'a Registry) -> Self {
        Self {
            root,
            held: None,
            registry,
            fingerprints: HashMap::new(),
            ended: HashMap::new(),
            told: HashSet::new(),
        }
    }

    /// One of the same folder, for another thread.
    pub fn another(&self) -> Self {
        Self {
            held: self.held,
            ..Self::new(self.root, self.registry)
        }
    }

    /// Whether the run of this name has been found ended and whole.
    pub fn has_ended(&self, name: &str) -> bool {
        self.ended.contains_key(name)
    }

    /// For a run that another store has changed.
    pub fn forget(&mut self, name: &str) {
        self.ended.remove(name);
    }

    fn check_root(&self) -> Result<()> {
        self.held.map_or(Ok(()), Root::check)
    }

    fn path(&self, job: &Job) -> PathBuf {
        self.root.join(RUNS).join(&job.name)
    }

    pub fn state(&mut self, job: &Job) -> Result<State> {
        let path = self.path(job);
        if !RunFolder::is_taken(&path) {
            return Ok(State::Absent);
        }
        if let Some(entry) = self.ended.get(&job.name) {
            return Ok(State::Ended(entry.clone()));
        }
        RunFolder::check_format(&path)?;
        let state = inspect(job, &path, &self.fingerprint(job)?);
        if let State::Ended(entry) = &state {
            self.ended.insert(job.name.clone(), entry.clone());
        }
        Ok(state)
    }

    /// As [`state`](Self::state), with a warning the first time that a run cannot be reused.
    pub fn check(&mut self, job: &Job) -> Result<State> {
        let state = self.state(job)?;
        if let State::Outdated(reason) | State::Damaged(reason) = &state
            && self.told.insert(job.name.clone())
        {
            tracing::warn!("{} cannot be reused as it is: {reason}", job.name);
        }
        Ok(state)
    }

    /// Checks a run that is in the folder, unless another process is at work on it.
    pub fn survey(&mut self, job: &Job) -> Result<()> {
        if self.path(job).exists() {
            let file = self.lock_file(job)?;
            if !matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
                self.check(job)?;
            }
        }
        Ok(())
    }

    fn lock_file(&self, job: &Job) -> Result<File> {
        self.check_root()?;
        files::lock_file(&self.root.join(RUNS).join(".locks").join(&job.name))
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
        let file = self.lock_file(job)?;
        let mut waiting = false;
        loop {
            if options.stop.load(Ordering::Relaxed) {
                return Err(Error::interrupted("interrupted"));
            }
            // Some cluster file systems have no locks, and comparisons must still work there.
            if !matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
                return self.check_root().map(|()| file);
            }
            if !std::mem::replace(&mut waiting, true) {
                tracing::warn!("waiting for another process to finish {}", job.name);
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// As [`lock`](Self::lock), with no wait.
    pub fn claim(&self, job: &Job) -> Result<Option<File>> {
        let file = self.lock_file(job)?;
        Ok((!matches!(file.try_lock(), Err(TryLockError::WouldBlock))).then_some(file))
    }

    /// Moves the job's folder out of the way.
    pub fn set_aside(&mut self, job: &Job) -> Result<()> {
        self.check_root()?;
        self.ended.remove(&job.name);
        let folder = self.root.join(REPLACED);
        files::create_folder(&folder)?;
        let mut places = (1..).map(|number| folder.join(format!("{}.{number}", job.name)));
        let place = places.find(|place| !place.exists()).unwrap_or_default();
        fs::rename(self.path(job), &place).map_err(|cause| Error::writing(&place, cause))
    }

    /// Runs `job` to its end, from its checkpoint if it has one. A run that cannot end is an entry
    /// with an error; only an interrupt, or a fault in the comparison's folder, is an `Err`.
    pub fn run(&self, job: &Job, options: &Options, observer: &mut dyn Observer) -> Result<Entry> {
        self.check_root()?;
        let path = self.path(job);
        let run = match RunFolder::is_taken(&path) {
            true => Run::resume(&path, self.registry, None, options),
            false => Run::create(job.experiment.clone(), &path, options),
        };
        let error = run.and_then(|run| run.finish(observer)).err();
        self.check_root()?;
        match &error {
            Some(error) if error.kind() == ErrorKind::Interrupted => return Err(error.clone()),
            Some(error) if error.kind() == ErrorKind::Diverged && path.exists() => {
                files::write_json(&path.join(DIVERGED), error)?;
            }
            _ => {}
        }
        Ok(entry(job, build_id(), error))
    }

    /// Has a damaged run go on from its checkpoint, and start over if that does not make it whole.
    pub fn mend(
        &mut self,
        job: &Job,
        options: &Options,
        observer: &mut dyn Observer,
    ) -> Result<Entry> {
        self.run(job, options, observer)?;
        if let State::Ended(entry) = self.state(job)? {
            return Ok(entry);
        }
        tracing::warn!(
            "{} starts over, and what it held moves to {REPLACED}/",
            job.name
        );
        self.set_aside(job)?;
        self.run(job, options, observer)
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

/// The state of a folder that holds a run. `data` is the fingerprint that its data should have.
fn inspect(job: &Job, path: &Path, data: &str) -> State {
    let folder = RunFolder::open(path);
    let manifest = folder.as_ref().ok().and_then(|it| it.manifest().ok()?);
    let build = manifest.as_ref().map(|manifest| &*manifest.build);
    // The rounds of a run that went on would come from two versions of the code.
    let is_ours = build == Some(build_id());
    let whole = || {
        let folder = folder.clone()?;
        if crate::results::config_of(&folder)? != job.experiment.to_table() {
            return Ok(State::Outdated("its config.toml has changed".into()));
        }
        if manifest.as_ref().is_some_and(|it| it.data != data) {
            return Ok(State::Outdated(
                "its data is not what its run.json records".into(),
            ));
        }
        folder.verify(&job.experiment)?;
        let diverged = path.join(DIVERGED);
        Ok::<_, Error>(match build {
            Some(build) if folder.summary()?.is_some() => State::Ended(entry(job, build, None)),
            Some(build) if diverged.exists() => {
                State::Ended(entry(job, build, Some(files::read_json(&diverged)?)))
            }
            Some(_) if !is_ours => State::Outdated("another build left it unfinished".into()),
            _ => State::Unfinished,
        })
    };
    whole().unwrap_or_else(|cause| match is_ours {
        true => State::Damaged(cause.to_string()),
        false => State::Outdated(cause.to_string()),
    })
}
