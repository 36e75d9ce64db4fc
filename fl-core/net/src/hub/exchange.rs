//! One exchange among a hub's nodes.
//!
//! Every job goes out at once, so that a straggler holds up no other node. Replies are folded in
//! order, so those that do not fit the window wait on their nodes until they are pulled.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fl_core::{ErrorKind, Member, Result};
use fl_engine::runtime::{ExchangeDriver, ExpectedReply, GROUP, Outcome};
use prost::bytes::Bytes;

use super::hub_state::{HubState, JobStage, NodeId, OpenJob};
use super::{Nodes, TICK};
use crate::protocol::{Assignment, Down, JobId, message_limit, too_large};

/// The bytes of replies that may be on their way or waiting to be folded, beside the next two.
const WINDOW: u64 = 16 << 20;
/// How far beyond the next reply any is pulled.
const HORIZON: usize = 256;
/// The bytes of distinct requests that may wait to be sent, beside the latest.
const UNSENT: usize = 64 << 20;

const ABSENT: &str = "no node hosts it";
const LATE: &str = "it missed the deadline";

/// A member that has been dispatched and not yet settled.
enum Slot {
    Away {
        job: JobId,
        expected_reply: ExpectedReply,
        reserved: u64,
    },
    Lost(&'static str),
}

pub struct Exchange<'a> {
    nodes: &'a mut Nodes,
    members: &'a [Member],
    training: bool,
    settled: usize,
    accepted: usize,
    /// How many members could be reached at the start.
    reachable: usize,
    slots: VecDeque<Slot>,
    reserved: u64,
    /// Distinct requests that some connection may still hold, with their numbers; the latest last.
    requests: Vec<(u64, Bytes)>,
    started: Instant,
    deadline: Option<Duration>,
    /// The deadline has passed with a quorum, so only replies that are ready still count.
    closed: bool,
}

impl<'a> Exchange<'a> {
    pub fn new(nodes: &'a mut Nodes, members: &'a [Member], training: bool) -> Self {
        let present = nodes.hub.shared.hub_state().present();
        let network = nodes.host.experiment().network();
        let deadline = network.deadline_s.filter(|_| !network.is_simulated());
        Self {
            reachable: members
                .iter()
                .filter(|it| present.contains(it.id()))
                .count(),
            deadline: deadline.map(Duration::from_secs_f64),
            started: Instant::now(),
            settled: 0,
            accepted: 0,
            slots: VecDeque::new(),
            reserved: 0,
            requests: Vec::new(),
            closed: false,
            nodes,
            members,
            training,
        }
    }

    pub fn run(mut self, driver: &mut dyn ExchangeDriver) -> Result<()> {
        let hub = self.nodes.hub.clone();
        while self.settled < self.members.len() {
            hub.check_stop()?;
            while let Some(member) = self.undispatched().filter(|_| self.may_dispatch()) {
                let slot = self.dispatch(member, driver)?;
                self.slots.push_back(slot);
            }
            let mut hub_state = hub.shared.hub_state();
            self.mind_deadline(&mut hub_state);
            self.pull(&mut hub_state);
            let Some((stage, expected_reply)) = self.next(&mut hub_state) else {
                // Nothing says when a request has gone out, so that is looked at often.
                let pause = if self.undispatched().is_some() {
                    TICK / 25
                } else {
                    TICK
                };
                drop(hub.shared.wait(hub_state, pause));
                continue;
            };
            drop(hub_state);
            let outcome = self.judge(stage, expected_reply);
            self.accepted += usize::from(!matches!(outcome, Outcome::Lost(_)));
            driver.settle(&self.members[self.settled], outcome)?;
            self.settled += 1;
        }
        Ok(())
    }

