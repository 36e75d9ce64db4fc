//! The engine's side of a server's cohort: sending, counting, dropping and folding.

use std::borrow::Cow;
use std::time::Instant;

use fl_core::runtime::{AnyServer, EVALUATE, Link, Parcel};
use fl_core::{ClientId, ErrorKind, Member, Result, Round, Stream};

use super::contribution::Game;
use super::evaluation::SCORE;
use super::ledger::Ledger;
use super::{Attendance, Clock, Stage, check_stop};
use crate::pool::guarded;
use crate::settings::OnNonFinite;
use crate::store::states::States;
use crate::transport::{Call, Desk, Job, Outcome, Received};

/// The number of the first exchange of an evaluation, so that its streams are apart from
/// training's.
const EVALUATION: usize = 1 << 30;

/// A server's dealings with some clients in one round.
pub(super) struct Meeting<'a> {
    stage: &'a mut Stage,
    ledger: &'a mut Ledger,
    members: Cow<'a, [Member]>,
    /// The number of the next exchange.
    number: usize,
    stream: Stream,
    /// The replies so far, when they are to be scored.
    kept: Option<Vec<(Member, Parcel)>>,
    /// What the clients' waiting is reported as.
    waiting: &'static str,
    /// Wall time spent in exchanges.
    exchanging: f64,
    /// Time on the simulated clock.
    pub elapsed: Option<f64>,
}

impl<'a> Meeting<'a> {
    pub fn training(stage: &'a mut Stage, ledger: &'a mut Ledger, cohort: Vec<Member>) -> Self {
        Self::new(stage, ledger, cohort.into(), 0)
    }

    pub fn evaluation(stage: &'a mut Stage, ledger: &'a mut Ledger, all: &'a [Member]) -> Self {
        Self::new(stage, ledger, all.into(), EVALUATION)
    }

    fn new(
        stage: &'a mut Stage,
        ledger: &'a mut Ledger,
        members: Cow<'a, [Member]>,
        number: usize,
    ) -> Self {
        Self {
            stream: server_stream(stage, ledger.round, number),
            elapsed: stage.plan.clock.start(),
            stage,
            ledger,
            members,
            number,
            kept: None,
            waiting: "wait",
            exchanging: 0.0,
        }
    }

    /// Runs one round of `server`, and scores its replies if the experiment asks for that. A
    /// group calls this once for each inner round.
    pub fn play(&mut self, server: &mut dyn AnyServer) -> Result<()> {
        let host = self.stage.host.clone();
        let scoring = host.experiment.contribution.as_ref();
        let before = scoring.map(|_| server.duplicate());
        self.kept = scoring.map(|_| Vec::new());
        self.stream = server_stream(self.stage, self.ledger.round, self.number);

        let started = Instant::now();
        self.exchanging = 0.0;
        server.play(self)?;
        let own = started.elapsed().as_secs_f64() - self.exchanging;
        self.ledger.server_time("aggregate", own);

        if let (Some(scoring), Some(server), Some(replies)) = (scoring, before, self.kept.take()) {
            let started = Instant::now();
            let game = Game::new(
                self.stage,
                server,
                replies,
                self.round(),
                self.stream.clone(),
            );
            for (member, score) in game.scores(scoring, &self.stage.pool)? {
                self.ledger.contribution(&member, score);
            }
            let seconds = started.elapsed().as_secs_f64();
            self.ledger.server_time("contribution", seconds);
        }
        Ok(())
    }
}

fn server_stream(stage: &Stage, round: Round, number: usize) -> Stream {
    let stream = stage.host.experiment.stream("server");
    stream.index(round.index()).index(number)
}

impl Link for Meeting<'_> {
    fn exchange(
        &mut self,
        name: &'static str,
        request: &mut dyn FnMut(&Member) -> Parcel,
        fold: &mut dyn FnMut(&Member, Parcel) -> Result<()>,
    ) -> Result<()> {
        let started = Instant::now();
        let stage = &mut *self.stage;
        let mut desk = Counter {
            call: Call {
                round: self.ledger.round,
                name: name.into(),
                number: self.number,
            },
            training: self.number < EVALUATION,
            on_non_finite: stage.host.experiment.training.on_non_finite,
            clock: &stage.plan.clock,
            stop: &stage.stop,
            states: &mut stage.states,
            attendance: &mut stage.attendance,
            ledger: self.ledger,
            kept: self.kept.as_mut(),
            request,
            fold,
            sent: Default::default(),
            accepted: Vec::new(),
            thinnest: None,
            longest: 0.0,
        };
        stage.transport.exchange(&self.members, &mut desk)?;
        let Counter {
            accepted, longest, ..
        } = desk;

        let seconds = started.elapsed().as_secs_f64();
        for (member, busy) in &accepted {
            self.ledger
                .wait(member, self.waiting, (seconds - busy).max(0.0));
        }
        self.members = accepted.into_iter().map(|(member, _)| member).collect();
        self.number += 1;
        self.exchanging += seconds;
        self.elapsed = self.elapsed.map(|elapsed| elapsed + longest);
        Ok(())
    }

    fn members(&self) -> &[Member] {
        &self.members
    }

    fn retain(&mut self, keep: &mut dyn FnMut(&Member) -> bool) {
        self.members.to_mut().retain(keep);
    }

    fn round(&self) -> Round {
        self.ledger.round
    }

    fn stream(&self) -> &Stream {
        &self.stream
    }

    fn record(&mut self, name: &str, value: f64) {
        self.ledger.figure(name, value);
    }

    fn name_waiting(&mut self, name: &'static str) {
        self.waiting = name;
    }
}

