//! FedNova's claims. Its known answer is among the CLI's tests.

use fl_testing::{Trial, conformance};

#[test]
fn it_conforms() {
    conformance(fl_fednova::register, "fednova", &[]);
}

#[test]
fn it_is_fedavg_only_when_all_clients_take_as_many_steps() {
    let distance = |keys: &[&str]| {
        let fedavg = Trial::new(fl_fedavg::register).set(keys).run();
        let fednova = Trial::new(fl_fednova::register).set(keys).run();
        fednova.distance(&fedavg)
    };
    assert!(distance(&["local.steps=4", "local.momentum=0.5"]) < 1e-6);
    assert!(distance(&["local.steps=2", "model.name=convnet", "model.channels=[4]"]) < 1e-6);
    assert!(distance(&[]) > 1e-3);
}

#[test]
fn adam_is_refused() {
    let trial = Trial::new(fl_fednova::register).set(&["local.optimizer=adam"]);
    trial.assert_refused("needs local.optimizer");
}
