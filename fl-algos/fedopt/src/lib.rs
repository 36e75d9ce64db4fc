//! Server optimisers, which take FedAvg's Δ as a direction of descent: FedAvgM (Hsu et al., 2019),
//! and FedAdam, FedYogi and FedAdagrad (Reddi et al., 2021).

mod config;
mod server;

use config::{Adaptive, Decaying, FedOpt, Momentum};
use server::SecondMoment::{Adagrad, Adam, Yogi};

/// Registers `fedavgm`, `fedadam`, `fedyogi` and `fedadagrad`.
pub fn register(registry: &mut fl_core::Registry) {
    let algorithms = &mut registry.algorithms;
    let about = "FedAvg with momentum at the server (Hsu et al., 2019).";
    algorithms.add_with("fedavgm", about, |keys: Momentum| FedOpt::Momentum(keys));
    let about = "FedAvg with Adam at the server (Reddi et al., 2021).";
    algorithms.add_with("fedadam", about, |keys: Decaying| {
        FedOpt::Adaptive(keys.adaptive, Adam(keys.beta2))
    });
    let about = "FedAvg with Yogi at the server (Reddi et al., 2021).";
    algorithms.add_with("fedyogi", about, |keys: Decaying| {
        FedOpt::Adaptive(keys.adaptive, Yogi(keys.beta2))
    });
    let about = "FedAvg with Adagrad at the server (Reddi et al., 2021).";
    algorithms.add_with("fedadagrad", about, |keys: Adaptive| {
        FedOpt::Adaptive(keys, Adagrad)
    });
}
