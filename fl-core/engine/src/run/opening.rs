//! Starting a run, or taking one up at its last checkpoint.

use std::path::Path;

use fl_core::config::{Config, Value};
use fl_core::{Error, Registry, Result};

use super::{Options, Run, counts, repair};
use crate::folder::logs::Logs;
use crate::folder::manifest::{REVISION, experiment_at_revision, reads_as_first_release};
use crate::folder::{CONFIG, MANIFEST, damage};
use crate::pool::guarded;
use crate::protection::{Key, Protection, SummedCohorts};
use crate::round::{Progress, RoundRunner, Timeline, check_patience};
use crate::store::checkpoint::CheckpointDir;
use crate::store::state_files::StateFiles;
use crate::store::states::States;
use crate::{Experiment, FORMAT, Federation, Host, Manifest, Pool, RunFolder, Summary, build_id};

const RESTORE: &str = "if the file is damaged, remove it, and `fl resume` restores it";

/// Finds out who holds which rows, in place of reading them all.
type Gather<'a> = &'a mut dyn FnMut(&Experiment, &RunFolder) -> Result<Federation>;

/// Reads the data, makes the checks that need it, and builds the model and the first server. With
/// no `folder` it writes nothing, and no round can be played.
fn set_up(
    experiment: Experiment,
    folder: Option<&RunFolder>,
    options: &Options,
    gather: Option<Gather>,
    (is_new, manifest): (bool, Option<&Manifest>),
) -> Result<(RoundRunner, Progress)> {
    Pool::check_workers(options.workers)?;
    let is_served = gather.is_some();
    if is_served {
        experiment.check_served()?;
    }
    // Nodes have keys of their own.
    let needs_key = experiment.is_secret() && !(is_served && experiment.has_secret_clients());
    let name = manifest.map(|it| it.key.as_deref().unwrap_or("unknown"));
    let key = needs_key
        .then(|| name.map_or_else(Key::new, Key::named))
        .transpose()?;
    let federation = match gather.zip(folder) {
        Some((gather, folder)) => gather(&experiment, folder)?,
        None => experiment.federation()?,
    };
    crate::plan::check_tasks(&experiment, &federation, is_new)?;
    let states = match folder {
        Some(folder) => CheckpointDir::new(folder).states(&[]),
        None => States::open(StateFiles::new(Path::new("")), &[]),
    };
    let mut runner = RoundRunner::new(experiment, federation, states, (key, is_served), options)?;
    let host = &runner.host.clone();
    let (experiment, setup) = (&host.experiment, host.setup(host.initial()));
    let server = experiment.algorithm.start(&setup);
    let server = server.map_err(|cause| cause.at(experiment.place("algorithm")))?;
    if server.global().is_empty() {
        experiment.check_without_global(&setup)?;
    }
    check_patience(
        host,
        !server.global().is_empty() && !host.keeps_parts_with_clients(),
    )?;
    if experiment.server_data.is_some() && !experiment.algorithm.declared().server_data {
        let (place, name) = (
            experiment.place("data.server"),
            experiment.name_of("algorithm"),
        );
        tracing::warn!(
            "{place}: the algorithm {name:?} does not ask for these rows, so nothing trains on them"
        );
    }
    runner.protection = Protection::new(
        &runner,
        &*server,
        folder.filter(|_| is_served).map(SummedCohorts::of),
    )?
    .into();
    if let (Some(key), Some(_), None) = (&host.key, folder, manifest) {
        key.keep()?;
    }
    let progress = Progress {
        ledger: None,
        timeline: Timeline::default(),
        rounds: 0,
        server,
        selector: Vec::new(),
        best_tracker: Some(Default::default()),
    };
    Ok((runner, progress))
}

impl Run {
    /// Starts `experiment` in `path`, which must not hold a run. If the experiment is refused,
    /// nothing is left behind.
    pub fn create(experiment: Experiment, path: &Path, options: &Options) -> Result<Self> {
        Self::begin(experiment, path, options, None, &[])
    }

    /// Makes the checks of [`create`](Self::create), and writes nothing.
    #[doc(hidden)]
    pub fn check(experiment: Experiment, options: &Options) -> Result<()> {
        guarded(|| set_up(experiment, None, options, None, (true, None))).map(drop)
    }

    /// Like [`create`](Self::create), for clients that keep their rows and states on other
    /// machines. `gather` finds out who holds what, and may write the files `gathered`. Every round
    /// is checkpointed, since nodes keep only the states that the last two rounds need.
    #[doc(hidden)]
    pub fn create_served(
        experiment: Experiment,
        path: &Path,
        options: &Options,
        gather: &mut dyn FnMut(&Experiment, &RunFolder) -> Result<Federation>,
        gathered: &[&str],
    ) -> Result<Self> {
        Self::begin(experiment, path, options, Some(gather), gathered)
    }

    fn begin(
        experiment: Experiment,
        path: &Path,
        options: &Options,
        gather: Option<Gather>,
        gathered: &[&str],
    ) -> Result<Self> {
        let (existed, served) = (path.exists(), gather.is_some());
        let folder = RunFolder::create(path, &experiment.to_toml())?;
        let ready = guarded(|| set_up(experiment, Some(&folder), options, gather, (true, None)));
        let (runner, progress) = ready.inspect_err(|_| folder.abandon(gathered, !existed))?;
        Self::open(folder, (None, REVISION), (runner, progress), served)
    }

