//! Replies in the order that another run has logged.

use fl_core::runtime::CohortBackend;
use fl_core::{ClientId, Error, Member, Result, Round};

use super::{Ending, EngineCohort, Request, Seat};
use crate::folder::ROUNDS;
use crate::{Event, EventKind, Experiment, RoundRecord, RunFolder};

pub(crate) struct Replay {
    rounds: Vec<Vec<Event>>,
    place: String,
}

impl Replay {
    pub fn read(experiment: &Experiment, rounds: usize) -> Result<Option<Self>> {
        let Some(path) = &experiment.network.replay else {
            return Ok(None);
        };
        let mut replay = Self {
            rounds: Vec::new(),
            place: experiment.place("network.replay"),
        };
        let folder = if path.ends_with(ROUNDS) {
            path.with_file_name("")
        } else {
            path.clone()
        };
        let is_next = |it: &RoundRecord, known: &[_]| it.round == known.len() + 1;
        let read = RunFolder::open(&folder).and_then(|folder| {
            folder.each_line(ROUNDS, |it: RoundRecord| {
                if is_next(&it, &replay.rounds) {
                    replay.rounds.push(it.events);
                }
            })
        });
        read.map_err(|cause| Error::input(cause).at(&replay.place))?;
        let (logged, folder) = (replay.rounds.len(), folder.display());
        // A run that stops early does so again in the same round.
        let cause = if logged < rounds && experiment.eval.patience.is_none() {
            format!(
                "this run has {rounds} rounds, and {folder} has logged the first {logged}; add --rounds {logged}"
            )
        } else if replay.rounds.iter().all(Vec::is_empty) {
            format!("{folder} is no asynchronous run, so it has no order of arrival")
        } else {
            return Ok(Some(replay));
        };
        Err(Error::input(cause).at(replay.place))
    }

    fn misfit(&self, cause: impl std::fmt::Display) -> Error {
        Error::input(format!("{cause}; replay a run with its own config.toml")).at(&self.place)
    }

    /// Refuses a `round` that has had fewer `events` than were logged.
    pub fn check_end(&self, round: Round, events: &[Event]) -> Result<()> {
        match self.rounds.get(round.index()).map_or(0, Vec::len) == events.len() {
            true => Ok(()),
            false => {
                Err(self.misfit("the log has more replies in this round than the server takes"))
            }
        }
    }
}

impl EngineCohort<'_> {
    pub(super) fn next_replayed(&mut self, replay: &Replay, request: Request) -> Result<Seat> {
        let (round, host) = (self.round(), self.runner.host.clone());
        let events = replay.rounds.get(round.index());
        for event in events
            .ok_or_else(|| replay.misfit("the log ends before this round"))?
            .iter()
            .skip(self.recorder.record.events.len())
        {
            let client = ClientId::new(event.client);
            let samples = host.federation.tasks[round.task()]
                .samples
                .get(event.client)
                .filter(|&&it| it > 0);
            let samples = *samples.ok_or_else(|| {
                replay.misfit(format!("the log has {client}, which has no rows here"))
            })?;
            let has_trained = self
                .runner
                .timeline
                .seats
                .get(&client)
                .map(|it| it.ending.is_some());
            match (event.event, has_trained) {
                (EventKind::Start, None) => {
                    let seat = self.seat(Member::new(client, samples), request);
                    self.hold(seat);
                }
                (EventKind::Reply, Some(has_trained)) => {
                    if !has_trained {
                        self.runner.train_ahead()?;
                    }
                    let seat = self.runner.timeline.take(client)?;
                    return match &seat.ending {
                        Some(Ending::Diverged(cause)) => {
                            Err(cause.clone().at(host.federation.label(client)))
                        }
                        _ => Ok(seat),
                    };
                }
                (EventKind::Drop, Some(_)) => {
                    return Ok(self
                        .runner
                        .timeline
                        .take(client)?
                        .ended(Ending::Lost(event.reason.clone().unwrap_or_default())));
                }
                _ => {
                    return Err(
                        replay.misfit(format!("the log's events for {client} are out of order"))
                    );
                }
            }
        }
        Err(replay.misfit("the log has fewer replies in this round than the server takes"))
    }
}
