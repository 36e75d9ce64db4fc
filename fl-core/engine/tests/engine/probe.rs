//! What the engine promises an algorithm, seen from inside one.

use fl_core::prelude::*;
use fl_testing::Trial;
use serde::{Deserialize, Serialize};

settings! {
    /// Counts, and checks what it is told.
    struct Probe {
        /// The client that panics.
        panics: Option<usize> = None;
    }
}

message! {
    struct Recall {}
}

#[derive(Clone, Serialize, Deserialize)]
struct Tally {
    x: Params,
    /// The replies folded so far, by client.
    folded: Vec<usize>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Counter {
    answered: usize,
    panics: Option<usize>,
}

impl Algorithm for Probe {
    type Server = Tally;

    fn server(&self, setup: &Setup) -> Result<Tally> {
        let (x, folded) = (setup.initial().clone(), vec![0; setup.clients()]);
        Ok(Tally { x, folded })
    }

    fn client(&self, _: &Setup) -> Result<Counter> {
        let (answered, panics) = (0, self.panics);
        Ok(Counter { answered, panics })
    }
}

impl Server for Tally {
    type Client = Counter;

    fn round(&mut self, cohort: &mut Cohort<Counter>) -> Result<()> {
        let mut order = Vec::new();
        cohort.train(
            |_| (),
            |client, answered| {
                self.folded[client.id().index()] += 1;
                assert_eq!(answered, self.folded[client.id().index()], "state");
                order.push((usize::MAX - client.samples(), client.id()));
                Ok(())
            },
        )?;
        assert!(order.is_sorted(), "most samples first, then by id");
        assert_eq!(cohort.members().len(), order.len(), "the dropped leave");
        cohort.exchange(
            |_| Recall {},
            |client, kept| {
                assert_eq!(kept, [client.id().index() as u32], "scratch");
                Ok(())
            },
        )?;
        cohort.record("folded", order.len() as f64);
        Ok(())
    }

    fn model(&self) -> &Params {
        &self.x
    }
}

impl Client for Counter {
    type Request = ();
    type Reply = usize;

    fn train(&mut self, (): (), context: &mut Context) -> Result<usize> {
        let id = context.id().index();
        assert_ne!(self.panics, Some(id), "on purpose");
        assert_eq!(context.take::<u32>(), None, "scratch ends with its round");
        context.keep(id as u32);
        context.record("id", id as f64);
        self.answered += 1;
        Ok(self.answered)
    }

    fn exchanges(exchanges: &mut Exchanges<Self>) {
        exchanges.add::<Recall>("recall");
    }
}

impl Answer<Recall> for Counter {
    type Reply = Vec<u32>;

    fn answer(&mut self, _: Recall, context: &mut Context) -> Result<Vec<u32>> {
        Ok(context.take().into_iter().collect())
    }
}

fn probe() -> Trial {
    Trial::new(|registry| registry.algorithms.add::<Probe>("probe"))
}

#[test]
fn a_clients_state_changes_only_when_its_reply_is_folded() {
    let trial = probe().set(&["rounds=12", "network.dropout=0.4"]);
    let run = trial.workers(5).interrupted_after(&[4]).run();
    assert!(run.summary.dropped > 10);
    for round in &run.rounds {
        assert_eq!(round.figures["folded"], round.clients as f64);
        assert_eq!(round.clients + round.dropped, 6);
    }
}

#[test]
fn figures_bytes_and_time_of_a_further_exchange_reach_the_logs() {
    let run = probe().encoded().run();
    assert_eq!(run.summary.figures["id"], 2.5);
    assert_eq!(
        (run.rounds[0].bytes_down, run.rounds[0].bytes_up),
        (0, 6 * 4)
    );
    assert_eq!(run.clients[3].figures["id"], 3.0);
    assert!(run.clients[3].seconds["recall"] > 0.0);
}

#[test]
fn a_panic_in_a_client_ends_the_run_with_an_error_that_names_it() {
    let error = probe().set(&["algorithm.panics=4"]).error().to_string();
    assert!(error.starts_with("round 1: client 4: panicked"), "{error}");
}
