//! One node's connection, as the hub sees it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fl_core::runtime::{decode, encode};
use fl_core::{ClientId, Error, Result};
use fl_engine::runtime::Census;

use super::Shared;
use super::board::{Board, Node, NodeId, Reply, Stage};
use crate::Clients;
use crate::grpc::{Caller, Frame, HANDSHAKE, Handler, Standing};
use crate::protocol::{Down, Hello, SET_UP_LIMIT, TICKET_LIMIT, Up};
use crate::wire::{Broken, CLOSED, Frames, Inbox, Outbox};

/// Why a session ends.
enum Parting {
    /// The node may try again.
    Broken(Broken),
    /// The node is told why it has no place here.
    Refused(Error),
}

impl From<Broken> for Parting {
    fn from(cause: Broken) -> Self {
        Self::Broken(cause)
    }
}

impl From<Error> for Parting {
    fn from(cause: Error) -> Self {
        Self::Refused(cause)
    }
}

struct Session {
    hub: Arc<Shared>,
    caller: Caller,
    inbox: Inbox<Up, Down>,
    outbox: Outbox<Down>,
    /// Its place on the board, once it has one.
    id: Option<NodeId>,
}

impl Handler for Shared {
    fn join(self: Arc<Self>, caller: Caller, frames: tonic::Streaming<Frame>) -> Frames<Down> {
        let outbox = Outbox::default();
        let (heartbeat, timeout) = (self.terms.heartbeat, self.terms.timeout);
        outbox.send_with(Down::Welcome(self.terms.clone()), self.config.clone());
        let mut session = Session {
            inbox: Inbox::new(frames, caller.link.clone(), outbox.clone(), timeout),
            outbox: outbox.clone(),
            id: None,
            hub: self,
            caller,
        };
        let stream = outbox.frames();
        tokio::spawn(async move {
            let beating = async {
                loop {
                    tokio::time::sleep(heartbeat).await;
                    outbox.heartbeat();
                }
            };
            tokio::select! {
                () = beating => {}
                () = session.run() => {}
            }
        });
        stream
    }

    fn status(&self) -> crate::Status {
        self.board().status(self.terms.heartbeat)
    }
}

impl Session {
    async fn run(&mut self) {
        let Err(parting) = self.converse().await;
        match parting {
            Parting::Broken(cause) => self.leave(cause),
            Parting::Refused(cause) => {
                self.leave(cause.to_string());
                self.outbox.send(Down::End(Err(cause)));
                // The node hangs up once it has read that.
                let heard_out = async { while self.inbox.head().await.is_ok() {} };
                let _ = tokio::time::timeout(HANDSHAKE, heard_out).await;
            }
        }
    }

    fn leave(&mut self, reason: String) {
        self.caller.link.set_standing(Standing::Authenticated);
        match self.id.take() {
            Some(id) => self.hub.change(|board| board.remove(id, reason)),
            None => tracing::info!("{} has left: {reason}", self.caller.link.address),
        }
    }

    async fn converse(&mut self) -> Result<Infallible, Parting> {
        let (Up::Hello(hello), _) = self.inbox.head().await? else {
            return Err(Error::input("a node must first say hello").into());
        };
        let id = self.claim(&hello).await?;
        self.id = Some(id);
        self.caller.link.set_standing(Standing::Admitted);
        loop {
            let (head, length) = self.inbox.head().await?;
            match head {
                Up::Hello(_) => return Err(Error::input("a node says hello once").into()),
                Up::Summary(client) => {
                    if let Some(summary) = self.inbox.body(SET_UP_LIMIT).await? {
                        self.take_summary(&hello, client, summary)?;
                    }
                }
                Up::Census => {
                    if let Some(census) = self.inbox.body(SET_UP_LIMIT).await? {
                        self.take_census(id, &hello, decode(&census)?)?;
                    }
                }
                Up::Beat { load, presence } => {
                    if let Some(node) = self.hub.board().nodes.get_mut(&id) {
                        (node.load, node.presence) = (load, presence);
                    }
                }
                Up::Ready { job, bytes } => self.hub.change(|board| {
                    let job = board.owed(id, job);
                    if let Some(job) = job.filter(|job| matches!(job.stage, Stage::Working)) {
                        job.stage = Stage::Ready(bytes);
                    }
                }),
                Up::Reply { job, state, report } => {
                    let Some(credit) = self.hub.board().owed(id, job).map(|job| job.credit) else {
                        continue;
                    };
                    let stage = match state.as_ref().map_or(0, Vec::len) {
                        ..=TICKET_LIMIT if length <= credit => {
                            match self.inbox.body(credit).await? {
                                Some(bytes) => Stage::Replied(Box::new(Reply {
                                    bytes,
                                    state,
                                    report,
                                })),
                                None => Stage::Lost("its reply was cut short".into()),
                            }
                        }
                        _ => Stage::Lost("its reply is larger than it was allowed".into()),
                    };
                    self.hub
                        .change(|board| board.owed(id, job).map(|job| job.stage = stage));
                }
                Up::Failed { job, cause } => {
                    let stage = Stage::Failed(cause);
                    self.hub
                        .change(|board| board.owed(id, job).map(|job| job.stage = stage));
                }
            }
        }
    }

