//! The jobs that a node has been given on one connection, until their replies have gone.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use fl_core::{Error, ErrorKind, Result};
use fl_engine::runtime::{Answer, Host, Job, State};

use super::spooled::Spooled;
use crate::lock;
use crate::protocol::{Assignment, JobId, Up};
use crate::wire::Outbox;

struct Pending {
    cancelled: Arc<AtomicBool>,
    /// Kept here, so that a cancelled job holds none while it waits for a busy worker.
    request: Option<Arc<Spooled>>,
    reply: Option<(Up, Spooled)>,
}

#[derive(Clone)]
pub struct JobTable {
    outbox: Outbox<Up>,
    pending: Arc<Mutex<HashMap<JobId, Pending>>>,
    /// The node reads files of its own, which an error may name or quote.
    is_site: bool,
}

/// One job. Whoever has it must [`finish`](Self::finish) it.
pub struct AssignedJob {
    pub assignment: Assignment,
    /// Set once nobody wants the reply.
    pub cancelled: Arc<AtomicBool>,
    request: Weak<Spooled>,
    job_table: JobTable,
}

impl JobTable {
    pub fn new(outbox: Outbox<Up>, is_site: bool) -> Self {
        Self {
            pending: Arc::default(),
            outbox,
            is_site,
        }
    }

    pub fn add(&self, assignment: Assignment, request: &Arc<Spooled>) -> AssignedJob {
        let cancelled = Arc::<AtomicBool>::default();
        let pending = Pending {
            cancelled: cancelled.clone(),
            request: Some(request.clone()),
            reply: None,
        };
        lock(&self.pending).insert(assignment.job, pending);
        AssignedJob {
            job_table: self.clone(),
            request: Arc::downgrade(request),
            assignment,
            cancelled,
        }
    }

    pub fn pull(&self, job: JobId) -> Result<()> {
        let pending = lock(&self.pending).remove(&job);
        if let Some((head, reply)) = pending.and_then(|it| it.reply) {
            self.outbox.send_with(head, reply.into_bytes()?);
        }
        Ok(())
    }

    /// Cancels the jobs that `chosen` picks, and takes back their replies if they are still queued.
    pub fn cancel(&self, chosen: impl Fn(JobId) -> bool) {
        let mut pending = lock(&self.pending);
        for (_, pending) in pending.extract_if(|job, _| chosen(*job)) {
            pending.cancelled.store(true, Relaxed);
        }
        self.outbox.withdraw(|head| match head {
            Up::Ready { job, .. } | Up::Reply { job, .. } | Up::Failed { job, .. } => chosen(*job),
            _ => false,
        });
    }

    /// Sends the last message of `job`, unless that has been cancelled.
    fn conclude(&self, job: JobId, head: Up, body: Vec<u8>) {
        let mut pending = lock(&self.pending);
        if pending.remove(&job).is_some() {
            self.outbox.send_with(head, body);
        }
    }
}

impl AssignedJob {
    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    /// The job, for a client in `state`.
    pub fn job(&self, host: &Host, state: Option<Vec<u8>>) -> Result<Job> {
        let (call, request) = (self.assignment.call.clone(), self.request.upgrade());
        let request = request.ok_or_else(|| Error::interrupted("the job was cancelled"))?;
        Ok(Job {
            request: host.decode_request(&call.name, &request.read()?)?,
            client: self.assignment.client,
            state: state.map(State::new),
            call,
        })
    }

    /// Sends the reply if it has the credit, and otherwise says that it is ready.
    pub fn finish(self, answer: Result<Answer>) {
        let (Assignment { job, credit, .. }, job_table) = (&self.assignment, &self.job_table);
        let (job, outbox) = (*job, &job_table.outbox);
        let deliver = |Answer {
                           reply,
                           state,
                           report,
                       }| {
            let (head, reply) = (Up::Reply { job, state, report }, reply.encode()?);
            let bytes = reply.len() as u64;
            if bytes <= *credit {
                job_table.conclude(job, head, reply);
                return Ok(());
            }
            let reply = Spooled::new(reply)?;
            if let Some(pending) = lock(&job_table.pending).get_mut(&job) {
                (pending.request, pending.reply) = (None, Some((head, reply)));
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
            let cause = match cause.kind() {
                _ if !job_table.is_site => cause,
                ErrorKind::Diverged => Error::diverged("its loss or its reply is not finite"),
                _ => Error::failed("the cause is in the site's own log"),
            };
            job_table.conclude(job, Up::Failed { job, cause }, Vec::new());
        }
    }
}

#[cfg(test)]
mod tests {
    use fl_core::runtime::decode;

    use super::*;

    #[test]
    fn a_cancelled_reply_that_is_still_queued_is_never_sent() {
        let outbox = Outbox::default();
        for job in 0..3 {
            let (state, report) = Default::default();
            outbox.send_with(Up::Reply { job, state, report }, vec![0; 10]);
        }
        JobTable::new(outbox.clone(), false).cancel(|job| job != 1);
        let frames = outbox.drain();
        assert_eq!(frames.len(), 1);
        assert!(matches!(
            decode(&frames[0].head),
            Ok(Up::Reply { job: 1, .. })
        ));
    }
}
