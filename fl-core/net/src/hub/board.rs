//! All that a hub knows of its nodes and their jobs. It does no input or output.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use fl_core::{ClientId, Error, Result};
use fl_engine::Load;
use fl_engine::runtime::{Census, Report};
use prost::bytes::Bytes;

use crate::protocol::{Down, Hello, JobId};
use crate::wire::Outbox;
use crate::{Clients, Health, NodeStatus, Status};

/// A connection's number. A node that joins again gets a new one.
pub type NodeId = u64;

pub struct Node {
    pub hello: Hello,
    pub address: String,
    pub outbox: Outbox<Down>,
    pub heard: Instant,
    pub load: Load,
    /// For an edge, the clients that it cannot reach.
    pub absent: Clients,
    /// Its data has been checked.
    pub ready: bool,
    /// It was ready when the round started, so it has all that its clients kept since.
    pub seated: bool,
    /// The number of the last request that it was sent.
    pub request: Option<u64>,
}

impl Node {
    pub fn new(hello: Hello, address: String, outbox: Outbox<Down>) -> Self {
        Self {
            hello,
            address,
            outbox,
            heard: Instant::now(),
            load: Load::default(),
            absent: Clients::default(),
            ready: false,
            seated: false,
            request: None,
        }
    }

    pub fn name(&self) -> String {
        let kind = if self.hello.is_edge { "edge" } else { "node" };
        format!(
            "the {kind} of clients {} at {}",
            self.hello.clients, self.address
        )
    }
}

/// An encoded reply, with what came beside it.
pub struct Reply {
    pub bytes: Vec<u8>,
    pub state: Option<Vec<u8>>,
    pub report: Report,
}

/// How far a job has come.
pub enum Stage {
    Working,
    /// Its reply, of this many bytes, waits on the node.
    Ready(u64),
    Pulled,
    Replied(Box<Reply>),
    Failed(Error),
    Lost(String),
}

impl Stage {
    pub fn is_over(&self) -> bool {
        !matches!(self, Self::Working | Self::Ready(_) | Self::Pulled)
    }
}

pub struct OpenJob {
    pub node: NodeId,
    pub client: ClientId,
    /// The bytes that its reply may have if it comes now.
    pub credit: u64,
    pub stage: Stage,
}

#[derive(Default)]
pub struct Board {
    pub nodes: BTreeMap<NodeId, Node>,
    gone: Vec<(Node, String)>,
    joined: NodeId,
    /// When a node last joined or became ready.
    pub arrival: Option<Instant>,
    pub summaries: BTreeMap<ClientId, Vec<u8>>,
    pub agreed: Option<Bytes>,
    pub census: Option<Census>,
    pub jobs: HashMap<JobId, OpenJob>,
    pub round: Option<usize>,
    pub rounds: Option<usize>,
    pub waiting_for: Option<String>,
    pub ending: Option<Result<()>>,
}

impl Board {
    /// Adds a node, none of whose clients another may have.
    pub fn add(&mut self, node: Node) -> NodeId {
        (self.gone).retain(|(old, _)| !old.hello.clients.overlaps(&node.hello.clients));
        self.joined += 1;
        self.arrival = Some(Instant::now());
        self.nodes.insert(self.joined, node);
        self.joined
    }

    /// Takes a node off, and with it the replies that it owes.
    pub fn remove(&mut self, id: NodeId, reason: String) {
        let Some(node) = self.nodes.remove(&id) else {
            return;
        };
        if self.ending.is_none() {
            tracing::warn!("{} is dropped: {reason}", node.name());
        }
        let owed = self.jobs.values_mut();
        for job in owed.filter(|job| job.node == id && !job.stage.is_over()) {
            job.stage = Stage::Lost(format!("its node is gone: {reason}"));
        }
        self.gone.push((node, reason));
    }

    /// The job that `node` may still answer. A late or repeated reply finds none, and nor does
    /// one for another node's client.
    pub fn owed(&mut self, node: NodeId, job: JobId) -> Option<&mut OpenJob> {
        let job = self.jobs.get_mut(&job);
        job.filter(|job| job.node == node && !job.stage.is_over())
    }

    /// Gives up on a job, and has its node stop working on it.
    pub fn cancel(&mut self, id: JobId, reason: &str) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| !job.stage.is_over()) else {
            return;
        };
        job.stage = Stage::Lost(reason.into());
        if let Some(node) = self.nodes.get(&job.node) {
            node.outbox.send(Down::Cancel(id));
        }
    }

    /// The clients that can be given a job.
    pub fn present(&self) -> Clients {
        let ready = self.nodes.values().filter(|node| node.ready);
        let each: Vec<_> = ready
            .map(|it| it.hello.clients.without(&it.absent))
            .collect();
        Clients::union(&each)
    }

    pub fn status(&self, heartbeat: Duration) -> Status {
        let working = || {
            self.jobs
                .values()
                .filter(|job| matches!(job.stage, Stage::Working))
        };
        let mut jobs = HashMap::new();
        working().for_each(|job| *jobs.entry(job.node).or_insert(0) += 1);
        let describe = |node: &Node, jobs: usize, reason: Option<&String>| NodeStatus {
            health: match reason {
                Some(_) => Health::Gone,
                None if node.heard.elapsed() > 2 * heartbeat => Health::Silent,
                None if !node.ready => Health::Loading,
                None if jobs > 0 => Health::Working,
                None => Health::Idle,
            },
            clients: node.hello.clients.clone(),
            edge: node.hello.is_edge,
            address: node.address.clone(),
            reason: reason.cloned(),
            silent_s: node.heard.elapsed().as_secs_f64(),
            load: node.load,
            facts: node.hello.facts.clone(),
            jobs,
        };
        let connected = self.nodes.iter();
        let mut nodes: Vec<_> = connected
            .map(|(id, node)| describe(node, jobs.get(id).copied().unwrap_or(0), None))
            .collect();
        nodes.sort_by_key(|node| node.clients.iter().next());
        nodes.extend(
            self.gone
                .iter()
                .map(|(node, why)| describe(node, 0, Some(why))),
        );
        let late: Clients = working().map(|job| job.client).collect();
        let replies = (!late.is_empty()).then(|| format!("the replies of clients {late}"));
        Status {
            round: self.round,
            rounds: self.rounds,
            waiting_for: self.waiting_for.clone().or(replies),
            nodes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_answered_once_and_only_by_its_own_node_while_it_is_open() {
        let mut board = Board::default();
        let [own, other] = ["0", "1"].map(|clients| {
            let hello = Hello {
                clients: clients.parse().unwrap(),
                is_edge: false,
                facts: Default::default(),
            };
            board.add(Node::new(hello, String::new(), crate::wire::outbox().0))
        });
        for id in 0..3 {
            let job = OpenJob {
                node: own,
                client: ClientId::new(0),
                credit: 0,
                stage: Stage::Working,
            };
            board.jobs.insert(id, job);
        }
        assert!(board.owed(other, 0).is_none(), "another node's");
        assert!(board.owed(own, 3).is_none(), "one that was never given");
        board.owed(own, 0).unwrap().stage = Stage::Failed(Error::failed("answered"));
        assert!(board.owed(own, 0).is_none(), "a repeated one");
        board.cancel(1, "late");
        assert!(board.owed(own, 1).is_none(), "a late one");

        board.remove(own, "killed".into());
        assert!(matches!(board.jobs[&0].stage, Stage::Failed(_)));
        assert!(matches!(&board.jobs[&2].stage, Stage::Lost(why) if why.contains("killed")));
    }
}
