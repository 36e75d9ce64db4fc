//! FedAvg (McMahan et al., 2017): x += Σ pᵢ (yᵢ − x).
//!
//! Its relatives reuse its parts. One that changes only local training gives [`FedAvgServer`] a
//! client of its own; one that changes only the server's step calls [`mean_update`].

mod client;
mod config;
mod server;
mod weighting;

pub use client::FedAvgClient;
pub use config::FedAvg;
pub use server::{FedAvgServer, mean_update};
pub use weighting::{Weighting, Weights};

/// Registers `fedavg`.
pub fn register(registry: &mut fl_core::Registry) {
    registry.algorithms.add::<FedAvg>("fedavg");
}
