//! The server optimisers' claims. Their known answers are among the CLI's tests.

use fl_core::Part;
use fl_testing::{Trial, conformance};

const NAMES: [&str; 4] = ["fedavgm", "fedadam", "fedyogi", "fedadagrad"];

fn trial(name: &str) -> Trial {
    Trial::new(fl_fedopt::register).set(&[&format!("algorithm.name={name}")])
}

#[test]
fn each_conforms() {
    for name in NAMES {
        conformance(fl_fedopt::register, name, &[]);
    }
}

#[test]
fn without_momentum_or_adaptivity_each_is_fedavg() {
    let fedavg = Trial::new(fl_fedavg::register).run();
    let plain = trial("fedavgm").set(&["algorithm.server_momentum=0"]);
    assert!(plain.run().distance(&fedavg) < 1e-6);
    // With τ far above Δ, v stays at τ², and the step is η_s Δ / 2τ.
    let flat = [
        "algorithm.beta1=0",
        "algorithm.tau=1e4",
        "algorithm.server_lr=2e4",
    ];
    for name in ["fedyogi", "fedadagrad"] {
        assert!(trial(name).set(&flat).run().distance(&fedavg) < 1e-5);
    }
    let adam = trial("fedadam")
        .set(&flat)
        .set(&["algorithm.beta2=0.9999999"]);
    assert!(adam.run().distance(&fedavg) < 1e-5);
}

#[test]
fn each_option_changes_the_result() {
    let adaptive = ["server_lr=0.1", "beta1=0.5", "tau=0.1", "beta2=0.5"];
    let momentum = ["server_lr=0.5", "server_momentum=0.5"];
    for (name, options) in NAMES
        .iter()
        .zip([&momentum[..], &adaptive, &adaptive, &adaptive[..3]])
    {
        let plain = trial(name).run();
        for option in options {
            let changed = trial(name).set(&[&format!("algorithm.{option}")]).run();
            assert!(changed.distance(&plain) > 1e-3, "{name}: {option}");
        }
    }
}

#[test]
fn a_finished_tasks_head_stays_as_it_was() {
    let head = |cohorts: &str| {
        let tasks = ["rounds=1", "tasks.name=split", "tasks.count=2"];
        let trial = trial("fedavgm")
            .set(&tasks)
            .set(&["selection.name=schedule", cohorts]);
        (trial.run().model()).select(|entry| entry.part() == Part::Head(0))
    };
    assert!(head("selection.cohorts=[[0, 1]]") == head("selection.cohorts=[[0, 1], []]"));
}
