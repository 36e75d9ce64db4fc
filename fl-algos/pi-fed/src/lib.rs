//! PI-Fed (IEEE Internet of Things Journal, 2024): continual learning with no replay. Each shared
//! parameter moves the less, the more it mattered to an earlier task.

mod client;
mod config;
mod importance;
mod server;

pub use importance::importance;

/// Registers `pi-fed`.
pub fn register(registry: &mut fl_core::Registry) {
    registry.algorithms.add::<config::PiFed>("pi-fed");
}
