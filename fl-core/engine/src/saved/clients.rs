//! The clients of a finished run, as its last checkpoint has them.

use std::sync::Arc;

use fl_core::data::Rows;
use fl_core::runtime::{EVALUATE, ErasedMessage};
use fl_core::{ClientId, Error, Params, Result, Score};

use super::SavedRun;
use crate::round::{EVALUATION, client_scoring};
use crate::store::checkpoint::CheckpointDir;
use crate::store::states::States;
use crate::transport::{Call, Job};
use crate::{Federation, Host};

/// A finished run's clients, with their rows and their states.
pub struct SavedClients {
    host: Arc<Host>,
    states: States,
    global: Params,
    /// The exchange and the request by which they score rows.
    scoring: (&'static str, ErasedMessage),
}

impl SavedRun {
    /// Reads the data and the last checkpoint.
    pub fn clients(&self) -> Result<SavedClients> {
        let refusal = |cause| Error::input(cause).at(self.folder.path().display());
        if self.manifest.served {
            return Err(refusal(
                "this run was served, so its clients' models stayed on their nodes",
            ));
        }
        let (experiment, model) = (self.experiment.clone(), self.model.clone());
        let (device, stop) = (&self.options.device, self.options.stop.clone());
        let host = Host::new(experiment, self.federation()?, model, device, stop)?;
        let checkpoint = CheckpointDir::new(&self.folder).load(|_| Ok(()))?;
        let Some(checkpoint) = checkpoint.filter(|it| it.header.rounds == host.rounds()) else {
            return Err(refusal(
                "the last round's checkpoint, which holds the clients' models, is gone",
            ));
        };
        let server = self.experiment.algorithm.restore(&checkpoint.server)?;
        Ok(SavedClients {
            scoring: client_scoring(&host, &*server)?,
            host: Arc::new(host),
            states: checkpoint.states,
            global: self.global.clone(),
        })
    }
}

impl SavedClients {
    /// Who holds which rows.
    pub fn federation(&self) -> &Federation {
        &self.host.federation
    }

    fn check(&self, client: ClientId) -> Result<()> {
        match self.federation().population() {
            count if client.index() < count => Ok(()),
            count => Err(Error::input(format!(
                "there is no {client}: the {count} clients are numbered from 0"
            ))),
        }
    }

    /// The model of `client`. It fails for a method that scores by a rule of its own, and keeps no
    /// model with each client.
    pub fn model(&self, client: ClientId) -> Result<Params> {
        self.check(client)?;
        let (host, experiment) = (&self.host, &self.host.experiment);
        let setup = experiment.setup(
            &host.model,
            host.initial(),
            host.federation.population(),
            None,
        );
        if self.scoring.0 != EVALUATE && !experiment.algorithm.has_personal_models(&setup) {
            let name = experiment.name_of("algorithm");
            return Err(Error::input(format!(
                "the algorithm {name:?} scores each client by a rule of its own, and keeps no model with it"
            )));
        }
        let state = self
            .states
            .get(client)
            .map(|state| state.read())
            .transpose()?;
        host.personal_model(state.as_ref().map(|bytes| &bytes[..]), &self.global)
    }

    /// Scores `rows` of `task` as `client` scores its held-out ones.
    pub fn score(&self, client: ClientId, rows: &Rows, task: usize) -> Result<Score> {
        self.scorer(client, rows, task)()
    }

    /// As [`score`](Self::score), for another thread to run.
    #[doc(hidden)]
    pub fn scorer(
        &self,
        client: ClientId,
        rows: &Rows,
        task: usize,
    ) -> impl FnOnce() -> Result<Score> + Send + use<> {
        let (host, rows, per_task) = (self.host.clone(), rows.clone(), self.host.rounds_per_task());
        let job = self.check(client).map(|()| Job {
            call: Call {
                round: host.round((task + 1) * per_task - 1),
                name: self.scoring.0.into(),
                number: EVALUATION,
            },
            client,
            state: self.states.get(client),
            request: self.scoring.1.clone(),
        });
        move || host.score(job?, &rows).map_err(|cause| cause.at(client))
    }
}
