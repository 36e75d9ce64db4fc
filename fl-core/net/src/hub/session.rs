//! One node's connection, as the hub sees it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fl_core::runtime::decode;
use fl_core::{ClientId, Error, Result};
use fl_engine::runtime::Census;
use tokio_stream::wrappers::ReceiverStream;

use super::Shared;
use super::board::{Node, NodeId, Reply, Stage};
use crate::Clients;
use crate::grpc::{Caller, Frame, HANDSHAKE, Handler};
use crate::protocol::{Down, Hello, SET_UP_LIMIT, TICKET_LIMIT, Up};
use crate::wire::{Broken, Inbox, Outbox, outbox};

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
    inbox: Inbox<Up>,
    outbox: Outbox<Down>,
    /// Its place on the board, once it has one.
    id: Option<NodeId>,
}

impl Handler for Shared {
    fn join(
        self: Arc<Self>,
        caller: Caller,
        frames: tonic::Streaming<Frame>,
    ) -> ReceiverStream<Frame> {
        let (outbox, writer, stream) = outbox();
        let (heartbeat, timeout) = (self.terms.heartbeat, self.terms.timeout);
        outbox.send_with(Down::Welcome(self.terms.clone()), self.config.clone());
        let mut session = Session {
            inbox: Inbox::new(frames, timeout),
            outbox: outbox.clone(),
            id: None,
            hub: self,
            caller,
        };
        tokio::spawn(async move {
            let beating = async {
                loop {
                    tokio::time::sleep(heartbeat).await;
                    outbox.send(Down::Beat);
                }
            };
            tokio::select! {
                () = beating => {}
                () = session.run() => {}
                cause = writer.run(timeout) => session.leave(cause),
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
        match self.id.take() {
            Some(id) => self.hub.change(|board| board.remove(id, reason)),
            None => tracing::info!("{} has left: {reason}", self.caller.address),
        }
    }

    async fn converse(&mut self) -> Result<Infallible, Parting> {
        let (Up::Hello(hello), _) = self.inbox.head().await? else {
            return Err(Error::input("a node must first say hello").into());
        };
        let id = self.claim(&hello).await?;
        self.id = Some(id);
        loop {
            let (head, length) = self.inbox.head().await?;
            if let Some(node) = self.hub.board().nodes.get_mut(&id) {
                node.heard = Instant::now();
            }
            match head {
                Up::Hello(_) => return Err(Error::input("a node says hello once").into()),
                Up::Summary(client) => {
                    let summary = self.inbox.body(SET_UP_LIMIT).await?;
                    self.take_summary(&hello, client, summary)?;
                }
                Up::Census => {
                    let census = decode(&self.inbox.body(SET_UP_LIMIT).await?)?;
                    self.take_census(id, &hello, census)?;
                }
                Up::Beat { load, absent } => {
                    if let Some(node) = self.hub.board().nodes.get_mut(&id) {
                        (node.load, node.absent) = (load, absent);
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
                            let bytes = self.inbox.body(credit).await?;
                            Stage::Replied(Box::new(Reply {
                                bytes,
                                state,
                                report,
                            }))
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
    async fn claim(&self, hello: &Hello) -> Result<NodeId> {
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
        // A node that was restarted may find its old connection here, not yet timed out. Only one
        // that is still heard from is another node's.
        let alive_since = Instant::now() + self.hub.terms.heartbeat;
        loop {
            let claimed = self.hub.change(|board| {
                let mut nodes = board.nodes.values();
                match nodes.find(|node| node.hello.clients.overlaps(&hello.clients)) {
                    Some(holder) if holder.heard > alive_since => {
                        let clients = &holder.hello.clients;
                        Err(Error::input(format!(
                            "another node hosts clients {clients}"
                        )))
                    }
                    Some(_) => Ok(None),
                    None => {
                        if let Some(ending) = &board.ending {
                            self.outbox.send(Down::End(ending.clone()));
                        } else if let Some(agreed) = &board.agreed {
                            self.outbox.send_with(Down::Agreed, agreed.clone());
                        }
                        let address = self.caller.address.clone();
                        Ok(Some(board.add(Node::new(
                            hello.clone(),
                            address,
                            self.outbox.clone(),
                        ))))
                    }
                }
            });
            match claimed? {
                Some(id) => return Ok(id),
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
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
            } else if board.summaries.get(&client) != Some(&summary) {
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
