//! FedBuff's claims.

use fl_testing::{Trial, conformance};

fn trial(name: &str) -> Trial {
    let trial = Trial::new(fl_fedbuff::register).register(fl_fedavg::register);
    trial.set(&[&format!("algorithm.name={name}")])
}

#[test]
fn it_conforms() {
    conformance(fl_fedbuff::register, "fedbuff", &["algorithm.buffer=3"]);
}

#[test]
fn with_one_client_and_no_buffer_it_is_fedavg() {
    let alike = [
        "partition.name=iid",
        "partition.clients=1",
        "local.shuffle=false",
    ];
    let fedavg = trial("fedavg").set(&alike).run();
    assert!(
        trial("fedbuff")
            .set(&alike)
            .set(&["algorithm.buffer=1"])
            .run()
            .distance(&fedavg)
            < 1e-6
    );
}

#[test]
fn stale_updates_never_make_a_variance_negative() {
    let keys = [
        "model.name=convnet",
        "model.channels=[4]",
        "model.norm=batch",
        "rounds=12",
        "local.batch_size=4",
    ];
    let run = trial("fedbuff")
        .set(&keys)
        .set(&[
            "algorithm.buffer=1",
            "algorithm.staleness=0",
            "local.lr=0.01",
        ])
        .run();
    let variances = run.model().get("norms.0.running_var").unwrap();
    assert!(
        variances.iter().all(|it| (0.0..0.9).contains(it)),
        "{variances:?}"
    );
}
