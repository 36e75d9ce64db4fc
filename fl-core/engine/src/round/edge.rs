//! A group whose rounds are played by an edge server in another process.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Arc;

use fl_core::runtime::Parcel;
use fl_core::{ClientId, Error, Member, Params, Result, message};
use serde::{Deserialize, Serialize};

use super::groups::{GroupRounds, Grouping};
use super::ledger::{Extract, Ledger};
use super::{Stage, check_stop};
use crate::store::states::States;
use crate::transport::{Answer, Call, Desk, GROUP, Job, Outcome, Report, Transport};
use crate::{Experiment, Federation, Host, Options};

/// The most bytes that stand for the state of a client behind an edge, which stays on its node.
const MAX_STATE: usize = 1024;

message! {
    /// The round's model, and the group's chosen clients with their states.
    pub(crate) struct Charge { model: Params, clients: Vec<usize>, states: Vec<Option<Vec<u8>>> }

    /// The group's model, and its `Minutes` as JSON.
    pub(crate) struct Return { model: Params, minutes: Vec<u8> }
}

#[derive(Serialize, Deserialize)]
struct Minutes {
    /// The clients whose replies were used to the end.
    stayed: Vec<ClientId>,
    lost: Vec<ClientId>,
    /// In the order of the charge.
    states: Vec<Option<Vec<u8>>>,
    elapsed: Option<f64>,
    ledger: Extract,
}

fn states_of(states: &States, members: &[Member]) -> Result<Vec<Option<Vec<u8>>>> {
    let read = |member: &Member| {
        let bytes = states.get(member.id()).map(|it| it.read()).transpose()?;
        Ok(bytes.map(|bytes| bytes.to_vec()))
    };
    members.iter().map(read).collect()
}

/// Has each of `groups` played from `model` by its edge. The results are by first member.
pub(super) fn delegate(
    stage: &mut Stage,
    model: &Params,
    groups: &[&[Member]],
    ledger: &mut Ledger,
) -> Result<BTreeMap<ClientId, GroupRounds>> {
    let firsts: Vec<Member> = groups.iter().map(|members| members[0]).collect();
    let mut desk = Delegation {
        groups: groups.iter().map(|it| (it[0].id(), *it)).collect(),
        results: BTreeMap::new(),
        lost: Vec::new(),
        stop: &stage.stop,
        states: &mut stage.states,
        model,
        ledger,
    };
    if !firsts.is_empty() {
        stage.transport.exchange(&firsts, &mut desk)?;
    }
    for client in desk.lost {
        stage.attendance.lose(client, true)?;
    }
    Ok(desk.results)
}

struct Delegation<'a> {
    groups: BTreeMap<ClientId, &'a [Member]>,
    model: &'a Params,
    stop: &'a std::sync::atomic::AtomicBool,
    states: &'a mut States,
    ledger: &'a mut Ledger,
    results: BTreeMap<ClientId, GroupRounds>,
    lost: Vec<ClientId>,
}

impl Delegation<'_> {
    fn read(&self, members: &[Member], reply: Parcel) -> Result<(Params, Minutes)> {
        let Return { model, minutes } = reply.open()?;
        self.model.fits(&model)?;
        let minutes: Minutes = serde_json::from_slice(&minutes).map_err(Error::failed)?;
        let mut states = minutes.states.iter().flatten();
        if minutes.states.len() != members.len() || states.any(|it| it.len() > MAX_STATE) {
            return Err(Error::failed("it does not hold its clients' states"));
        }
        Ok((model, minutes))
    }
}

impl Desk for Delegation<'_> {
    fn is_training(&self) -> bool {
        true
    }

    fn job(&mut self, first: &Member) -> Result<Job> {
        check_stop(self.stop)?;
        let members = self.groups[&first.id()];
        let charge = Charge {
            model: self.model.clone(),
            clients: members.iter().map(|member| member.id().index()).collect(),
            states: states_of(self.states, members)?,
        };
        Ok(Job {
            call: Call {
                round: self.ledger.round,
                name: GROUP.into(),
                number: 0,
            },
            client: first.id(),
            state: None,
            request: Parcel::new(charge),
        })
    }

    fn settle(&mut self, first: &Member, outcome: Outcome) -> Result<()> {
        let members = self.groups[&first.id()];
        let read = match outcome {
            Outcome::Replied(reply) => (self.read(members, reply.answer.reply))
                .map_err(|cause| format!("its edge's reply could not be used: {cause}")),
            Outcome::Failed(cause) => return Err(cause),
            Outcome::Lost(reason) => Err(reason),
        };
        let mut result = GroupRounds::default();
        match read {
            Ok((model, minutes)) => {
                // Only the group's own members are looked up: an edge speaks for no others.
                let among = |ids: &[ClientId]| {
                    let listed = members.iter().filter(|it| ids.contains(&it.id()));
                    listed.copied().collect::<Vec<_>>()
                };
                let samples = among(&minutes.stayed).iter().map(Member::samples).sum();
                result = GroupRounds::new(model, samples, minutes.elapsed);
                let lost = among(&minutes.lost);
                self.lost.extend(lost.iter().map(Member::id));
                self.ledger.absorb(minutes.ledger, members);
                for (member, state) in members.iter().zip(minutes.states) {
                    state.map_or(Ok(()), |state| self.states.stage(member.id(), state))?;
                }
            }
            Err(reason) => {
                let (round, first) = (self.ledger.round, first.id());
                tracing::warn!("{round}: the group of {first} is dropped: {reason}");
                for member in members {
                    self.ledger.dropped(member, reason.clone(), true);
                    self.lost.push(member.id());
                }
            }
        }
        self.results.insert(first.id(), result);
        Ok(())
    }
}

