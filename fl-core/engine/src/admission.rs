//! Checking a reply that has crossed a network, before the server sees it.

use std::sync::Arc;

use fl_core::runtime::ErasedMessage;
use fl_core::{Entry, Error, Layout, Payload, Result};

use crate::Host;
use crate::transport::{Answer, Job, Received, Report};

/// What is remembered of a [`Job`] while it is away, to check its reply against.
pub struct ExpectedReply {
    exchange: String,
    sent: Vec<Arc<Layout>>,
}

fn layouts(message: &ErasedMessage) -> Vec<Arc<Layout>> {
    let mut layouts = Vec::new();
    message.visit(&mut |_, payload| {
        if let Payload::Params(params) = payload {
            layouts.push(params.layout().clone());
        }
    });
    layouts
}

/// The number of tensors in a message.
pub(crate) fn tensors(message: &ErasedMessage) -> usize {
    layouts(message).iter().map(|it| it.entries().len()).sum()
}

impl Job {
    /// What [`Host::admit`] will need of this job.
    pub fn expected_reply(&self) -> ExpectedReply {
        ExpectedReply {
            exchange: self.call.name.clone(),
            sent: layouts(&self.request),
        }
    }
}

impl ExpectedReply {
    /// What a tensor of this name may be: as it was sent, or else as the model has it.
    fn namesakes<'a>(&'a self, model: &'a Layout, name: &str) -> Vec<&'a Entry> {
        let find = |layout: &'a Layout| Some(&layout.entries()[layout.position(name)?]);
        let sent: Vec<_> = self.sent.iter().filter_map(|it| find(it)).collect();
        match sent.is_empty() {
            true => find(model).into_iter().collect(),
            false => sent,
        }
    }

    /// Tensors that share no name with the request or the model are the algorithm's own affair,
    /// unless they are an update.
    fn check(&self, model: &Layout, found: &Layout, is_update: bool) -> Result<()> {
        let entries = found.entries().iter();
        let pairs: Vec<_> = entries
            .map(|it| (it, self.namesakes(model, it.name())))
            .collect();
        if !is_update && pairs.iter().all(|(_, known)| known.is_empty()) {
            return Ok(());
        }
        let same = |a: &Entry, b: &Entry| {
            (a.shape(), a.part(), a.is_statistic()) == (b.shape(), b.part(), b.is_statistic())
        };
        let mut pairs = pairs.iter();
        match pairs.find(|(entry, known)| !known.iter().any(|it| same(it, entry))) {
            None => Ok(()),
            Some((entry, known)) => Err(Error::failed(match known.first() {
                Some(expected) => format!("it holds {entry:?}, where {expected:?} was expected"),
                None => format!("it holds {entry:?}, which the model lacks"),
            })),
        }
    }
}

impl Report {
    /// Refuses numbers that the logs could not hold.
    fn check(&self) -> Result<()> {
        let timed = self.seconds.values().all(|seconds| seconds.abs() < 1e9);
        let is_rate = self
            .releases
            .is_none_or(|it| (0.0..=1.0).contains(&it.rate));
        match timed && is_rate && self.loss.0.is_finite() {
            true => Ok(()),
            false => Err(Error::failed("its loss or its times are out of range")),
        }
    }
}

impl Host {
    /// Like [`receive`](Self::receive), for an encoded reply from another process. A tensor must
    /// have the shape in which it was sent, or else the model's.
    pub fn admit(
        &self,
        expected_reply: &ExpectedReply,
        reply: &[u8],
        state: Option<Vec<u8>>,
        report: Report,
    ) -> Result<Received> {
        crate::pool::guarded(|| {
            let mut reply = self.decode_reply(&expected_reply.exchange, reply)?;
            let model = self.model.layout();
            // A packed update is checked first, since unpacking allocates what its layout claims.
            reply.updates(|update| match update.packed_layout() {
                Some(_) if self.experiment.compressor.is_none() => {
                    Err(Error::failed("it is compressed, and the run's are not"))
                }
                Some(layout) => expected_reply.check(model, layout, true),
                None => expected_reply.check(model, update.delta().layout(), true),
            })?;
            for layout in layouts(&reply) {
                expected_reply.check(model, &layout, false)?;
            }
            let received = self.receive(Answer {
                reply,
                state,
                report,
            })?;
            received.answer.report.check()?;
            Ok(received)
        })
    }
}
