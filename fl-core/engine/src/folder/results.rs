//! A finished run's files, and the checksums that show whether they are still as it left them.

use std::collections::BTreeMap;
use std::fs::File;

use fl_core::Result;
use fl_core::runtime::AnyServer;

use super::logs::Logs;
use super::{CHECKPOINTS, CLIENTS, HOLDINGS, MANIFEST, MODEL, ROUNDS, RunFolder, SUMMARY};
use super::{pretty_json, tensorboard};
use crate::store::checksummed;
use crate::{ClientRecord, RoundRecord, Summary};

const CHECKSUMS: &str = "results.json";

impl RunFolder {
    fn checksum(&self, name: &str) -> Option<String> {
        let mut hasher = blake3::Hasher::new();
        hasher
            .update_reader(File::open(self.file(name)).ok()?)
            .ok()?;
        Some(hasher.finalize().to_string())
    }

    /// Writes the checksums of the results, with the plug-ins' `artifacts`; and last the summary,
    /// which marks the run as finished.
    pub(crate) fn mark_finished(&self, artifacts: &[String], summary: &Summary) -> Result<()> {
        let own = [HOLDINGS, ROUNDS, CLIENTS, tensorboard::FILE, MODEL];
        let names = own.into_iter().chain(artifacts.iter().map(String::as_str));
        let sum = |name| Some((name, self.checksum(name)?));
        let (mut sums, summary) = (
            BTreeMap::from_iter(names.filter_map(sum)),
            pretty_json(summary)?,
        );
        sums.insert(SUMMARY, blake3::hash(&summary).to_string());
        self.write(
            &format!("{CHECKPOINTS}/{CHECKSUMS}"),
            &checksummed::encode(&sums)?,
        )?;
        self.write(SUMMARY, &summary)
    }

    /// Takes back [`mark_finished`](Self::mark_finished), for a run that goes on.
    pub(crate) fn mark_unfinished(&self) -> Result<()> {
        self.lock.remove(&self.file(CHECKPOINTS).join(CHECKSUMS))?;
        self.lock.remove(&self.file(SUMMARY))
    }

    /// Whether `rounds.jsonl` once lost lines that could not be written again.
    #[doc(hidden)]
    pub fn has_lost_rounds(&self) -> bool {
        Logs::salvaged(self).iter().any(|name| name == ROUNDS)
    }

    /// Whether the model's file is not that of `server`, which shows even without checksums.
    pub(crate) fn model_differs(&self, server: &dyn AnyServer) -> bool {
        let is_same = |found| found == server.global().to_safetensors();
        !server.global().is_empty() && !std::fs::read(self.file(MODEL)).is_ok_and(is_same)
    }

    /// Whether the file `name` can be read, as far as that shows without a checksum.
    pub(crate) fn parses(&self, name: &str) -> bool {
        self.file(name).is_file()
            && match name {
                MANIFEST => self.manifest().is_ok(),
                HOLDINGS => self.holdings().is_ok(),
                SUMMARY => self.summary().is_ok(),
                ROUNDS => self.each_line(name, |_: RoundRecord| {}).is_ok(),
                CLIENTS => self.each_line(name, |_: ClientRecord| {}).is_ok(),
                _ => true,
            }
    }

    /// The results, of those whose names are `wanted`, that are damaged or missing. A run that has
    /// not finished has none.
    #[doc(hidden)]
    pub fn damaged_results(&self, wanted: impl Fn(&str) -> bool) -> Vec<String> {
        let sums =
            checksummed::read::<BTreeMap<String, String>>(&self.file(CHECKPOINTS).join(CHECKSUMS));
        let is_summarised = self.file(SUMMARY).exists();
        match sums {
            Ok(Some(sums)) => {
                let differs = |(name, sum): &(String, _)| {
                    wanted(name) && self.checksum(name).as_ref() != Some(sum)
                };
                sums.into_iter()
                    .filter(differs)
                    .map(|(name, _)| name)
                    .collect()
            }
            _ if !is_summarised => Vec::new(),
            _ => {
                let artifacts = self.manifest().ok().flatten().map(|it| it.artifacts);
                let own = [HOLDINGS, ROUNDS, CLIENTS, MODEL, SUMMARY].map(String::from);
                let names = own.into_iter().chain(artifacts.unwrap_or_default());
                names
                    .filter(|name| wanted(name) && !self.parses(name))
                    .collect()
            }
        }
    }
}
