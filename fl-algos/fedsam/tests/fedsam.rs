//! FedSAM's claims. A known answer without batch norm is among the CLI's tests.

use fl_testing::{Trial, conformance};

#[test]
fn it_conforms() {
    conformance(fl_fedsam::register, "fedsam", &[]);
}

#[test]
fn it_gives_what_pytorch_does_with_statistics_that_move_once_a_step() {
    let trial = Trial::new(fl_fedsam::register).tiny();
    let run = trial.set(&["algorithm.rho=0.2"]).run();
    run.assert_matches(include_str!("fedsam.json"));
}

#[test]
fn it_is_fedavg_only_when_rho_is_zero() {
    let fedavg = Trial::new(fl_fedavg::register).run();
    let distance = |rho| {
        Trial::new(fl_fedsam::register)
            .set(&[rho])
            .run()
            .distance(&fedavg)
    };
    assert!(distance("algorithm.rho=0") < 1e-6);
    assert!(distance("algorithm.rho=0.1") > 1e-3);
}
