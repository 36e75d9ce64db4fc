//! A run from start to finish: its folder, its loop and its checkpoints.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use fl_core::config::{Config, Value};
use fl_core::{Device, Error, ErrorKind, Registry, Result, Round};

use crate::folder::logs::Logs;
use crate::folder::{CONFIG, HOLDINGS, MANIFEST, MODEL, SUMMARY};
use crate::pool::guarded;
use crate::round::{Progress, Stage};
use crate::store::atomic;
use crate::store::checkpoint::{Header, Shelf};
use crate::transport::Transport;
use crate::{Experiment, FORMAT, Host, Machine, Manifest, Pool, RoundRecord, RunFolder, Summary};
use crate::{Federation, build_id, machine};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// How a run is carried out. None of it is part of the experiment.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// The threads that do the work; by default, the cores that this process may use.
    pub workers: usize,
    /// Where tensors live.
    pub device: Device,
    /// Set it to have the run save its last closed round and end with [`Error::interrupted`].
    pub stop: Arc<AtomicBool>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            workers: machine::cores().min(Pool::MAX_WORKERS),
            device: Device::default(),
            stop: Arc::default(),
        }
    }
}

/// Follows a run. `()` ignores it.
pub trait Observer {
    /// The run goes on after `done` of its `total` rounds.
    fn start(&mut self, _done: usize, _total: usize) {}

    /// A round has closed.
    fn round(&mut self, _record: &RoundRecord) {}
}

impl Observer for () {}

/// An experiment on its way into a folder.
pub struct Run {
    folder: RunFolder,
    stage: Stage,
    progress: Progress,
    logs: Logs,
    shelf: Shelf,
    device: String,
    served: bool,
    _lock: File,
}

/// Finds out who holds which rows, in place of reading them all.
type Gather<'a> = &'a mut dyn FnMut(&Experiment) -> Result<Federation>;

/// Reads the data, makes the checks that need it, and builds the model and the first server.
fn set_up(
    experiment: Experiment,
    folder: &RunFolder,
    options: &Options,
    gather: Option<Gather>,
) -> Result<(Stage, Progress)> {
    Pool::check_workers(options.workers)?;
    let network = &experiment.network;
    if network.deadline_s.is_some() && !network.is_simulated() && gather.is_none() {
        tracing::warn!(
            "network.deadline_s does nothing here: it needs `fl serve`, or the simulated clock \
             that bandwidth, latency or speeds start"
        );
    }
    let federation = gather.map_or_else(|| experiment.federation(), |it| it(&experiment))?;
    let states = Shelf::new(folder.path()).states(&[]);
    let stage = Stage::new(experiment, federation, states, options)?;
    let host = &stage.host;
    let server = host.experiment.algorithm.start(&host.setup(host.initial()));
    let progress = Progress {
        rounds: 0,
        server: server.map_err(|cause| cause.at(host.experiment.place("algorithm")))?,
        selector: Vec::new(),
    };
    Ok((stage, progress))
}

impl Run {
    /// Starts `experiment` in `path`, which must not hold a run. If the experiment is refused,
    /// nothing is left behind.
    pub fn create(experiment: Experiment, path: &Path, options: &Options) -> Result<Self> {
        Self::begin(experiment, path, options, None)
    }

    /// Like [`create`](Self::create), for clients that keep their rows and states on other
    /// machines. `gather` finds out who holds what. Every round is checkpointed, since nodes keep
    /// only the states that the last two rounds need.
    pub fn create_served(
        experiment: Experiment,
        path: &Path,
        options: &Options,
        gather: &mut dyn FnMut(&Experiment) -> Result<Federation>,
    ) -> Result<Self> {
        Self::begin(experiment, path, options, Some(gather))
    }

    fn begin(
        experiment: Experiment,
        path: &Path,
        options: &Options,
        gather: Option<Gather>,
    ) -> Result<Self> {
        let (existed, served) = (path.exists(), gather.is_some());
        let (folder, lock) = RunFolder::create(path, &experiment.to_toml())?;
        let ready = guarded(|| set_up(experiment, &folder, options, gather));
        let (stage, progress) = ready.inspect_err(|_| folder.abandon(!existed))?;
        Self::open(folder, lock, stage, progress, options, served)
    }

    /// Takes up the run in `path` at its last whole checkpoint; with `rounds`, extends it to that
    /// many.
    pub fn resume(
        path: &Path,
        registry: &Registry,
        rounds: Option<usize>,
        options: &Options,
    ) -> Result<Self> {
        Self::take_up(path, registry, rounds, options, None)
    }

    /// Like [`resume`](Self::resume), for a run that [`create_served`](Self::create_served) began.
    pub fn resume_served(
        path: &Path,
        registry: &Registry,
        rounds: Option<usize>,
        options: &Options,
        gather: &mut dyn FnMut(&Experiment) -> Result<Federation>,
    ) -> Result<Self> {
        Self::take_up(path, registry, rounds, options, Some(gather))
    }

