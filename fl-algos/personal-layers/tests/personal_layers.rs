//! FedPer's and FedBN's claims.

use fl_core::Part;
use fl_testing::{Trial, conformance};

const CONVNET: [&str; 3] = [
    "model.name=convnet",
    "model.channels=[3]",
    "model.norm=batch",
];

fn trial(name: &str) -> Trial {
    let trial = Trial::new(fl_personal_layers::register).register(fl_fedavg::register);
    trial.set(&[&format!("algorithm.name={name}")])
}

#[test]
fn each_conforms() {
    conformance(fl_personal_layers::register, "fedper", &[]);
    conformance(fl_personal_layers::register, "fedbn", &[]);
}

#[test]
fn each_gives_what_pytorch_does() {
    let run = |name| trial(name).tiny().run();
    run("fedper").assert_matches(include_str!("fedper.json"));
    run("fedbn").assert_matches(include_str!("fedbn.json"));
}

#[test]
fn the_layers_that_stay_are_left_out_of_the_bytes() {
    for (name, stays) in [("fedper", Part::Head(0)), ("fedbn", Part::Norm)] {
        let run = trial(name).set(&CONVNET).run();
        let shared = run.model().select(|entry| entry.part() != stays).bytes();
        assert!(shared < run.model().bytes());
        assert!((run.clients.iter()).all(|it| (it.bytes_down, it.bytes_up) == (shared, shared)));
    }
}

#[test]
fn the_global_model_counts_as_untrained_where_some_layer_stays() {
    let is_untrained = |trial: Trial| trial.run().summary.global_untrained.unwrap();
    assert!(is_untrained(trial("fedper")) && is_untrained(trial("fedbn").set(&CONVNET)));
    assert!(!is_untrained(trial("fedbn")));
}

#[test]
fn a_lone_clients_model_is_fedavgs() {
    let alone = |name| {
        trial(name)
            .set(&CONVNET)
            .set(&["partition.clients=1"])
            .run()
    };
    let fedavg = alone("fedavg");
    for name in ["fedper", "fedbn"] {
        assert!(
            (alone(name).personal_model(0) - fedavg.model()).norm() < 1e-4,
            "{name}"
        );
    }
}

#[test]
fn without_norm_layers_fedbn_is_fedavg_under_either_weighting() {
    for weighting in ["algorithm.weighting=samples", "algorithm.weighting=uniform"] {
        let [fedbn, fedavg] = ["fedbn", "fedavg"].map(|name| trial(name).set(&[weighting]).run());
        assert_eq!(fedbn.distance(&fedavg), 0.0);
    }
}
