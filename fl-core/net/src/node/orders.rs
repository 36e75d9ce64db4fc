//! The jobs that a node has been given on one connection, until their replies have gone.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use fl_core::Result;
use fl_engine::runtime::{Answer, Host, Job, State};

use super::held::Held;
use crate::lock;
use crate::protocol::{Assignment, JobId, Up};
use crate::wire::Outbox;

struct Pending {
    cancelled: Arc<AtomicBool>,
    reply: Option<(Up, Held)>,
}

#[derive(Clone)]
pub struct Orders {
    outbox: Outbox<Up>,
    pending: Arc<Mutex<HashMap<JobId, Pending>>>,
}

/// One job. Whoever has it must [`finish`](Self::finish) it.
pub struct Order {
    pub assignment: Assignment,
    /// Set once nobody wants the reply.
    pub cancelled: Arc<AtomicBool>,
    request: Arc<Held>,
    orders: Orders,
}

impl Orders {
    pub fn new(outbox: Outbox<Up>) -> Self {
        let pending = Arc::default();
        Self { outbox, pending }
    }

    pub fn add(&self, assignment: Assignment, request: Arc<Held>) -> Order {
        let cancelled = Arc::<AtomicBool>::default();
        let pending = Pending {
            cancelled: cancelled.clone(),
            reply: None,
        };
        lock(&self.pending).insert(assignment.job, pending);
        Order {
            orders: self.clone(),
            assignment,
            cancelled,
            request,
        }
    }

    pub fn pull(&self, job: JobId) -> Result<()> {
        let pending = lock(&self.pending).remove(&job);
        if let Some((head, reply)) = pending.and_then(|it| it.reply) {
            self.outbox.send_with(head, reply.into_bytes()?);
        }
        Ok(())
    }

    /// Cancels the jobs that `chosen` picks.
    pub fn cancel(&self, chosen: impl Fn(JobId) -> bool) {
        for (_, pending) in lock(&self.pending).extract_if(|job, _| chosen(*job)) {
            pending.cancelled.store(true, Relaxed);
        }
    }
}

impl Order {
    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    /// The job, for a client in `state`.
    pub fn job(&self, host: &Host, state: Option<Vec<u8>>) -> Result<Job> {
        let call = self.assignment.call.clone();
        Ok(Job {
            request: host.decode_request(&call.name, &self.request.read()?)?,
            client: self.assignment.client,
            state: state.map(State::new),
            call,
        })
    }

    /// Sends the reply if it has the credit, and otherwise says that it is ready.
    pub fn finish(self, answer: Result<Answer>) {
        let (Assignment { job, credit, .. }, orders) = (&self.assignment, &self.orders);
        let (job, outbox) = (*job, &orders.outbox);
        let deliver = |Answer {
                           reply,
                           state,
                           report,
                       }| {
            let (head, reply) = (Up::Reply { job, state, report }, reply.encode()?);
            let bytes = reply.len() as u64;
            if bytes <= *credit {
                lock(&orders.pending).remove(&job);
                outbox.send_with(head, reply);
                return Ok(());
            }
            let reply = Held::new(reply)?;
            if let Some(pending) = lock(&orders.pending).get_mut(&job) {
                pending.reply = Some((head, reply));
                outbox.send(Up::Ready { job, bytes });
            }
            Ok(())
        };
        if self.is_cancelled() {
            return;
        }
        if let Err(cause) = answer.and_then(deliver) {
            tracing::warn!(
                "{}: {}: {cause}",
                self.assignment.call.round,
                self.assignment.client
            );
            lock(&orders.pending).remove(&job);
            outbox.send(Up::Failed { job, cause });
        }
    }
}
