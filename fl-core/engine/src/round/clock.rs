//! The simulated network: a clock that runs on counted bytes and work, and clients that drop out.

use fl_core::{ClientId, Result, Stream};

use crate::Experiment;
use crate::settings::Network;
use crate::transport::Call;

/// A client's speed unless `speeds` says otherwise.
const GFLOPS: f64 = 10.0;

pub(crate) struct Clock {
    network: Network,
    running: bool,
    dropouts: Stream,
}

impl Clock {
    pub fn new(experiment: &Experiment) -> Result<Self> {
        let network = experiment.network.clone();
        if network.speeds.as_ref().is_some_and(Vec::is_empty) {
            return Err(experiment.error("network.speeds", "give at least one speed"));
        }
        let running = network.is_simulated();
        Ok(Self {
            network,
            running,
            dropouts: experiment.stream("dropout"),
        })
    }

    /// Zero, if there is a clock.
    pub fn start(&self) -> Option<f64> {
        self.running.then_some(0.0)
    }

    /// The time for a request and a reply of `bytes` in all to cross one link.
    pub fn transfer(&self, bytes: u64) -> f64 {
        let sending = |megabits| 8.0 * bytes as f64 / (megabits * 1e6);
        2.0 * self.network.latency.unwrap_or(0.0) + self.network.bandwidth.map_or(0.0, sending)
    }

    /// The time until a client's reply is in, if there is a clock. A multiply-add is two FLOPs.
    pub fn seconds(&self, client: ClientId, bytes: u64, work: u64) -> Option<f64> {
        let speeds = self.network.speeds.as_deref().unwrap_or(&[GFLOPS]);
        let computing = 2.0 * work as f64 / (speeds[client.index() % speeds.len()] * 1e9);
        self.running.then(|| self.transfer(bytes) + computing)
    }

    /// Why a reply due after `seconds` never counts, and how long the server waits for it. It
    /// waits out a deadline, and without one it knows of a dropout at once.
    pub fn cut(
        &self,
        call: &Call,
        client: ClientId,
        seconds: Option<f64>,
    ) -> Option<(&'static str, Option<f64>)> {
        let deadline = self.network.deadline_s.filter(|_| self.running);
        let draw = || {
            self.dropouts
                .index(call.round.index())
                .index(client.index())
        };
        if self.network.dropout > 0.0 && draw().uniform() < self.network.dropout {
            return Some(("it dropped out", deadline));
        }
        (seconds? > deadline?).then_some(("it missed the deadline", deadline))
    }
}
