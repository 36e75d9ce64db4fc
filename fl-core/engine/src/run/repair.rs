//! Finding a damaged or missing file before a run goes on, and writing it again from the others.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use fl_core::config::Config;
use fl_core::runtime::AnyServer;
use fl_core::{Error, Result};

use crate::folder::logs::Logs;
use crate::folder::{CLIENTS, CONFIG, HOLDINGS, MANIFEST, MODEL, ROUNDS, SUMMARY, damage};
use crate::store::checkpoint::CheckpointDir;
use crate::{Experiment, Federation, Manifest, RunFolder};

/// Says that the file `name` is damaged or missing, and keeps what there is of it.
fn set_aside(folder: &RunFolder, name: &str, remedy: &str) -> Result<()> {
    tracing::warn!("{}, {remedy}", damage(&folder.file(name)));
    folder.lock.set_aside(&folder.file(name)).map(drop)
}

/// Whether two manifests are one run's. The build, the device and the format change when it resumes.
fn agree(found: &Manifest, copy: &Manifest) -> bool {
    let mut copy = copy.clone();
    (copy.build, copy.device) = (found.build.clone(), found.device.clone());
    copy.format = found.format;
    serde_json::to_value(copy).ok() == serde_json::to_value(found).ok()
}

/// Whether the config is beyond what an edit would leave: gone, no TOML, or cut off.
fn is_lost(path: &Path, copy: &str) -> bool {
    let Ok(text) = Config::read_text(path) else {
        return true;
    };
    let is_cut = copy.trim_end().starts_with(&text) && text.len() < copy.trim_end().len();
    is_cut || Config::parse(&text, path).is_err()
}

/// Whether the manifest and the config are as the checkpoints have them, or were only edited.
pub(super) fn experiment_is_intact(folder: &RunFolder) -> Result<bool> {
    let (Ok(Some(manifest)), copy) = (folder.manifest(), CheckpointDir::new(folder).sidecar()?)
    else {
        return Ok(false);
    };
    let config = copy.as_ref().map_or(&manifest.config, |it| &it.config);
    Ok(!is_lost(&folder.file(CONFIG), config)
        && copy.is_none_or(|it| agree(&manifest, &it.manifest)))
}

/// Restores the manifest and the config from each other, or from the checkpoints' copies. Gives the
/// manifest, unless nothing is left of it.
pub(super) fn restore_experiment(folder: &RunFolder) -> Result<Option<Manifest>> {
    let checkpoints = CheckpointDir::new(folder);
    let (copy, config) = checkpoints
        .sidecar()?
        .map(|it| (it.manifest, it.config))
        .unzip();
    let manifest = match (folder.manifest(), copy) {
        (Ok(Some(found)), copy) if copy.as_ref().is_none_or(|it| agree(&found, it)) => Some(found),
        (_, Some(copy)) => {
            set_aside(folder, MANIFEST, "and is restored from the checkpoint")?;
            folder.write_json(MANIFEST, &copy)?;
            Some(copy)
        }
        // It was stopped before it had read its data.
        (Ok(None), None) if checkpoints.files()?.is_empty() => None,
        _ => {
            let remedy = "so nothing shows whether the config or the data has changed since the \
                          run began; both are taken as they are now";
            set_aside(folder, MANIFEST, remedy)?;
            None
        }
    };
    let config = config.or_else(|| Some(manifest.as_ref()?.config.clone()));
    if let Some(config) = config.filter(|copy| is_lost(&folder.file(CONFIG), copy)) {
        set_aside(folder, CONFIG, "and is restored from the run's copy")?;
        folder.write(CONFIG, config.as_bytes())?;
    }
    Ok(manifest)
}

/// Whether a run that finished after `rounds` rounds has that round's checkpoint, and the logs and
/// the model that it saw.
pub(super) fn matches_last_checkpoint(
    folder: &RunFolder,
    rounds: usize,
    experiment: Option<&Experiment>,
) -> Result<bool> {
    let Some(checkpoint) = CheckpointDir::new(folder).whole(rounds)? else {
        return Ok(false);
    };
    // This build may lack the algorithm, or have another state for it.
    let server = experiment.and_then(|it| it.algorithm.restore(&checkpoint.server).ok());
    Ok(Logs::check(folder, &checkpoint).is_ok()
        && !server.is_some_and(|it| folder.model_differs(&*it)))
}

/// Copies a finished run's results before its last rounds are played again, since their times will
/// differ, and under another build their numbers.
pub(super) fn keep_results(folder: &RunFolder) -> Result<PathBuf> {
    let kept = folder.file("replaced");
    folder.lock.create_folder(&kept)?;
    for name in [MODEL, SUMMARY, ROUNDS, CLIENTS] {
        let (from, to) = (folder.file(name), kept.join(name));
        if from.exists() && !to.exists() {
            let mut found = File::open(&from).map_err(|cause| Error::reading(&from, cause))?;
            let mut copy = folder.lock.open(&to)?;
            (found.metadata())
                .and_then(|it| copy.set_permissions(it.permissions()))
                .and_then(|()| std::io::copy(&mut found, &mut copy))
                .map_err(|cause| Error::writing(&to, cause))?;
        }
    }
    Ok(kept)
}

/// Writes the files that follow from the data. With `were_written`, only those that differ.
pub(super) fn describe_data(
    folder: &RunFolder,
    federation: &Federation,
    were_written: bool,
) -> Result<()> {
    let mut holdings = federation.holdings();
    // Earlier releases wrote no names, which is no damage.
    if were_written
        && folder
            .holdings()
            .is_ok_and(|it| it.is_some_and(|it| it.names.is_empty()))
    {
        holdings.names.clear();
    }
    let holdings = serde_json::to_vec(&holdings).map_err(Error::failed)?;
    let artifacts = federation
        .data()
        .artifacts
        .iter()
        .map(|(name, bytes)| (&**name, bytes, true));
    for (name, bytes, is_artifact) in artifacts.chain([(HOLDINGS, &holdings, false)]) {
        if were_written {
            if std::fs::read(folder.file(name)).is_ok_and(|found| found == *bytes) {
                continue;
            }
            tracing::warn!("{}, and is written again", damage(&folder.file(name)));
        }
        match is_artifact {
            true => folder.write_artifact(name, bytes)?,
            false => folder.write(name, bytes)?,
        }
    }
    Ok(())
}

/// Sets aside what is damaged of the files that the end of the run writes again. `last` is the
/// server as the run ended, if that is known.
pub(super) fn clear_results(folder: &RunFolder, last: Option<&dyn AnyServer>) -> Result<()> {
    let is_written_last = |name: &str| ![ROUNDS, CLIENTS].contains(&name) && !name.contains('/');
    let mut damaged = BTreeSet::from_iter(folder.damaged_results(is_written_last));
    damaged.extend(
        last.filter(|it| folder.model_differs(*it))
            .map(|_| MODEL.into()),
    );
    (damaged.iter()).try_for_each(|name| set_aside(folder, name, "and will be written again"))
}
