//! FedAsync's claims.

use fl_testing::{Trial, conformance};

fn trial(name: &str) -> Trial {
    let trial = Trial::new(fl_fedasync::register).register(fl_fedavg::register);
    trial.set(&[&format!("algorithm.name={name}")])
}

#[test]
fn it_conforms() {
    conformance(fl_fedasync::register, "fedasync", &[]);
}

#[test]
fn one_client_at_a_time_with_full_mixing_trains_each_from_the_last() {
    let keys = [
        "partition.name=iid",
        "partition.clients=1",
        "local.shuffle=false",
    ];
    let run = |mixing| trial("fedasync").set(&keys).set(&[mixing]).run();
    let fedavg = trial("fedavg").set(&keys).run();
    assert!(run("algorithm.mixing=1").distance(&fedavg) < 1e-6);
    assert!(run("algorithm.mixing=0.5").distance(&fedavg) > 1e-3);
}
