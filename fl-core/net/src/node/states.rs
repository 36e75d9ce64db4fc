//! The states of a node's clients, which never leave it.
//!
//! In place of a state, the coordinator stores a [`Ticket`] for it, and so decides by its own
//! commits and checkpoints which version holds. A reply that was dropped leaves no trace.

use std::path::PathBuf;
use std::sync::Mutex;

use fl_core::runtime::{decode, encode};
use fl_core::{ClientId, Error, Result, Round};
use fl_engine::runtime::write_atomically;
use serde::{Deserialize, Serialize};

/// The hash of a state, which names its file.
type Version = u128;

fn version(bytes: &[u8]) -> Version {
    let mut hash = [0; 16];
    hash.copy_from_slice(&blake3::hash(bytes).as_bytes()[..16]);
    Version::from_be_bytes(hash)
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Ticket {
    version: Version,
    /// The index of the round that made it.
    round: usize,
    /// The version that held when that round began.
    earlier: Option<Version>,
}

pub struct Store {
    folder: PathBuf,
    /// A job that was given up may still be writing while the next one starts.
    writing: Mutex<()>,
}

impl Store {
    pub fn new(folder: PathBuf) -> Self {
        let writing = Mutex::default();
        Self { folder, writing }
    }

    fn folder(&self, client: ClientId) -> PathBuf {
        self.folder.join(format!("client-{}", client.index()))
    }

    fn path(&self, client: ClientId, version: Version) -> PathBuf {
        self.folder(client).join(format!("{version:032x}.state"))
    }

    /// Checks that the state of a job in `round` is here. If the job is the client's first in that
    /// round, removes the versions that neither of the coordinator's two checkpoints can name.
    pub fn redeem(
        &self,
        client: ClientId,
        round: Round,
        ticket: Option<&[u8]>,
    ) -> Result<Option<Ticket>> {
        let ticket: Option<Ticket> = ticket.map(decode).transpose()?;
        let path = |version| self.path(client, version);
        if ticket.is_some_and(|it| !path(it.version).is_file()) {
            return Err(Error::input(format!(
                "the state of {client} is not in {}; give the --state folder that its node had",
                self.folder.display()
            )));
        }
        if ticket.is_none_or(|it| it.round < round.index()) {
            let needed = [
                ticket.map(|it| it.version),
                ticket.and_then(|it| it.earlier),
            ];
            let needed = needed.map(|version| version.map(path));
            let _writing = crate::lock(&self.writing);
            for file in std::fs::read_dir(self.folder(client))
                .into_iter()
                .flatten()
                .flatten()
            {
                if !needed.contains(&Some(file.path())) {
                    // What cannot be removed only takes room.
                    let _ = std::fs::remove_file(file.path());
                }
            }
        }
        Ok(ticket)
    }

    pub fn read(&self, client: ClientId, ticket: Ticket) -> Result<Vec<u8>> {
        let path = self.path(client, ticket.version);
        match std::fs::read(&path) {
            Ok(bytes) if version(&bytes) == ticket.version => Ok(bytes),
            Ok(_) => Err(Error::reading(&path, "its checksum does not match")),
            Err(cause) => Err(Error::reading(&path, cause)),
        }
    }

    /// Puts the state that follows `before` on the disk, and gives its encoded ticket.
    pub fn write(
        &self,
        client: ClientId,
        round: Round,
        before: Option<Ticket>,
        state: &[u8],
    ) -> Result<Vec<u8>> {
        let ticket = Ticket {
            version: version(state),
            round: round.index(),
            earlier: before.and_then(|it| match it.round < round.index() {
                true => Some(it.version),
                false => it.earlier,
            }),
        };
        let (folder, _writing) = (self.folder(client), crate::lock(&self.writing));
        std::fs::create_dir_all(&folder).map_err(|cause| Error::writing(&folder, cause))?;
        write_atomically(&self.path(client, ticket.version), state)?;
        encode(&ticket)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_versions_of_two_checkpoints_are_kept_and_no_others() -> Result<()> {
        let folder = tempfile::tempdir().unwrap();
        let (store, client) = (Store::new(folder.path().into()), ClientId::new(3));
        let job = |index, ticket: Option<&Vec<u8>>, state: &str| {
            let round = Round::new(index, None);
            let before = store.redeem(client, round, ticket.map(|it| &it[..]))?;
            store.write(client, round, before, state.as_bytes())
        };
        let kept = || {
            let files = std::fs::read_dir(store.folder(client)).unwrap();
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
}