/// The desk of one exchange.
struct Counter<'a> {
    call: Call,
    training: bool,
    on_non_finite: OnNonFinite,
    clock: &'a Clock,
    stop: &'a std::sync::atomic::AtomicBool,
    states: &'a mut States,
    attendance: &'a mut Attendance,
    ledger: &'a mut Ledger,
    kept: Option<&'a mut Vec<(Member, Parcel)>>,
    request: &'a mut dyn FnMut(&Member) -> Parcel,
    fold: &'a mut dyn FnMut(&Member, Parcel) -> Result<()>,
    /// The bytes of each request under way.
    sent: std::collections::HashMap<ClientId, u64>,
    /// The clients that were folded, each with its working time.
    accepted: Vec<(Member, f64)>,
    /// Among remote replies, the last of those with the fewest tensors.
    thinnest: Option<(usize, ClientId)>,
    /// The exchange's length on the simulated clock.
    longest: f64,
}

impl Counter<'_> {
    /// Scoring models is the experimenter's measurement, not the algorithm's traffic.
    fn is_traffic(&self) -> bool {
        self.call.name != EVALUATE && self.call.name != SCORE
    }

    /// Why a reply that came is cut off all the same, by the simulated network.
    fn cut_off(&mut self, member: &Member, down: u64, reply: &Received) -> Option<&'static str> {
        let up: u64 = reply.sizes.iter().map(|(_, bytes)| bytes).sum();
        let seconds = (self.clock).seconds(member.id(), down + up, reply.answer.report.work);
        let cut = (self.training).then(|| self.clock.cut(&self.call, member.id(), seconds));
        let (reason, waited) = match cut.flatten() {
            Some((reason, waited)) => (Some(reason), waited),
            None => (None, seconds),
        };
        if let Some(waited) = waited {
            self.longest = self.longest.max(waited);
            *self
                .ledger
                .client(member)
                .simulated_seconds
                .get_or_insert(0.0) += waited;
        }
        reason
    }

    fn accept(&mut self, member: &Member, reply: Received) -> Result<()> {
        let Received { answer, sizes } = reply;
        if self.is_traffic() {
            self.ledger.received(member, &sizes);
        }
        self.accepted
            .push((*member, answer.report.seconds.values().sum()));
        self.ledger.report(member, answer.report);
        if let Some(state) = answer.state {
            self.states.stage(member.id(), state)?;
        }
        if let Some(kept) = &mut self.kept {
            kept.push((*member, answer.reply.clone()));
        }
        let started = Instant::now();
        self.fold(member, answer.reply)?;
        self.server_time("aggregate", started);
        Ok(())
    }

    /// A remote reply's tensors have passed [`Host::admit`](crate::Host::admit), but some may be
    /// missing. A sum takes its tensors from its first term, so it is a later, sound reply that it
    /// then refuses; the blame goes to the reply with the fewest.
    fn fold(&mut self, member: &Member, reply: Parcel) -> Result<()> {
        if !self.attendance.is_remote() {
            return (self.fold)(member, reply).map_err(|cause| cause.at(member.id()));
        }
        let own = (crate::admission::tensors(&reply), member.id());
        let thinnest = self.thinnest.filter(|it| it.0 < own.0).unwrap_or(own);
        self.thinnest = Some(thinnest);
        guarded(|| (self.fold)(member, reply)).inspect_err(|_| self.attendance.blame(thinnest.1))
    }

    fn drop_out(&mut self, member: &Member, reason: String) {
        tracing::warn!("{}: {} is dropped: {reason}", self.call.round, member.id());
        self.ledger.dropped(member, reason, self.training);
    }

    /// An evaluation is timed as a whole.
    fn server_time(&mut self, phase: &str, started: Instant) {
        if self.training {
            let seconds = started.elapsed().as_secs_f64();
            self.ledger.server_time(phase, seconds);
        }
    }
}

impl Desk for Counter<'_> {
    fn is_training(&self) -> bool {
        self.training
    }

    fn job(&mut self, member: &Member) -> Result<Job> {
        check_stop(self.stop)?;
        let started = Instant::now();
        let request = (self.request)(member);
        let sizes = if self.is_traffic() {
            request.sizes()
        } else {
            Vec::new()
        };
        self.sent
            .insert(member.id(), sizes.iter().map(|(_, bytes)| bytes).sum());
        self.ledger.sent(member, &sizes, self.training);
        self.server_time("broadcast", started);
        Ok(Job {
            call: self.call.clone(),
            client: member.id(),
            state: self.states.get(member.id()),
            request,
        })
    }

    fn settle(&mut self, member: &Member, outcome: Outcome) -> Result<()> {
        let down = self.sent.remove(&member.id()).unwrap_or(0);
        let lenient = self.on_non_finite == OnNonFinite::Drop;
        let barred = self.attendance.bar(member.id());
        match barred.map_or(outcome, Outcome::Lost) {
            Outcome::Replied(reply) if !self.is_traffic() => self.accept(member, reply)?,
            Outcome::Replied(reply) => match self.cut_off(member, down, &reply) {
                Some(reason) => self.ledger.dropped(member, reason.into(), self.training),
                None => self.accept(member, reply)?,
            },
            Outcome::Failed(cause) if !lenient || cause.kind() != ErrorKind::Diverged => {
                return Err(cause.at(member.id()));
            }
            Outcome::Failed(cause) => self.drop_out(member, cause.to_string()),
            Outcome::Lost(reason) => {
                self.drop_out(member, reason);
                self.attendance.lose(member.id(), self.training)?;
            }
        }
        Ok(())
    }
}
