//! The calling side of a node or an edge: connecting, the set-up, and calling again.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use fl_core::config::Config;
use fl_core::runtime::encode;
use fl_core::{Error, Registry, Result};
use fl_engine::runtime::Census;
use fl_engine::{Experiment, Load};
use prost::bytes::Bytes;
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::task::JoinSet;

use super::Join;
use super::held::Held;
use super::orders::{Order, Orders};
use crate::grpc::{self, Failure, HANDSHAKE, Peer};
use crate::hub::Hub;
use crate::protocol::{Down, Hello, SET_UP_LIMIT, Terms, Up};
use crate::wire::{Broken, Inbox, Outbox, outbox};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// What stands behind an uplink. Its set-up is called once, however often the link breaks.
pub trait Role {
    /// Starts on the experiment. Where clients bring files, gives their summaries in order.
    fn enrol(&mut self, experiment: &Experiment, terms: &Terms) -> Result<Vec<Vec<u8>>>;

    /// Gets ready for jobs. Gives the census of its clients, and the size limit of a request.
    fn prepare(
        &mut self,
        experiment: &Experiment,
        terms: &Terms,
        agreed: Option<Vec<u8>>,
    ) -> Result<(Census, u64)>;

    /// Starts on a job, without waiting for it. An error ends the node.
    fn take(&mut self, order: Order) -> Result<()>;

    /// Every job has been cancelled, and the round under way will go on without it or start anew.
    fn reset(&mut self) {}
}

/// A run that this process has enrolled in.
struct Enrolment {
    run: u64,
    experiment: Experiment,
    summaries: Vec<Bytes>,
    census: Option<Bytes>,
}

type Heard = Result<(Down, Vec<u8>), Broken>;

pub struct Uplink<'a> {
    join: &'a Join,
    registry: &'a Registry,
    hello: Hello,
    peer: Peer,
    /// For an edge, its hub, once it has one.
    hub: Arc<OnceLock<Arc<Hub>>>,
    /// The largest request, once the model is known.
    limit: Arc<AtomicU64>,
    enrolment: Option<Enrolment>,
    runtime: Runtime,
}

impl<'a> Uplink<'a> {
    /// Checks how it is to call. An edge gives the place where its hub will be.
    pub fn new(
        join: &'a Join,
        registry: &'a Registry,
        facts: crate::Facts,
        hub: Option<Arc<OnceLock<Arc<Hub>>>>,
    ) -> Result<Self> {
        if join.clients.is_empty() {
            return Err(Error::input("give at least one client").at("--clients"));
        }
        Ok(Self {
            hello: Hello {
                clients: join.clients.clone(),
                is_edge: hub.is_some(),
                facts,
            },
            peer: Peer::new(&join.dial)?,
            hub: hub.unwrap_or_default(),
            limit: Arc::default(),
            enrolment: None,
            runtime: grpc::runtime(1)?,
            join,
            registry,
        })
    }

