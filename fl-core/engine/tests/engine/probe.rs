//! What the engine promises an algorithm, seen from inside one.

use fl_core::prelude::*;
use fl_testing::Trial;
use serde::{Deserialize, Serialize};

settings! {
    /// Counts, and checks what it is told.
    struct Probe {
        /// The client that panics.
        panics: Option<usize> = None;
        /// The round in which clients ask for more memory than there is.
        greedy_in: Option<usize> = None;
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
    greedy_in: Option<usize>,
}

impl Algorithm for Probe {
    type Server = Tally;

    fn server(&self, setup: &Setup) -> Result<Tally> {
        let (x, folded) = (setup.initial().clone(), vec![0; setup.clients()]);
        Ok(Tally { x, folded })
    }

    fn client(&self, _: &Setup) -> Result<Counter> {
        Ok(Counter {
            answered: 0,
            panics: self.panics,
            greedy_in: self.greedy_in,
        })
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
        if self.greedy_in == Some(context.round().number()) {
            let device = context.local().model().device().burn();
            drop(fl_core::burn::tensor::Tensor::<1>::empty(
                [1_usize << 50],
                &device,
            ));
        }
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

#[cfg(fl_libtorch)]
#[test]
fn a_device_that_runs_out_of_memory_ends_the_run_with_advice_and_a_checkpoint() {
    let (folder, mut registry) = (tempfile::tempdir().unwrap(), Registry::default());
    fl_data::register(&mut registry);
    fl_models::register(&mut registry);
    fl_engine::register(&mut registry);
    registry.algorithms.add::<Probe>("probe");
    let config =
        fl_core::config::Config::parse("algorithm.greedy_in = 3", "test".as_ref()).unwrap();
    let experiment = fl_engine::Experiment::new(&config, &registry).unwrap();
    let mut options = fl_engine::Options::default();
    options.device = fl_core::Device::composed();
    let run = fl_engine::Run::create(experiment, folder.path(), &options).unwrap();
    let error = run.finish(&mut ()).unwrap_err().to_string();
    assert!(error.starts_with("round 3") && error.len() < 250, "{error}");
    assert!(
        error.contains("ran out of memory when 4503599627370496 bytes")
            && error.contains("--stack"),
        "{error}"
    );
    assert!(
        folder
            .path()
            .join("checkpoint/round-000000000002.ckpt")
            .is_file()
    );
}
