//! Node classification on one graph whose nodes are divided among clients.
//!
//! Each round, every client takes one full-batch gradient over its own training nodes. The server
//! averages them by training nodes and takes an Adam step. `exchange` says what crosses a cut edge.

mod adam;
mod client;
mod config;
mod matrix;
mod messages;
mod nodes;
mod plan;
mod routes;
mod server;
mod subgraph;
mod tape;

/// Registers `fed-gnn`.
pub fn register(registry: &mut fl_core::Registry) {
    registry.algorithms.add::<config::FedGnn>("fed-gnn");
}
