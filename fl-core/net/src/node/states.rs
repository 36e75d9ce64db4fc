//! The states of a node's clients, which never leave it.
//!
//! In place of a state, the coordinator stores a [`StateRef`] for it, and so decides by its own
//! commits and checkpoints which version holds. A reply that was dropped leaves no trace.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Mutex;

use fl_core::runtime::{decode, encode};
use fl_core::{ClientId, Error, Result, Round};
use fl_engine::runtime::{StateFiles, Version};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StateRef {
    hash: u128,
    /// The index of the round that made it.
    round: usize,
    /// The hash of the state that held when that round began.
    earlier: Option<u128>,
}

pub struct NodeStates {
    files: StateFiles,
    /// What is on the disk. The lock is held while writing, since a job that was given up may still
    /// be doing so when the next one starts.
    versions: Mutex<BTreeSet<Version>>,
    /// In an asynchronous run, the round in which each version was found to have been replaced.
    replaced: Mutex<BTreeMap<Version, usize>>,
}

impl NodeStates {
    pub fn new(folder: &Path) -> Self {
        let files = StateFiles::new(folder);
        // A folder that cannot be used matters only once a client has a state.
        let versions = Mutex::new(files.list().into_iter().flatten().collect());
        Self {
            files,
            versions,
            replaced: Mutex::default(),
        }
    }

    /// Checks that the state of a job is here.
    pub fn resolve(&self, client: ClientId, reference: Option<&[u8]>) -> Result<Option<StateRef>> {
        let (reference, folder) = (
            reference.map(decode::<StateRef>).transpose()?,
            self.files.folder(),
        );
        let (version, mut versions) = (
            |hash| Version::new(client, hash),
            crate::lock(&self.versions),
        );
        let needed = [
            reference.map(|it| it.hash),
            reference.and_then(|it| it.earlier),
        ];
        for hash in needed.into_iter().flatten() {
            // Format 1 had a folder for each client.
            if versions.insert(version(hash)) {
                let old = folder.join(format!("client-{}/{hash:032x}.state", client.index()));
                let _ = std::fs::rename(old, self.files.path(version(hash)));
            }
        }
        if reference.is_some_and(|it| !self.files.path(version(it.hash)).is_file()) {
            return Err(Error::input(format!(
                "the state of {client} is not in {}; give the --state folder that its node had",
                folder.display()
            )));
        }
        Ok(reference)
    }

    fn remove_all_but(&self, client: ClientId, mut is_needed: impl FnMut(&Version) -> bool) {
        let all = Version::new(client, 0)..=Version::new(client, u128::MAX);
        for old in crate::lock(&self.versions).extract_if(all, |it| !is_needed(it)) {
            // What cannot be removed only takes room.
            let _ = self.files.remove(old);
        }
    }

    /// At a client's first job in `round`, removes the versions that neither of the coordinator's two checkpoints can name.
    pub fn prune(&self, client: ClientId, round: Round, reference: Option<StateRef>) {
        if reference.is_none_or(|it| it.round < round.index()) {
            self.remove_all_but(client, |version| {
                reference
                    .is_some_and(|it| [Some(it.hash), it.earlier].contains(&Some(version.hash())))
            });
        }
    }

    /// The same for a turn of an asynchronous run. A state comes to hold in a later round than its job's, so a
    /// version stays for two rounds after a turn has shown that it no longer holds.
    pub fn prune_at_turn(&self, client: ClientId, round: Round, reference: Option<StateRef>) {
        let mut replaced = crate::lock(&self.replaced);
        self.remove_all_but(client, |version| {
            let since = replaced.remove(version).unwrap_or(round.index());
            let holds = reference.is_some_and(|it| it.hash == version.hash());
            let is_recent = !holds && round.index() < since + 2;
            replaced.extend(is_recent.then_some((*version, since)));
            holds || is_recent
        });
    }

    pub fn read(&self, client: ClientId, reference: StateRef) -> Result<Vec<u8>> {
        self.files.read(Version::new(client, reference.hash))
    }

    /// Puts the state that follows `before` on the disk, and gives its encoded reference.
    pub fn write(
        &self,
        client: ClientId,
        round: Round,
        before: Option<StateRef>,
        state: &[u8],
    ) -> Result<Vec<u8>> {
        let version = Version::of(client, state);
        let mut versions = crate::lock(&self.versions);
        versions.insert(version);
        self.files.write(version, state, true)?;
        encode(&StateRef {
            hash: version.hash(),
            round: round.index(),
            earlier: before.and_then(|it| match it.round < round.index() {
                true => Some(it.hash),
                false => it.earlier,
            }),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_versions_of_two_checkpoints_are_kept_and_no_others() -> Result<()> {
        let folder = tempfile::tempdir().unwrap();
        let (store, client) = (NodeStates::new(folder.path()), ClientId::new(3));
        let job = |index, reference: Option<&Vec<u8>>, state: &str| {
            let round = Round::new(index, None);
            let before = store.resolve(client, reference.map(|it| &it[..]))?;
            store.prune(client, round, before);
            store.write(client, round, before, state.as_bytes())
        };
        let kept = || {
            let files = std::fs::read_dir(folder.path()).unwrap();
            let mut states: Vec<_> = files
                .map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap())
                .collect();
            states.sort();
            states.join(" ")
        };
        let a = job(0, None, "a")?;
        let halfway = job(1, Some(&a), "b-halfway")?;
        let b = job(1, Some(&halfway), "b")?;
        job(2, Some(&b), "c-dropped")?;
        assert_eq!(kept(), "a b c-dropped");
        let d = job(3, Some(&b), "d")?;
        assert_eq!(kept(), "a b d");
        job(4, Some(&d), "e")?;
        assert_eq!(kept(), "b d e");
        let missing = job(5, Some(&a), "f").unwrap_err();
        assert!(missing.to_string().contains("--state"), "{missing}");
        Ok(())
    }

    #[test]
    fn in_an_asynchronous_run_a_version_outlives_the_checkpoints_that_may_name_it() -> Result<()> {
        let folder = tempfile::tempdir().unwrap();
        let (store, client) = (NodeStates::new(folder.path()), ClientId::new(3));
        let (mut references, mut kept) = (Vec::<Vec<u8>>::new(), Vec::new());
        for (turn, index) in [0, 5, 5, 5, 6, 7, 8].into_iter().enumerate() {
            let (round, before) = (
                Round::new(index, None),
                store.resolve(client, references.last().map(|it| &it[..]))?,
            );
            store.prune_at_turn(client, round, before);
            kept.push(std::fs::read_dir(folder.path()).unwrap().count());
            references.push(store.write(client, round, before, &[turn as u8])?);
        }
        assert_eq!(kept, [0, 1, 2, 3, 4, 3, 3]);
        Ok(())
    }
}