    /// Serves `role` until the run ends, and calls again whenever the link breaks.
    pub fn run(mut self, role: &mut dyn Role) -> Result<()> {
        let url = &self.join.dial.url;
        let (mut since, mut pause, mut said) = (Instant::now(), FIRST_PAUSE, None);
        loop {
            let (outbox, writer, frames) = outbox();
            outbox.send(Up::Hello(Box::new(self.hello.clone())));
            // Dropping the tasks hangs up.
            let mut tasks = JoinSet::new();
            // A coordinator that reads nothing says nothing either, which the listener notices.
            let writing = async { drop(writer.run(Duration::MAX).await) };
            tasks.spawn_on(writing, self.runtime.handle());
            let cause = match self.runtime.block_on(self.peer.join(frames)) {
                Err(Failure::Refused(cause)) => return Err(Error::input(cause).at(url)),
                Err(Failure::Unreachable(cause)) => cause,
                Ok(frames) => {
                    let (sender, heard) = channel(2);
                    let listener = Listener {
                        inbox: Inbox::new(frames, HANDSHAKE),
                        outbox: outbox.clone(),
                        limit: self.limit.clone(),
                        hub: self.hub.clone(),
                    };
                    tasks.spawn_on(listener.run(sender), self.runtime.handle());
                    let orders = Orders::new(outbox.clone());
                    let ended = self.converse(role, heard, &outbox, &orders);
                    orders.cancel(|_| true);
                    role.reset();
                    let Some(cause) = ended? else { return Ok(()) };
                    (since, pause, said) = (Instant::now(), FIRST_PAUSE, None);
                    cause
                }
            };
            drop(tasks);
            if since.elapsed() > self.join.patience {
                let cause = format!("gave up after {:?}: {cause}", self.join.patience);
                return Err(Error::failed(cause).at(url));
            } else if said.as_ref() != Some(&cause) {
                tracing::info!("{url}: {cause}; trying again");
                said = Some(cause);
            }
            // Nodes that lost their coordinator together do not all call at the same moment.
            let share = (RandomState::new().hash_one(pause) % 512 + 512) as f64 / 1024.0;
            std::thread::sleep(pause.mul_f64(share));
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    /// Acts on one connection's messages. Gives why it broke, unless the run has ended.
    fn converse(
        &mut self,
        role: &mut dyn Role,
        mut heard: Receiver<Heard>,
        outbox: &Outbox<Up>,
        orders: &Orders,
    ) -> Result<Option<Broken>> {
        let (mut terms, mut request) = (None, None);
        let confused = || Error::failed("the coordinator's messages are out of order");
        loop {
            let (head, body) = match heard.blocking_recv() {
                Some(Ok(message)) => message,
                Some(Err(cause)) => return Ok(Some(cause)),
                None => return Err(Error::failed("the network's thread has ended")),
            };
            match head {
                Down::Welcome(given) => {
                    let summaries = &self.enrol(role, &given, &body)?.summaries.clone();
                    for (client, summary) in self.join.clients.iter().zip(summaries) {
                        outbox.send_with(Up::Summary(client), summary.clone());
                    }
                    if given.sites.is_none() {
                        self.prepare(role, &given, None, outbox)?;
                    }
                    terms = Some(given);
                }
                Down::Agreed => {
                    self.prepare(
                        role,
                        terms.as_ref().ok_or_else(confused)?,
                        Some(body),
                        outbox,
                    )?;
                }
                Down::Job(assignment) => {
                    if !self.join.clients.contains(assignment.client) {
                        return Err(confused());
                    } else if !assignment.repeats {
                        drop(request.take());
                        request = Some(Arc::new(Held::new(body)?));
                    }
                    role.take(orders.add(assignment, request.clone().ok_or_else(confused)?))?;
                }
                Down::Pull(job) => orders.pull(job)?,
                Down::Cancel(job) => orders.cancel(|it| it == job),
                Down::Beat => {}
                Down::End(ending) => {
                    return ending
                        .map(|()| None)
                        .map_err(|it| it.at(&self.join.dial.url));
                }
            }
        }
    }

    fn enrol(&mut self, role: &mut dyn Role, terms: &Terms, config: &[u8]) -> Result<&Enrolment> {
        let enrolment = match self.enrolment.take() {
            Some(known) if known.run == terms.run => known,
            Some(_) => {
                let cause = "it now serves another run; start this node again to join that one";
                return Err(Error::failed(cause).at(&self.join.dial.url));
            }
            None => {
                let experiment = self.experiment(&String::from_utf8_lossy(config))?;
                let summaries = role.enrol(&experiment, terms)?;
                Enrolment {
                    run: terms.run,
                    summaries: summaries.into_iter().map(Bytes::from).collect(),
                    census: None,
                    experiment,
                }
            }
        };
        Ok(self.enrolment.insert(enrolment))
    }

    /// The coordinator's experiment, with this machine's paths.
    fn experiment(&self, text: &str) -> Result<Experiment> {
        let mut config = Config::parse(text, Path::new("the coordinator's config"))?;
        let theirs = Experiment::new(&config, self.registry)?;
        (self.join.paths.iter()).try_for_each(|assignment| config.assign(assignment))?;
        let ours = Experiment::new(&config, self.registry)?;
        match ours.first_difference(&theirs) {
            None => Ok(ours),
            Some(key) => {
                let cause = format!("a node can change only paths, and {key} is the coordinator's");
                Err(Error::input(cause).at("--set"))
            }
        }
    }

    fn prepare(
        &mut self,
        role: &mut dyn Role,
        terms: &Terms,
        agreed: Option<Vec<u8>>,
        outbox: &Outbox<Up>,
    ) -> Result<()> {
        let Some(enrolment) = &mut self.enrolment else {
            return Ok(());
        };
        if enrolment.census.is_none() {
            let (census, limit) = role.prepare(&enrolment.experiment, terms, agreed)?;
            self.limit.store(limit, Relaxed);
            enrolment.census = Some(encode(&census)?.into());
        }
        outbox.send(beat(&self.hub));
        outbox.send_with(Up::Census, enrolment.census.clone().unwrap_or_default());
        tracing::info!(
            "joined {} with clients {}",
            self.join.dial.url,
            self.join.clients
        );
        Ok(())
    }
}

fn beat(hub: &OnceLock<Arc<Hub>>) -> Up {
    Up::Beat {
        load: Load::now(),
        absent: hub.get().map(|hub| hub.absent()).unwrap_or_default(),
    }
}

/// Reads one connection, and keeps its heartbeat going whatever the other threads do.
struct Listener {
    inbox: Inbox<Down>,
    outbox: Outbox<Up>,
    limit: Arc<AtomicU64>,
    hub: Arc<OnceLock<Arc<Hub>>>,
}

impl Listener {
    async fn run(mut self, sender: Sender<Heard>) {
        let mut beating = JoinSet::new();
        loop {
            let heard = self.next().await;
            if let Ok((Down::Welcome(terms), _)) = &heard {
                self.inbox.timeout = terms.timeout;
                let (outbox, hub, pause) = (self.outbox.clone(), self.hub.clone(), terms.heartbeat);
                beating.spawn(async move {
                    loop {
                        outbox.send(beat(&hub));
                        tokio::time::sleep(pause).await;
                    }
                });
            }
            let broken = heard.is_err();
            let wanted = !matches!(heard, Ok((Down::Beat, _)));
            if wanted && sender.send(heard).await.is_err() || broken {
                return;
            }
        }
    }

    async fn next(&mut self) -> Heard {
        let (head, _) = self.inbox.head().await?;
        let limit = match head {
            Down::Job(_) => self.limit.load(Relaxed),
            _ => SET_UP_LIMIT,
        };
        Ok((head, self.inbox.body(limit).await?))
    }
}
