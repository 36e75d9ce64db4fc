//! A comparison's runs on disk: which can be reused, and making the others.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fl_core::{Error, ErrorKind, Registry, Result};
use fl_engine::runtime::FileLock;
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
    /// A run with this fault, which resuming from its checkpoint may repair.
    Damaged(String),
    Unfinished,
    /// A run that finished or diverged.
    Ended(Entry),
}

/// What it takes to get a job's result.
pub(super) enum Action {
    Reuse(Entry),
    Train { is_damaged: bool },
}

/// The folder that a comparison began in, held open to notice if it is moved or replaced.
pub(super) struct HeldFolder<'a>(&'a Path, Handle);

impl<'a> HeldFolder<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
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

/// The runs in a comparison's folder, by job. The threads that make runs share one.
pub(super) struct RunCache<'a> {
    root: &'a Path,
    /// Checked before each change. A dry run makes none.
    held: Option<&'a HeldFolder<'a>>,
    registry: &'a Registry,
    known: Mutex<Known>,
}

/// What need not be found out, or said, twice.
#[derive(Default)]
struct Known {
    /// Data fingerprints, by all the keys that could change one.
    fingerprints: HashMap<String, String>,
    /// The runs that have been found ended and undamaged, by name.
    ended: HashMap<String, Entry>,
    /// The runs that have been warned of.
    warned: HashSet<String>,
}

impl<'a> RunCache<'a> {
    pub fn new(folder: &'a HeldFolder<'a>, registry: &'a Registry) -> Self {
        Self {
            held: Some(folder),
            ..Self::for_dry_run(folder.0, registry)
        }
    }

    /// For a folder that is only read, and need not exist.
    pub fn for_dry_run(root: &'a Path, registry: &'a Registry) -> Self {
        Self {
            root,
            held: None,
            registry,
            known: Mutex::default(),
        }
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the job's run has been found ended and undamaged.
    pub fn has_ended(&self, job: &Job) -> bool {
        self.known().ended.contains_key(&job.name)
    }

    fn check_root(&self) -> Result<()> {
        self.held.map_or(Ok(()), HeldFolder::check)
    }

    fn path(&self, job: &Job) -> PathBuf {
        self.root.join(RUNS).join(&job.name)
    }

    pub fn state(&self, job: &Job) -> Result<State> {
        let path = self.path(job);
        if !RunFolder::is_taken(&path) {
            return Ok(State::Absent);
        }
        if let Some(entry) = self.known().ended.get(&job.name) {
            return Ok(State::Ended(entry.clone()));
        }
        RunFolder::check_format(&path)?;
        let state = inspect(job, &path, &self.fingerprint(job)?);
        if let State::Ended(entry) = &state {
            self.known().ended.insert(job.name.clone(), entry.clone());
        }
        Ok(state)
    }

    /// As [`state`](Self::state), with a warning the first time that a run cannot be reused.
    fn state_with_warning(&self, job: &Job) -> Result<State> {
        let state = self.state(job)?;
        if let State::Outdated(reason) | State::Damaged(reason) = &state
            && self.known().warned.insert(job.name.clone())
        {
            tracing::warn!("{} cannot be reused as it is: {reason}", job.name);
        }
        Ok(state)
    }

    /// Checks a run that is in the folder, unless another process is at work on it.
    pub fn check(&self, job: &Job) -> Result<()> {
        if self.path(job).exists()
            && let Some(_lock) = self.try_lock(job)?
        {
            self.state_with_warning(job)?;
        }
        Ok(())
    }

    fn fingerprint(&self, job: &Job) -> Result<String> {
        let mut keys = job.experiment.to_table();
        keys.retain(|section, _| !["algorithm", "local"].contains(&section));
        let keys = keys.to_string();
        if let Some(fingerprint) = self.known().fingerprints.get(&keys) {
            return Ok(fingerprint.clone());
        }
        let fingerprint = job.experiment.federation()?.fingerprint();
        self.known().fingerprints.insert(keys, fingerprint.clone());
        Ok(fingerprint)
    }

    /// Keeps other processes from `job` while the lock lives. `None` if one is at work on it.
    pub fn try_lock(&self, job: &Job) -> Result<Option<FileLock>> {
        self.check_root()?;
        let path = self.root.join(RUNS).join(".locks").join(&job.name);
        FileLock::try_take(files::lock_file(&path)?).map_err(|cause| Error::writing(&path, cause))
    }

    /// As [`try_lock`](Self::try_lock), but waits for the other process.
    pub fn lock(&self, job: &Job, options: &Options) -> Result<FileLock> {
        let mut waiting = false;
        loop {
            check_interrupt(options)?;
            if let Some(lock) = self.try_lock(job)? {
                return Ok(lock);
            }
            if !std::mem::replace(&mut waiting, true) {
                tracing::warn!("waiting for another process to finish {}", job.name);
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Decides what to do about a locked job, and sets aside a run that is to start over.
    pub fn prepare(&self, job: &Job, is_rerun: bool) -> Result<Action> {
        match self.state_with_warning(job)? {
            State::Absent => {}
            _ if is_rerun => self.set_aside(job)?,
            State::Outdated(_) => self.set_aside(job)?,
            State::Unfinished => {}
            State::Damaged(_) => return Ok(Action::Train { is_damaged: true }),
            State::Ended(entry) => return Ok(Action::Reuse(entry)),
        }
        Ok(Action::Train { is_damaged: false })
    }

    /// Carries out [`Action::Train`]. A damaged run is resumed from its checkpoint, and starts over
    /// if that does not repair it.
    pub fn train(
        &self,
        job: &Job,
        is_damaged: bool,
        options: &Options,
        observer: &mut dyn Observer,
    ) -> Result<Entry> {
        if is_damaged {
            self.run(job, options, observer)?;
            if let State::Ended(entry) = self.state(job)? {
                return Ok(entry);
            }
            tracing::warn!(
                "{} starts over, and what it held moves to {REPLACED}/",
                job.name
            );
            self.set_aside(job)?;
        }
        self.run(job, options, observer)
    }

    /// Moves the job's folder out of the way.
    fn set_aside(&self, job: &Job) -> Result<()> {
        self.check_root()?;
        self.known().ended.remove(&job.name);
        let folder = self.root.join(REPLACED);
        files::create_folder(&folder)?;
        let mut places = (1..).map(|number| folder.join(format!("{}.{number}", job.name)));
        let place = places.find(|place| !place.exists()).unwrap_or_default();
        fs::rename(self.path(job), &place).map_err(|cause| Error::writing(&place, cause))
    }

    /// Runs `job` to its end, from its checkpoint if it has one. A run that cannot end is an entry
    /// with an error; only an interrupt, or a fault in the comparison's folder, is an `Err`.
    fn run(&self, job: &Job, options: &Options, observer: &mut dyn Observer) -> Result<Entry> {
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
}

pub(super) fn check_interrupt(options: &Options) -> Result<()> {
    match options.stop.load(Ordering::Relaxed) {
        true => Err(Error::interrupted("interrupted")),
        false => Ok(()),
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