/// An edge server. It keeps nothing from one job to the next.
pub struct Edge(Stage);

impl Edge {
    /// An edge that reaches its clients by what `make` builds.
    pub fn new(
        experiment: Experiment,
        federation: Federation,
        options: &Options,
        make: impl FnOnce(Arc<Host>) -> Box<dyn Transport>,
    ) -> Result<Self> {
        // What stands for the clients' states is small, so none of it is ever written.
        let states = States::open(Path::new(""), &[]);
        let mut stage = Stage::new(experiment, federation, states, options)?;
        stage.transport = make(stage.host.clone());
        Ok(Self(stage))
    }

    /// What decodes the edge's requests.
    pub fn host(&self) -> &Arc<Host> {
        &self.0.host
    }

    /// Answers a job of the exchange [`GROUP`].
    pub fn play(&mut self, job: Job) -> Result<Answer> {
        let (round, charge) = (job.call.round, job.request.open::<Charge>()?);
        let (host, plan) = (self.0.host.clone(), self.0.plan.clone());
        let task = host.federation.tasks.get(round.task());
        let member = |&id: &usize| Some(Member::new(ClientId::new(id), *task?.samples.get(id)?));
        let members: Option<Vec<Member>> = charge.clients.iter().map(member).collect();
        let (Some(members), Some(grouping)) = (members, &plan.grouping) else {
            return Err(Error::failed("the experiment has no such group"));
        };
        let top = host
            .experiment
            .algorithm
            .start(&host.setup(&charge.model))?;
        let (model, minutes) = self.0.persist(round, |stage| {
            stage.states.discard()?;
            for (member, state) in members.iter().zip(&charge.states) {
                (state.clone()).map_or(Ok(()), |it| stage.states.stage(member.id(), it))?;
            }
            let mut ledger = Ledger::new(round, false);
            let (model, stayed, elapsed) =
                grouping.play_group(stage, &*top, members.clone(), &mut ledger)?;
            let minutes = Minutes {
                stayed: stayed.iter().map(Member::id).collect(),
                lost: stage.attendance.lost_in_training(),
                states: states_of(&stage.states, &members)?,
                ledger: ledger.extract(),
                elapsed,
            };
            Ok((model, serde_json::to_vec(&minutes).map_err(Error::failed)?))
        })?;
        Ok(Answer {
            reply: Parcel::new(Return { model, minutes }),
            state: None,
            report: Report::default(),
        })
    }

    /// Passes the jobs of one of the coordinator's own exchanges on to the clients, and gives
    /// `done` their answers in order.
    pub fn relay(&mut self, jobs: Vec<Job>, done: &mut dyn FnMut(Result<Answer>)) -> Result<()> {
        let members: Vec<_> = jobs.iter().map(|it| Member::new(it.client, 0)).collect();
        let jobs = jobs.into();
        (self.0.transport).exchange(&members, &mut Relay { jobs, done })
    }
}

struct Relay<'a> {
    jobs: VecDeque<Job>,
    done: &'a mut dyn FnMut(Result<Answer>),
}

impl Desk for Relay<'_> {
    fn is_training(&self) -> bool {
        false
    }

    fn job(&mut self, member: &Member) -> Result<Job> {
        let mut jobs = std::iter::from_fn(|| self.jobs.pop_front());
        let job = jobs.find(|job| job.client == member.id());
        job.ok_or_else(|| Error::failed("the job was asked for out of order"))
    }

    fn settle(&mut self, _: &Member, outcome: Outcome) -> Result<()> {
        (self.done)(match outcome {
            Outcome::Replied(reply) => Ok(reply.answer),
            Outcome::Failed(cause) => Err(cause),
            Outcome::Lost(reason) => Err(Error::failed(reason)),
        });
        Ok(())
    }
}

impl Experiment {
    /// Refuses an edge for `clients`, of `population` in all, unless they make whole groups.
    #[doc(hidden)]
    pub fn check_edge(&self, clients: &[ClientId], population: usize) -> Result<()> {
        let Some(grouping) = Grouping::new(self, population)? else {
            return Err(Error::input("an edge needs [groups] in the experiment"));
        };
        grouping.check_whole(clients)
    }
}
