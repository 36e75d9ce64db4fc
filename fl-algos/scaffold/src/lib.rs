//! SCAFFOLD (Karimireddy et al., 2020): control variates that cancel the clients' drift.

mod client;
mod config;
mod server;

/// Registers `scaffold`.
pub fn register(registry: &mut fl_core::Registry) {
    registry.algorithms.add::<config::Scaffold>("scaffold");
}