    fn undispatched(&self) -> Option<&'a Member> {
        self.members.get(self.settled + self.slots.len())
    }

    fn may_dispatch(&mut self) -> bool {
        let latest = self.requests.pop();
        self.requests.retain(|(_, bytes)| !bytes.is_unique());
        let unsent: usize = self.requests.iter().map(|(_, bytes)| bytes.len()).sum();
        self.requests.extend(latest);
        self.closed || unsent <= UNSENT
    }

    fn host_of(&self, member: &Member) -> Option<NodeId> {
        let hub_state = self.nodes.hub.shared.hub_state();
        let mut nodes = hub_state.nodes.iter();
        let (id, node) = nodes.find(|(_, node)| node.hello.clients.contains(member.id()))?;
        (node.seated || node.ready && !self.training).then_some(*id)
    }

    fn dispatch(&mut self, member: &Member, driver: &mut dyn ExchangeDriver) -> Result<Slot> {
        if self.closed {
            return Ok(Slot::Lost(LATE));
        }
        let Some(id) = self.host_of(member) else {
            return Ok(Slot::Lost(ABSENT));
        };
        let (job, host) = (driver.job(member)?, self.nodes.host.clone());
        let (bytes, limit) = (job.request.encode()?, message_limit(&host));
        if bytes.len() as u64 > limit {
            return Err(fl_core::Error::input(too_large(bytes.len() as u64, limit)));
        }
        self.nodes.serial += 1;
        let serial = self.nodes.serial;
        // Most algorithms send every client the same, which is then held and sent to a node once.
        if self.requests.last().is_none_or(|(_, last)| *last != bytes) {
            self.requests.push((serial, bytes.into()));
        }
        let (request, bytes) = self.requests[self.requests.len() - 1].clone();
        if let (GROUP, Some(groups)) = (&*job.call.name, host.experiment().groups()) {
            // An edge holds each of its own rounds to the deadline.
            let each = host.experiment().network().deadline_s.unwrap_or(0.0);
            let all = Duration::from_secs_f64(each * (groups.rounds + 1) as f64);
            self.deadline = self.deadline.map(|_| all);
        }

        let likely = (2 * host.initial().bytes() + (64 << 10)).min(limit);
        let credit = if self.reserved + likely <= WINDOW {
            likely
        } else {
            0
        };
        let (expected_reply, state) = (
            job.expected_reply(),
            job.state.map(|it| it.read()).transpose()?,
        );
        let mut hub_state = self.nodes.hub.shared.hub_state();
        let Some(node) = hub_state.nodes.get_mut(&id) else {
            return Ok(Slot::Lost(ABSENT));
        };
        let assignment = Assignment {
            job: serial,
            call: job.call,
            client: job.client,
            state: state.map(|bytes| bytes.to_vec()),
            credit,
        };
        node.assign(assignment, request, bytes);
        let open = OpenJob {
            node: id,
            client: job.client,
            stage: JobStage::Working,
            credit,
        };
        hub_state.jobs.insert(serial, open);
        self.reserved += credit;
        Ok(Slot::Away {
            job: serial,
            expected_reply,
            reserved: credit,
        })
    }

    /// Past the deadline, gives up on those still working once the others make a quorum; and on
    /// everybody once patience has run out too.
    fn mind_deadline(&mut self, hub_state: &mut HubState) {
        let over = self
            .deadline
            .and_then(|it| self.started.elapsed().checked_sub(it));
        let Some(hopeless) = over.map(|over| over > self.nodes.hub.patience()) else {
            return;
        };
        if self.closed && !hopeless {
            return;
        }
        let stages = hub_state.jobs.values().map(|job| &job.stage);
        let answered = stages.filter(|it| !matches!(it, JobStage::Working | JobStage::Lost(_)));
        let quorum = self
            .nodes
            .host
            .experiment()
            .network()
            .quorum_of(self.members.len());
        if hopeless || self.accepted + answered.count() >= quorum.min(self.reachable) {
            self.closed = true;
            let jobs = hub_state.jobs.iter();
            let late = jobs.filter(|(_, job)| hopeless || matches!(job.stage, JobStage::Working));
            let late: Vec<_> = late.map(|(id, _)| *id).collect();
            hub_state.cancel(late, LATE);
        }
    }

    /// Asks for the replies that are ready and fit the window.
    fn pull(&mut self, hub_state: &mut HubState) {
        let limit = message_limit(&self.nodes.host);
        for (place, slot) in self.slots.iter_mut().enumerate().take(HORIZON) {
            let Slot::Away {
                job: id, reserved, ..
            } = slot
            else {
                continue;
            };
            let Some(job) = hub_state.jobs.get_mut(id) else {
                continue;
            };
            match job.stage {
                JobStage::Ready(bytes) if bytes > limit => {
                    hub_state.cancel([*id], &too_large(bytes, limit))
                }
                JobStage::Ready(bytes)
                    if place < 2 || self.reserved - *reserved + bytes <= WINDOW =>
                {
                    self.reserved = self.reserved - *reserved + bytes;
                    (*reserved, job.credit, job.stage) = (bytes, bytes, JobStage::Pulled);
                    if let Some(node) = hub_state.nodes.get(&job.node) {
                        node.outbox.send(Down::Pull(*id));
                    }
                }
                _ => {}
            }
        }
    }

    /// How the next member's job ended, if it has.
    fn next(&mut self, hub_state: &mut HubState) -> Option<(JobStage, Option<ExpectedReply>)> {
        let is_over = |slot: &mut Slot| match slot {
            Slot::Away { job, .. } => hub_state.jobs.get(job).is_some_and(|it| it.stage.is_over()),
            Slot::Lost(_) => true,
        };
        match self.slots.pop_front_if(is_over)? {
            Slot::Lost(reason) => Some((JobStage::Lost(reason.into()), None)),
            Slot::Away {
                job,
                expected_reply,
                reserved,
            } => {
                self.reserved -= reserved;
                Some((hub_state.jobs.remove(&job)?.stage, Some(expected_reply)))
            }
        }
    }

    /// A node's fault costs its reply and never the run, unless training has diverged and
    /// `on_non_finite` says to stop.
    fn judge(&self, stage: JobStage, expected_reply: Option<ExpectedReply>) -> Outcome {
        let (cause, what) = match (stage, expected_reply) {
            (JobStage::Replied(reply), Some(expected_reply)) => {
                match (self.nodes.host).admit(
                    &expected_reply,
                    &reply.bytes,
                    reply.state,
                    reply.report,
                ) {
                    Ok(received) => return Outcome::Replied(received),
                    Err(cause) => (cause, "its reply is malformed"),
                }
            }
            (JobStage::Failed(cause), _) => (cause, "its node failed"),
            (JobStage::Lost(reason), _) => return Outcome::Lost(reason),
            _ => return Outcome::Lost(ABSENT.into()),
        };
        match cause.kind() {
            ErrorKind::Diverged => Outcome::Failed(cause),
            _ => Outcome::Lost(format!("{what}: {cause}")),
        }
    }
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        let mut hub_state = self.nodes.hub.shared.hub_state();
        let open: Vec<_> = hub_state.jobs.keys().copied().collect();
        hub_state.cancel(open, "");
        hub_state.jobs.clear();
    }
}