    fn take_up(
        path: &Path,
        registry: &Registry,
        rounds: Option<usize>,
        options: &Options,
        gather: Option<Gather>,
    ) -> Result<Self> {
        let folder = RunFolder::open(path)?;
        let (manifest, served) = (folder.manifest()?, gather.is_some());
        if manifest.as_ref().is_some_and(|it| it.served != served) {
            let cause = "a run must go on as it began, served or not, since its clients' states \
                         stay where they are";
            return Err(Error::input(cause).at(path.display()));
        }
        let lock = folder.lock()?;
        let mut config = folder.config()?;
        let stored = Experiment::new(&config, registry)?;
        let mut planned = stored.top.rounds;
        let mut place = folder.file(CONFIG).display().to_string();
        if let Some(manifest) = &manifest {
            let first = Config::parse(&manifest.config, &folder.file(MANIFEST))?;
            let first = Experiment::new(&first, registry)?;
            if let Some(key) = stored.first_difference(&first) {
                let cause = format!(
                    "{key} has changed since the run began; put it back, or start a new run"
                );
                return Err(Error::input(cause).at(place));
            }
            planned = first.top.rounds;
        }
        if let Some(rounds) = rounds {
            place = "--rounds".into();
            let value = Value::Integer(rounds.try_into().unwrap_or(i64::MAX));
            config.set("rounds", value, &place, path);
        }
        let experiment = Experiment::new(&config, registry)?;
        let (stage, progress) = guarded(|| set_up(experiment, &folder, options, gather))?;
        check_extension(&stage.host, planned).map_err(|cause| cause.at(place))?;
        let run = Self::open(folder, lock, stage, progress, options, served)?;
        if rounds.is_some() {
            let config = run.stage.host.experiment.to_toml();
            run.folder.write(CONFIG, config.as_bytes())?;
        }
        Ok(run)
    }

    fn open(
        folder: RunFolder,
        lock: File,
        mut stage: Stage,
        mut progress: Progress,
        options: &Options,
        served: bool,
    ) -> Result<Self> {
        let (host, device) = (stage.host.clone(), options.device.to_string());
        for note in &host.federation.data().notes {
            tracing::info!("{note}");
        }
        match folder.manifest()? {
            Some(manifest) => revisit(&folder, manifest, &host, &device)?,
            None => describe(&folder, &host, &device, served)?,
        }
        let mut shelf = Shelf::new(folder.path());
        let mut lengths = Vec::new();
        if let Some(checkpoint) = shelf.load(|header| Logs::check(&folder, &header.logs))? {
            let server = host.experiment.algorithm.restore(&checkpoint.server);
            let changed = "the algorithm's state has changed since the checkpoint was written";
            progress = Progress {
                rounds: checkpoint.header.rounds,
                server: server.map_err(|cause| Error::input(cause).at(changed))?,
                selector: checkpoint.header.selector,
            };
            (stage.states, lengths) = (checkpoint.states, checkpoint.header.logs);
        }
        let total = host.rounds();
        if progress.rounds > total {
            let cause = format!("rounds is {total}, but {} are done", progress.rounds);
            return Err(Error::input(cause).at(folder.file(CONFIG).display()));
        }
        if progress.rounds < total {
            atomic::remove(&folder.file(SUMMARY))?;
        }
        Ok(Self {
            logs: Logs::open(&folder, &lengths, host.experiment.log.tensorboard)?,
            folder,
            stage,
            progress,
            shelf,
            device,
            served,
            _lock: lock,
        })
    }

    /// The experiment.
    pub fn experiment(&self) -> &Experiment {
        &self.stage.host.experiment
    }

    /// Who holds which rows.
    pub fn federation(&self) -> &Federation {
        &self.stage.host.federation
    }

    /// Carries the exchanges by what `make` builds, in place of this process's threads.
    #[must_use]
    pub fn with_transport(
        mut self,
        make: impl FnOnce(Arc<Host>, Arc<Pool>) -> Box<dyn Transport>,
    ) -> Self {
        self.stage.transport = make(self.stage.host.clone(), self.stage.pool.clone());
        self
    }

    /// Plays the remaining rounds. Whatever ends them early, the last closed round is saved.
    pub fn finish(mut self, observer: &mut dyn Observer) -> Result<Summary> {
        let host = self.stage.host.clone();
        let experiment = &host.experiment;
        let per_task = experiment.tasks.as_ref().map(|_| host.rounds_per_task());
        let total = host.rounds();
        self.checkpoint()?;
        observer.start(self.progress.rounds, total);

        let (mut closed, mut saved) = (Instant::now(), Instant::now());
        for round in (self.progress.rounds..total).map(|index| Round::new(index, per_task)) {
            let played = guarded(|| self.stage.play(&self.progress, round));
            let (progress, mut record, clients) = played.map_err(|it| self.give_up(round, it))?;
            self.stage.states.commit()?;
            self.progress = progress;
            record.seconds = std::mem::replace(&mut closed, Instant::now())
                .elapsed()
                .as_secs_f64();
            (record.wire_bytes_down, record.wire_bytes_up) =
                self.stage.transport.wire_bytes().unzip();
            self.logs.append(&record, &clients)?;
            if self.served || saved.elapsed().as_secs_f64() >= experiment.checkpoints.every_s {
                self.checkpoint()?;
                saved = Instant::now();
            }
            observer.round(&record);
        }
        self.checkpoint()?;
        self.conclude()
    }

