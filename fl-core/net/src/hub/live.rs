//! Jobs that outlast exchanges, for an asynchronous server.

use std::collections::HashMap;
use std::time::Instant;

use fl_core::{ClientId, Error, Result};
use fl_engine::runtime::{Call, ExpectedReply, Job, Live, Outcome};

use super::hub_state::JobStage;
use super::jobs::{ABSENT, LATE, Request};
use super::{Nodes, TICK};
use crate::protocol::JobId;

#[derive(Default)]
pub struct AtWork {
    turns: HashMap<ClientId, Turn>,
    last_request: Option<Request>,
    /// Since when there has been no job to wait for.
    idle_since: Option<Instant>,
}

struct Turn {
    call: Call,
    started: Instant,
    /// `None` if it could not be sent.
    job: Option<(JobId, ExpectedReply)>,
}

impl Live for Nodes {
    fn presence(&self) -> Box<dyn Fn(ClientId) -> bool> {
        let present = self.hub.shared.hub_state().present();
        Box::new(move |client| present.contains(client))
    }

    fn start(&mut self, job: Job) -> Result<()> {
        let (client, call, last) = (
            job.client,
            job.call.clone(),
            self.at_work.last_request.take(),
        );
        self.at_work.last_request = self.encode(&job, last.as_ref())?.or(last);
        let job = match self
            .host_of(client, false)
            .zip(self.at_work.last_request.clone())
        {
            Some((node, request)) => self.send(node, job, request, self.likely_reply())?,
            None => None,
        };
        self.at_work.turns.insert(
            client,
            Turn {
                call,
                started: Instant::now(),
                job,
            },
        );
        self.at_work.idle_since = None;
        Ok(())
    }

    fn has(&self, client: ClientId) -> bool {
        self.at_work.turns.contains_key(&client)
    }

    fn retain(&mut self, keep: &dyn Fn(ClientId, &Call) -> bool) {
        let stopped = self
            .at_work
            .turns
            .extract_if(|client, turn| !keep(*client, &turn.call));
        let ids = stopped.filter_map(|(_, turn)| Some(turn.job?.0)).collect();
        self.withdraw(ids);
    }

    fn next(&mut self) -> Result<Option<(ClientId, Outcome)>> {
        let (hub, deadline) = (self.hub.clone(), self.host.experiment().real_deadline());
        if self.at_work.turns.is_empty()
            && self
                .at_work
                .idle_since
                .get_or_insert_with(Instant::now)
                .elapsed()
                > hub.patience()
        {
            return Err(Error::failed(format!(
                "too few nodes: waited {:?} (network.patience_s) for a client to give work to",
                hub.patience()
            )));
        }
        let (mut hub_state, mut ended) = (hub.shared.hub_state(), Vec::new());
        for (client, turn) in &self.at_work.turns {
            if let Some((id, _)) = turn.job {
                self.pull(&mut hub_state, id, |_| true);
                hub_state.cancel(
                    deadline
                        .filter(|it| turn.started.elapsed() > *it)
                        .map(|_| id),
                    LATE,
                );
            }
            let job = turn.job.as_ref().and_then(|it| hub_state.jobs.get(&it.0));
            ended.extend(
                job.is_none_or(|it| it.stage.is_over())
                    .then_some((turn.started, *client)),
            );
        }
        // Of those that have come while the server was busy, the oldest goes first.
        let Some((client, turn)) = ended
            .into_iter()
            .min()
            .and_then(|it| self.at_work.turns.remove_entry(&it.1))
        else {
            drop(hub.shared.wait(hub_state, TICK));
            return Ok(None);
        };
        let (id, expected_reply) = turn.job.unzip();
        let stage = id
            .and_then(|it| hub_state.jobs.remove(&it))
            .map(|it| it.stage);
        drop(hub_state);
        Ok(Some((
            client,
            self.judge(
                stage.unwrap_or(JobStage::Lost(ABSENT.into())),
                expected_reply,
            ),
        )))
    }
}
