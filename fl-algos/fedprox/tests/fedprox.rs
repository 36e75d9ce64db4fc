//! FedProx's claims. Its known answer is among the CLI's tests.

use fl_testing::{Trial, conformance};

#[test]
fn it_conforms() {
    conformance(fl_fedprox::register, "fedprox", &[]);
}

#[test]
fn it_is_fedavg_under_either_weighting_only_when_mu_is_zero() {
    for weighting in ["algorithm.weighting=samples", "algorithm.weighting=uniform"] {
        let fedavg = Trial::new(fl_fedavg::register).set(&[weighting]).run();
        let fedprox = |mu| Trial::new(fl_fedprox::register).set(&[weighting, mu]).run();
        assert_eq!(fedprox("algorithm.mu=0").distance(&fedavg), 0.0);
        assert!(fedprox("algorithm.mu=0.5").distance(&fedavg) > 1e-3);
    }
}
