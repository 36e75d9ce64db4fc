//! SCAFFOLD's claims. Its known answers are among the CLI's tests.

use fl_testing::{Trial, conformance};

fn trial(name: &str) -> Trial {
    let trial = Trial::new(fl_scaffold::register).register(fl_fedavg::register);
    trial.set(&[&format!("algorithm.name={name}")])
}

#[test]
fn it_conforms_with_either_variate() {
    for variate in ["algorithm.variate=difference", "algorithm.variate=gradient"] {
        conformance(fl_scaffold::register, "scaffold", &[variate]);
    }
}

#[test]
fn its_first_round_is_uniform_fedavg_and_its_second_is_not() {
    let distance = |rounds| {
        let fedavg = trial("fedavg").set(&["algorithm.weighting=uniform", rounds]);
        trial("scaffold")
            .set(&[rounds])
            .run()
            .distance(&fedavg.run())
    };
    assert!(distance("rounds=1") < 1e-6);
    assert!(distance("rounds=2") > 1e-3);
}

#[test]
fn each_option_changes_the_result() {
    let plain = trial("scaffold").run();
    for option in ["algorithm.server_lr=0.5", "algorithm.variate=gradient"] {
        assert!(
            trial("scaffold").set(&[option]).run().distance(&plain) > 1e-3,
            "{option}"
        );
    }
}

#[test]
fn its_traffic_is_twice_fedavgs_each_way() {
    let (scaffold, fedavg) = (
        trial("scaffold").run().summary,
        trial("fedavg").run().summary,
    );
    for by_kind in [scaffold.bytes_down_by_kind, scaffold.bytes_up_by_kind] {
        let each = ["control_variate", "model"].map(|kind| (kind.into(), fedavg.bytes_up));
        assert_eq!(by_kind, each.into());
    }
}

#[test]
fn adam_and_groups_are_refused() {
    trial("scaffold")
        .set(&["local.optimizer=adam"])
        .assert_refused("needs local.optimizer");
    trial("scaffold")
        .set(&["groups.count=2"])
        .assert_refused("the server's only state");
}
