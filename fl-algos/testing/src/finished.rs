//! What a trial came to, and the claims that can be made of it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use fl_core::data::Rows;
use fl_core::{ClientId, Params, Score};
use fl_engine::{ClientRecord, RoundRecord, SavedRun, Summary};
use tempfile::TempDir;

use crate::trial::ok;

/// A finished [`Trial`](crate::Trial). Its folder lasts as long as it does.
#[non_exhaustive]
pub struct Finished {
    /// Its `summary.json`.
    pub summary: Summary,
    /// Its `rounds.jsonl`.
    pub rounds: Vec<RoundRecord>,
    /// Its `clients.jsonl`.
    pub clients: Vec<ClientRecord>,
    /// Its model and data.
    pub saved: SavedRun,
    pub(crate) scratch: TempDir,
}

impl Finished {
    /// Its folder.
    pub fn path(&self) -> &Path {
        self.scratch.path()
    }

    /// The global model; or the starting weights, if the method has none.
    pub fn model(&self) -> &Params {
        self.saved.global()
    }

    /// The model that a client is evaluated with.
    #[track_caller]
    pub fn personal_model(&self, client: usize) -> Params {
        ok(self.saved.personal_model(ClientId::new(client)))
    }

    /// The score that a client gives all the training rows, by its method's rule.
    #[track_caller]
    pub fn score(&self, client: usize) -> Score {
        let clients = ok(self.saved.clients());
        let rows = Rows::all(clients.federation().data().train.clone());
        ok(clients.score(ClientId::new(client), &rows, 0))
    }

    /// Checks each client's [`score`](Self::score) against a known answer, within 2e-5. `json` lists
    /// one object, with the clients' values of `loss` and of `accuracy`.
    #[track_caller]
    pub fn assert_scores(&self, json: &str) {
        let [known]: [BTreeMap<String, Vec<f64>>; 1] = serde_json::from_str(json).expect("scores");
        assert!(!known["loss"].is_empty(), "there is no score to match");
        for (client, loss) in known["loss"].iter().enumerate() {
            let (found, accuracy) = (self.score(client), known["accuracy"][client]);
            assert!(
                (found.loss() - loss).abs() < 2e-5 && (found.accuracy() - accuracy).abs() < 2e-5,
                "client {client} has {found:?}, not a loss of {loss} and an accuracy of {accuracy}"
            );
        }
    }

    /// The largest difference between an entry of its global model and of `other`'s.
    pub fn distance(&self, other: &Self) -> f32 {
        let difference = self.model() - other.model();
        let tensors = (0..difference.entries().len()).map(|index| difference.values(index));
        let largest = tensors.map(|values| values.iter().fold(0.0, |a, b| b.abs().max(a)));
        largest.fold(0.0, f32::max)
    }

    /// Checks its models against a known answer, within 2e-5. `json` lists the global model and then
    /// any clients' personal ones, each as its tensors' values by name.
    #[track_caller]
    pub fn assert_matches(&self, json: &str) {
        let models: Vec<BTreeMap<String, Vec<f32>>> =
            serde_json::from_str(json).expect("a list of models");
        assert!(!models.is_empty(), "there is no model to match");
        for (place, expected) in models.iter().enumerate() {
            let found = match place.checked_sub(1) {
                None => self.model().clone(),
                Some(client) => self.personal_model(client),
            };
            for (index, entry) in found.entries().iter().enumerate() {
                let (found, expected) = (found.values(index), &expected[entry.name()]);
                let close = found
                    .iter()
                    .zip(expected)
                    .all(|(a, b)| (a - b).abs() < 2e-5);
                assert!(
                    close && found.len() == expected.len(),
                    "model {place}: {entry:?} is {found:?}, not {expected:?}"
                );
            }
        }
    }

    /// Checks that `other` has the same model, byte for byte, and the same logs, times aside.
    #[track_caller]
    pub fn assert_same(&self, other: &Self, claim: &str) {
        let bytes = |run: &Self| run.model().to_safetensors();
        let distance = self.distance(other);
        assert!(
            bytes(self) == bytes(other),
            "{claim}: the models differ by {distance}"
        );
        assert_eq!(self.untimed(), other.untimed(), "{claim}");
    }

    /// The files of tensors in its folder, by name.
    pub(crate) fn artifacts(&self) -> BTreeMap<OsString, Vec<u8>> {
        let files = std::fs::read_dir(self.path()).expect("the run's folder");
        (files.flatten())
            .filter(|file| file.path().extension() == Some("safetensors".as_ref()))
            .map(|file| {
                (
                    file.file_name(),
                    std::fs::read(file.path()).expect("a file"),
                )
            })
            .collect()
    }

    fn untimed(&self) -> (Vec<RoundRecord>, Vec<ClientRecord>) {
        let (mut rounds, mut clients) = (self.rounds.clone(), self.clients.clone());
        for round in &mut rounds {
            (round.seconds, round.server_seconds, round.client_seconds) = Default::default();
            (round.copies_to_device, round.copies_from_device) = (None, None);
        }
        clients.iter_mut().for_each(|client| client.seconds.clear());
        (rounds, clients)
    }
}