    /// Puts the node on the board, once no other has any of its clients.
    async fn claim(&self, hello: &Hello) -> Result<NodeId, Parting> {
        self.check_claim(hello)?;
        // A node that calls again may find its old connection here, which has not timed out or is
        // still being drained by a proxy. Only a live node reads what is sent to it from now on.
        let mut asked: Option<(NodeId, u64)> = None;
        while self.caller.link.is_open() {
            let claimed = self.hub.change(|board| {
                let mut nodes = board.nodes.iter();
                let holder = nodes.find(|(_, node)| node.hello.clients.overlaps(&hello.clients));
                let Some((&id, holder)) = holder else {
                    return self.admit(board, hello).map(Some);
                };
                let sent = holder.outbox.sent();
                match asked.filter(|(other, _)| *other == id) {
                    Some((_, total)) if sent.acknowledged > total => {
                        let cause = format!("another node hosts clients {}", holder.hello.clients);
                        return Err(Error::input(cause));
                    }
                    Some(_) => {}
                    None => {
                        asked = Some((id, sent.total));
                        holder.outbox.heartbeat();
                    }
                }
                Ok(None)
            });
            match claimed? {
                Some(id) => return Ok(id),
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
        Err(Parting::Broken(CLOSED.into()))
    }

    fn check_claim(&self, hello: &Hello) -> Result<()> {
        let beyond =
            |allowed: &Clients| Some(hello.clients.without(allowed)).filter(|it| !it.is_empty());
        if hello.clients.is_empty() {
            return Err(Error::input("a node needs at least one client"));
        } else if let Some(others) = self.caller.allowed.as_ref().and_then(beyond) {
            return Err(Error::input(format!(
                "this token is not good for clients {others}"
            )));
        } else if let Some(own) = self.hub.clients.as_ref().filter(|it| beyond(it).is_some()) {
            return Err(Error::input(format!("only clients {own} are served here")));
        } else if hello.is_edge && self.hub.is_edge {
            return Err(Error::input("an edge cannot stand behind another"));
        }
        Ok(())
    }

    /// Adds the node, and tells it what has been settled without it.
    fn admit(&self, board: &mut Board, hello: &Hello) -> Result<NodeId> {
        if let Some(ending) = &board.ending {
            self.outbox.send(Down::End(ending.clone()));
        } else {
            let census = (board.census.as_ref()).filter(|_| hello.is_edge && board.is_set_up);
            let census = census.and_then(|it| it.of(hello.clients.iter()));
            self.outbox.send_with(Down::Admitted, encode(&census)?);
            if let Some(agreed) = &board.agreed {
                self.outbox.send_with(Down::Agreed, agreed.clone());
            }
        }
        let (link, outbox) = (self.caller.link.clone(), self.outbox.clone());
        Ok(board.add(Node::new(hello.clone(), link, outbox)))
    }

    fn take_summary(&self, hello: &Hello, client: ClientId, summary: Vec<u8>) -> Result<()> {
        if !hello.clients.contains(client) || self.hub.terms.sites.is_none() {
            return Err(Error::input(format!(
                "no summary was asked of it for {client}"
            )));
        }
        self.hub.change(|board| {
            if board.agreed.is_none() {
                board.summaries.insert(client, summary);
            } else if (board.summaries.get(&client)).is_some_and(|known| *known != summary) {
                let cause = format!("the file of {client} has changed since the run began");
                return Err(Error::input(cause));
            }
            Ok(())
        })
    }

    fn take_census(&self, id: NodeId, hello: &Hello, census: Census) -> Result<()> {
        census.check()?;
        let (clients, population): (Vec<_>, _) = (census.clients().collect(), census.population());
        let sites = self.hub.terms.sites.unwrap_or(population);
        if !hello.clients.iter().eq(census.clients()) || sites != population {
            return Err(Error::input(
                "its count of the data is not of its own clients",
            ));
        } else if hello.is_edge {
            self.hub.experiment.check_edge(&clients, population)?;
        }
        self.hub.change(|board| {
            match &mut board.census {
                Some(known) => known.merge(census)?,
                none => *none = Some(census),
            }
            board.arrival = Some(Instant::now());
            if let Some(node) = board.nodes.get_mut(&id) {
                node.ready = true;
                tracing::info!("{} has joined", node.name());
            }
            Ok(())
        })
    }
}