    /// Saves the last closed round, and says so in the error that ended `round`.
    fn give_up(&mut self, round: Round, cause: Error) -> Error {
        let cause = match cause.kind() {
            ErrorKind::Interrupted => Error::interrupted("interrupted"),
            _ => cause,
        };
        match self.stage.states.discard().and_then(|()| self.checkpoint()) {
            Ok(()) => tracing::info!("saved a checkpoint after {} rounds", self.progress.rounds),
            Err(failure) => tracing::warn!("{failure}"),
        }
        cause.at(round)
    }

    fn checkpoint(&mut self) -> Result<()> {
        if self.shelf.saved_rounds() == Some(self.progress.rounds) {
            return Ok(());
        }
        let header = Header {
            rounds: self.progress.rounds,
            selector: self.progress.selector.clone(),
            logs: self.logs.sync()?,
            states: Vec::new(),
        };
        let server = self.progress.server.save()?;
        self.shelf.save(header, &server, &mut self.stage.states)
    }

    /// Writes the results. The summary comes last, and marks the run as finished.
    fn conclude(&self) -> Result<Summary> {
        let global = self.progress.server.global();
        self.folder.write(MODEL, &global.to_safetensors())?;
        for (name, tensors) in self.progress.server.extras() {
            let name = artifact_name(&format!("{name}.safetensors"))?;
            self.folder.write(&name, &tensors.to_safetensors())?;
        }
        let summary = Summary {
            format: FORMAT,
            version: VERSION.into(),
            device: self.device.clone(),
            machine: Machine::this(),
            workers: self.stage.pool.workers(),
            peak_memory_bytes: machine::peak_memory(),
            parameters: global.parameters().len(),
            ..Default::default()
        };
        let summary = summary.with_logs(&self.folder)?;
        self.folder.write_json(SUMMARY, &summary)?;
        Ok(summary)
    }
}

/// Checks that a plug-in's file stays inside the folder, and replaces none of the engine's.
fn artifact_name(name: &str) -> Result<String> {
    let plain = Path::new(name).file_name().is_some_and(|file| file == name);
    match plain && !RunFolder::FILES.contains(&name) {
        true => Ok(name.into()),
        false => Err(Error::failed(format!(
            "an artifact cannot be named {name:?}"
        ))),
    }
}

/// Writes what is known before round 1. The manifest comes last, and marks that as done.
fn describe(folder: &RunFolder, host: &Host, device: &str, served: bool) -> Result<()> {
    let (federation, data) = (&host.federation, host.federation.data());
    for (name, bytes) in &data.artifacts {
        folder.write(&artifact_name(name)?, bytes)?;
    }
    let holdings = serde_json::to_vec(&federation.holdings()).map_err(Error::failed)?;
    folder.write(HOLDINGS, &holdings)?;
    let manifest = Manifest {
        format: FORMAT,
        version: VERSION.into(),
        build: build_id().into(),
        device: device.into(),
        data: federation.fingerprint(),
        schema: data.train.schema().clone(),
        heads: federation.tasks.iter().map(|task| task.classes).collect(),
        artifacts: data.artifacts.keys().cloned().collect(),
        config: host.experiment.to_toml(),
        served,
    };
    folder.write_json(MANIFEST, &manifest)
}

/// Refuses other data, and notes another program.
fn revisit(folder: &RunFolder, mut manifest: Manifest, host: &Host, device: &str) -> Result<()> {
    manifest.check_data(folder, &host.federation)?;
    if !manifest.build.ends_with(build_id()) || manifest.device != device {
        tracing::warn!(
            "another build or device began this run, so its bytes may differ from an unbroken run's"
        );
        manifest.build = format!("{}+{}", manifest.build, build_id());
        manifest.device = device.into();
        folder.write_json(MANIFEST, &manifest)?;
    }
    Ok(())
}

/// Refuses a new number of rounds that would have changed the earlier ones.
fn check_extension(host: &Host, from: usize) -> Result<()> {
    let (experiment, to) = (&host.experiment, host.experiment.top.rounds);
    let reason = if to == from {
        return Ok(());
    } else if to < from {
        "a run cannot be shortened"
    } else if experiment.tasks.is_some() {
        "with tasks, that would move the start of every task but the first"
    } else if host.stages > 1 {
        "that would move the start of every stage of the algorithm but the first"
    } else if experiment.training.config.depends_on_rounds() {
        "the cosine schedule would have given earlier rounds other rates"
    } else {
        return Ok(());
    };
    Err(Error::input(format!(
        "cannot go from {from} rounds to {to}: {reason}"
    )))
}