    /// The summary of the run in `path`, if it has finished after any `rounds` given, and none of its results needs
    /// [resuming](Self::resume) to be written again. Warns of what has been corrected since it began.
    #[doc(hidden)]
    pub fn finished(
        path: &Path,
        registry: &Registry,
        rounds: Option<usize>,
    ) -> Result<Option<Summary>> {
        RunFolder::check_format(path)?;
        let Ok(folder) = RunFolder::open(path) else {
            return Ok(None);
        };
        let summary = folder.summary().ok().flatten();
        let Some(mut summary) =
            summary.filter(|it| rounds.is_none_or(|rounds| rounds == it.rounds))
        else {
            return Ok(None);
        };
        summary.global_untrained = Some(folder.is_global_untrained(&summary, registry));
        let damaged = folder.damaged_results(|_| true);
        let manifest = folder.manifest().ok().flatten();
        let begun = |it: &Manifest| {
            experiment_at_revision(&folder.config().ok()?, it.revision, registry).ok()
        };
        let (experiment, checkpoints) = (
            manifest.as_ref().and_then(begun),
            CheckpointDir::new(&folder),
        );
        if checkpoints.files()?.is_empty() {
            for name in damaged {
                let damage = damage(&folder.file(&name));
                tracing::warn!("{damage}, and there is no checkpoint to restore it from");
            }
        } else if !damaged.is_empty()
            || !repair::experiment_is_intact(&folder)?
            || !repair::matches_last_checkpoint(&folder, summary.rounds, experiment.as_ref())?
        {
            return Ok(None);
        }
        if let (Some(manifest), Some(experiment)) = (manifest, experiment)
            && manifest.revision < REVISION
            && !manifest.served
            && reads_as_first_release(&experiment)
            && let Ok(data) = experiment.source.load(&experiment.stream("data"))
        {
            data.warnings.iter().for_each(|it| tracing::warn!("{it}"));
        }
        if let Some(correction) = folder.correction(registry) {
            tracing::warn!("{correction}");
        }
        Ok(Some(summary))
    }

    /// Takes up the run in `path` at its last whole checkpoint; with `rounds`, extends it to that
    /// many.
    pub fn resume(
        path: &Path,
        registry: &Registry,
        rounds: Option<usize>,
        options: &Options,
    ) -> Result<Self> {
        Self::reopen(path, registry, rounds, options, None)
    }

    /// Like [`resume`](Self::resume), for a run that [`create_served`](Self::create_served) began.
    #[doc(hidden)]
    pub fn resume_served(
        path: &Path,
        registry: &Registry,
        rounds: Option<usize>,
        options: &Options,
        gather: &mut dyn FnMut(&Experiment, &RunFolder) -> Result<Federation>,
    ) -> Result<Self> {
        Self::reopen(path, registry, rounds, options, Some(gather))
    }

