//! The claims of `template`.

use fl_testing::{Trial, conformance};

#[test]
fn template_conforms() {
    conformance(fl_template::register, "template", &[]);
}

/// Replace this with what your method should reduce to.
#[test]
fn template_is_fedavg_only_at_a_server_rate_of_1() {
    let fedavg = Trial::new(fl_fedavg::register).run();
    let ours = Trial::new(fl_template::register);
    let distance = |keys| ours.set(keys).run().distance(&fedavg);
    assert!(distance(&["algorithm.server_lr=1"]) < 1e-6);
    assert!(distance(&["algorithm.server_lr=0.5"]) > 1e-4);

    let clipped = |trial: &Trial| {
        let keys = [
            "privacy.name=central",
            "privacy.clip=0.1",
            "privacy.noise_multiplier=0",
        ];
        trial.register(fl_privacy::register).set(&keys).run()
    };
    let ours = clipped(&ours.set(&["algorithm.server_lr=1"]));
    assert!(ours.distance(&clipped(&Trial::new(fl_fedavg::register))) < 1e-6);
    assert!(ours.distance(&fedavg) > 1e-4);
}

#[test]
fn template_runs_under_differential_privacy() {
    let private = Trial::new(fl_template::register)
        .register(fl_privacy::register)
        .set(&["privacy.name=central", "privacy.noise_multiplier=0.1"]);
    assert!(private.run().summary.epsilon > Some(0.0));
}
