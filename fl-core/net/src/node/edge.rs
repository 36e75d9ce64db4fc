//! An edge: a node to its coordinator, and a coordinator to its group.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, OnceLock};

use fl_core::{Error, Registry, Result};
use fl_engine::runtime::{Census, Edge, GROUP, guarded};
use fl_engine::{Experiment, Federation, Options};

use super::Join;
use super::orders::Order;
use super::uplink::{Role, Uplink};
use crate::grpc::Listener;
use crate::hub::{Charter, Hub, Nodes};
use crate::protocol::{Terms, message_limit};
use crate::{Clients, Facts, Listen};

/// The bytes of the requests that are decoded and passed on together.
const BATCH_BYTES: u64 = 64 << 20;

/// Stands between the nodes of `join.clients`, which must make whole groups, and a coordinator,
/// until the run ends.
pub fn edge(join: &Join, listen: &Listen, registry: &Registry, options: &Options) -> Result<()> {
    let hub = Arc::<OnceLock<Arc<Hub>>>::default();
    let uplink = Uplink::new(join, registry, Facts::here(options), Some(hub.clone()))?;
    let mut role = Standing {
        listener: Some(Listener::bind(listen)?),
        clients: join.clients.clone(),
        options: options.clone(),
        hub: hub.clone(),
        summaries: Vec::new(),
        orders: None,
    };
    let ending = uplink.run(&mut role);
    if let Some(hub) = hub.get() {
        hub.end(ending.clone());
    }
    ending
}

struct Standing {
    listener: Option<Listener>,
    clients: Clients,
    options: Options,
    hub: Arc<OnceLock<Arc<Hub>>>,
    summaries: Vec<Vec<u8>>,
    orders: Option<Sender<Order>>,
}

fn unprepared() -> Error {
    Error::failed("the edge is not set up")
}

impl Role for Standing {
    fn enrol(
        &mut self,
        experiment: &Experiment,
        terms: &Terms,
        census: Option<Census>,
    ) -> Result<Vec<Vec<u8>>> {
        if experiment.groups().is_none() {
            return Err(Error::input("an edge needs [groups] in the experiment"));
        }
        let needs_summaries = terms.sites.is_some() && census.is_none();
        let charter = Charter {
            run: terms.run,
            sites: terms.sites,
            edge_of: Some(self.clients.clone()),
            agreement: None,
            census,
        };
        let listener = self.listener.take().ok_or_else(unprepared)?;
        let hub = Hub::start(listener, experiment, charter, self.options.stop.clone())?;
        let hub = self.hub.get_or_init(|| hub);
        if needs_summaries {
            self.summaries = hub.summaries()?;
        }
        Ok(self.summaries.clone())
    }

    fn prepare(
        &mut self,
        experiment: &Experiment,
        _: &Terms,
        agreed: Option<Vec<u8>>,
    ) -> Result<(Census, u64)> {
        let hub = self.hub.get().ok_or_else(unprepared)?.clone();
        let needs_rows = experiment.scores_contributions() && agreed.is_none();
        if let Some(agreed) = agreed {
            hub.agree(&self.summaries, agreed);
        }
        let census = hub.census()?;
        let federation = match needs_rows {
            true => experiment.federation()?,
            false => Federation::counted(experiment, &census, None)?,
        };
        let (experiment, options) = (experiment.clone(), self.options.clone());
        let ((orders, queue), (report, built)) = (channel(), channel());
        // Rounds are played on a thread of their own, so that pulls are answered meanwhile.
        std::thread::spawn(move || {
            let nodes = |host| Box::new(Nodes::new(hub, host)) as Box<_>;
            let edge = guarded(|| Edge::new(experiment, federation, &options, nodes));
            let limit = edge.as_ref().map(|edge| message_limit(edge.host()));
            if let (Ok(()), Ok(edge)) = (report.send(limit.map_err(Error::clone)), edge) {
                work(edge, &queue);
            }
        });
        let limit = built.recv().map_err(Error::failed)??;
        self.orders = Some(orders);
        Ok((census, limit))
    }

    fn take(&mut self, order: Order) -> Result<()> {
        let orders = self.orders.as_ref().ok_or_else(unprepared)?;
        orders
            .send(order)
            .map_err(|_| Error::failed("the edge's thread has ended"))
    }
}

fn work(mut edge: Edge, queue: &Receiver<Order>) {
    let host = edge.host().clone();
    let batch = (BATCH_BYTES / host.initial().bytes().max(1)).max(2) as usize;
    let job = |order: &Order| order.job(&host, order.assignment.state.clone());
    let mut waiting = VecDeque::new();
    while let Some(first) = waiting.pop_front().or_else(|| queue.recv().ok()) {
        if first.is_cancelled() {
            continue;
        } else if first.assignment.call.name == GROUP {
            let answer = guarded(|| edge.play(job(&first)?));
            first.finish(answer);
            continue;
        }
        // The jobs of one exchange that have come by now go to the nodes side by side.
        waiting.extend(queue.try_iter());
        let call = first.assignment.call.clone();
        let alike = |next: &mut Order| next.assignment.call == call && !next.is_cancelled();
        let more = std::iter::from_fn(|| waiting.pop_front_if(alike));
        let (mut jobs, mut orders) = (Vec::new(), VecDeque::new());
        for order in std::iter::once(first).chain(more).take(batch) {
            match job(&order) {
                Ok(job) => {
                    jobs.push(job);
                    orders.push_back(order);
                }
                Err(cause) => order.finish(Err(cause)),
            }
        }
        let mut done = |answer| {
            if let Some(order) = orders.pop_front() {
                order.finish(answer);
            }
        };
        if let Err(cause) = guarded(|| edge.relay(jobs, &mut done)) {
            orders
                .into_iter()
                .for_each(|it| it.finish(Err(cause.clone())));
        }
    }
}
