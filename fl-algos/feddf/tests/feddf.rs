//! FedDF's claims.

use fl_testing::{Trial, conformance};

#[test]
fn it_conforms() {
    let keys = ["algorithm.steps=3", "algorithm.batch_size=32"];
    conformance(fl_feddf::register, "feddf", &keys);
}

/// With SGD, since Adam would magnify the rounding of the bias before the norm, whose gradient is 0.
#[test]
fn it_gives_what_pytorch_does_on_rows_with_no_labels() {
    let trial = Trial::new(fl_feddf::register)
        .tiny()
        .with_tiny_server_data();
    let trial = trial.set(&["algorithm.steps=5", "algorithm.batch_size=4"]);
    let run = trial
        .set(&["algorithm.optimizer=sgd", "algorithm.server_lr=0.5"])
        .run();
    run.assert_matches(include_str!("feddf.json"));
}

#[test]
fn it_is_fedavg_under_either_weighting_only_when_the_server_barely_steps() {
    for weighting in ["algorithm.weighting=samples", "algorithm.weighting=uniform"] {
        let keys = [weighting, "data.server=0.2"];
        let fedavg = Trial::new(fl_fedavg::register).set(&keys).run();
        let feddf = Trial::new(fl_feddf::register).set(&keys);
        let distance = |lr| {
            feddf
                .set(&["algorithm.steps=5", lr])
                .run()
                .distance(&fedavg)
        };
        assert!(distance("algorithm.server_lr=1e-12") < 1e-6);
        assert!(distance("algorithm.server_lr=0.01") > 1e-3);
    }
}

#[test]
fn it_is_refused_without_rows_for_the_server() {
    Trial::new(fl_feddf::register).assert_refused("needs rows for its server");
}