    fn reopen(
        path: &Path,
        registry: &Registry,
        rounds: Option<usize>,
        options: &Options,
        gather: Option<Gather>,
    ) -> Result<Self> {
        let folder = RunFolder::lock(path)?;
        let (manifest, served) = (repair::restore_experiment(&folder)?, gather.is_some());
        if manifest.as_ref().is_some_and(|it| it.served != served) {
            let cause = "a run must go on as it began, served or not, since its clients' states \
                         stay where they are; a served one needs its serve.json";
            return Err(Error::input(cause).at(path.display()));
        }
        // Only the first release's checkpoints have no copy of the manifest.
        let unknown = if CheckpointDir::new(&folder).files()?.is_empty() {
            REVISION
        } else {
            0
        };
        let revision = manifest.as_ref().map_or(unknown, |it| it.revision);
        let mut config = folder.config()?;
        let stored =
            experiment_at_revision(&config, revision, registry).map_err(
                |cause| match manifest {
                    Some(_) => Error::input(format!("{cause}; {RESTORE}")),
                    None => cause,
                },
            )?;
        let mut planned = stored.top.rounds;
        let mut place = folder.file(CONFIG).display().to_string();
        if let Some(manifest) = &manifest {
            let first = Config::parse(&manifest.config, &folder.file(MANIFEST))?;
            let first = experiment_at_revision(&first, revision, registry)?;
            if let Some(key) = stored.first_difference(&first) {
                let cause = format!(
                    "{key} has changed since the run began; put it back or start a new run; {RESTORE}"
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
        let experiment = experiment_at_revision(&config, revision, registry)?;
        let (runner, progress) = guarded(|| {
            set_up(
                experiment,
                Some(&folder),
                options,
                gather,
                (false, manifest.as_ref()),
            )
        })?;
        check_extension(&runner.host, planned).map_err(|cause| cause.at(place))?;
        let run = Self::open(folder, (manifest, revision), (runner, progress), served)?;
        let has_stopped =
            (run.progress.best_tracker.as_ref()).is_some_and(|it| it.is_over(&run.runner.host));
        if has_stopped && rounds.is_some_and(|it| it != stored.top.rounds) {
            let done = run.progress.rounds;
            let cause = format!(
                "eval.patience ran out after round {done}, so more rounds would change nothing"
            );
            return Err(Error::input(cause).at("--rounds"));
        } else if rounds.is_some() {
            let config = run.runner.host.experiment.to_toml();
            run.folder.write(CONFIG, config.as_bytes())?;
        }
        Ok(run)
    }

    /// `manifest` is the folder's, if it has one, and `revision` that at which the run began.
    fn open(
        folder: RunFolder,
        (manifest, revision): (Option<Manifest>, u32),
        (mut runner, mut progress): (RoundRunner, Progress),
        served: bool,
    ) -> Result<Self> {
        let (host, device) = (runner.host.clone(), runner.host.model.device().to_string());
        host.federation.data().report();
        for line in counts::describe(&host.federation) {
            tracing::info!("{line}");
        }
        if let Some(manifest) = &manifest {
            manifest.check_data(&folder, &host.federation)?;
        }
        let setup = (revision < REVISION).then(|| host.setup(host.initial()));
        if let Some(correction) =
            setup.and_then(|it| host.experiment.algorithm.correction(revision, &it))
        {
            tracing::warn!("{correction}");
        }
        let mut checkpoints = CheckpointDir::new(&folder);
        let checkpoint = checkpoints.load(|checkpoint| Logs::check(&folder, checkpoint))?;
        if let Some(checkpoint) = &checkpoint {
            let server = host.experiment.algorithm.restore(&checkpoint.server);
            let stored = checkpoint.header.timeline.clone().unwrap_or_default();
            let timeline = Timeline::restore(&stored, &checkpoint.states, &host);
            let changed = "the algorithm's state has changed since the checkpoint was written";
            progress = Progress {
                rounds: checkpoint.header.rounds,
                server: server.map_err(|cause| Error::input(cause).at(changed))?,
                selector: checkpoint.header.selector.clone(),
                best_tracker: checkpoint.header.best_tracker.clone(),
                ledger: checkpoint.header.ledger.clone(),
                timeline: timeline.map_err(|cause| Error::input(cause).at(changed))?,
            };
        }
        let total = host.rounds();
        if progress.rounds > total {
            let cause = format!("rounds is {total}, but {} are done", progress.rounds);
            return Err(Error::input(cause).at(folder.file(CONFIG).display()));
        }
        // Nothing is refused from here on, so the folder can be changed.
        let ended = folder
            .summary()
            .ok()
            .flatten()
            .map(|summary| summary.rounds);
        if let Some(ended) = ended.filter(|&ended| ended > progress.rounds) {
            let (done, last) = (progress.rounds, checkpoints.path(ended));
            if !last.exists() {
                tracing::warn!("{}", damage(&last));
            }
            let kept = repair::keep_results(&folder)?;
            tracing::warn!(
                "all after round {done} is played again; the results as they were are in {}",
                kept.display()
            );
        }
        repair::describe_data(&folder, &host.federation, manifest.is_some())?;
        let last = (ended == Some(progress.rounds)).then_some(&*progress.server);
        repair::clear_results(&folder, last)?;
        let manifest = match manifest {
            Some(manifest) => note_build_and_device(&folder, manifest, &device)?,
            None => {
                // It marks all that is known before round 1 as written.
                let manifest = Manifest::of(&host, revision, served);
                folder.write_json(MANIFEST, &manifest)?;
                manifest
            }
        };
        if !progress.is_over(&host) {
            folder.mark_unfinished()?;
        }
        let (logs, mended) = Logs::open(
            &folder,
            checkpoint.as_ref(),
            host.experiment.log.tensorboard,
        )?;
        let saved = checkpoint
            .as_ref()
            .filter(|_| !mended)
            .map(|it| it.header.rounds);
        if let Some(checkpoint) = checkpoint {
            runner.states = checkpoint.states;
        }
        Ok(Self {
            folder,
            manifest,
            runner,
            progress,
            logs,
            checkpoints,
            saved,
        })
    }
}

/// Notes another program or device.
fn note_build_and_device(
    folder: &RunFolder,
    mut manifest: Manifest,
    device: &str,
) -> Result<Manifest> {
    if !manifest.build.ends_with(build_id()) || manifest.device != device {
        tracing::warn!(
            "another build or device began this run, so its results may not be bitwise those of an uninterrupted run"
        );
        manifest.build = format!("{}+{}", manifest.build, build_id());
        (manifest.device, manifest.format) = (device.into(), FORMAT);
        folder.write_json(MANIFEST, &manifest)?;
    }
    Ok(manifest)
}

/// Refuses a new number of rounds that would have changed the earlier ones.
fn check_extension(host: &Host, from: usize) -> Result<()> {
    let (experiment, to) = (&host.experiment, host.experiment.top.rounds);
    let reason = if to == from {
        return Ok(());
    } else if to < from {
        "a run cannot be shortened"
    } else if experiment.has_privacy_budget() {
        "the noise was found for privacy.epsilon over the first number, so more would go past that budget"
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
