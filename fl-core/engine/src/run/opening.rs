//! Starting a run, or taking one up at its last checkpoint.

use std::fs::File;
use std::path::Path;

use fl_core::config::{Config, Value};
use fl_core::{Error, Registry, Result};

use super::{Options, Run, VERSION};
use crate::folder::logs::Logs;
use crate::folder::{CONFIG, HOLDINGS, MANIFEST, SUMMARY};
use crate::pool::guarded;
use crate::round::{Progress, Stage};
use crate::store::atomic;
use crate::store::checkpoint::Shelf;
use crate::{Experiment, FORMAT, Federation, Host, Manifest, Pool, RunFolder, build_id};

/// Finds out who holds which rows, in place of reading them all.
type Gather<'a> = &'a mut dyn FnMut(&Experiment) -> Result<Federation>;

/// Reads the data, makes the checks that need it, and builds the model and the first server.
fn set_up(
    experiment: Experiment,
    folder: &RunFolder,
    options: &Options,
    gather: Option<Gather>,
    is_new: bool,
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
    crate::plan::check_tasks(&experiment, &federation, is_new)?;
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
    #[doc(hidden)]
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
        let ready = guarded(|| set_up(experiment, &folder, options, gather, true));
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
    #[doc(hidden)]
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
        let (stage, progress) = guarded(|| set_up(experiment, &folder, options, gather, false))?;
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
        let manifest = folder.manifest()?;
        if let Some(manifest) = &manifest {
            manifest.check_data(&folder, &host.federation)?;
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
        // Nothing is refused from here on, so the folder can be changed.
        match manifest {
            Some(manifest) => revisit(&folder, manifest, &device)?,
            None => describe(&folder, &host, &device, served)?,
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
}

/// Writes what is known before round 1. The manifest comes last, and marks that as done.
fn describe(folder: &RunFolder, host: &Host, device: &str, served: bool) -> Result<()> {
    let (federation, data) = (&host.federation, host.federation.data());
    for (name, bytes) in &data.artifacts {
        folder.write_artifact(name, bytes)?;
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

/// Notes another program or device.
fn revisit(folder: &RunFolder, mut manifest: Manifest, device: &str) -> Result<()> {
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
