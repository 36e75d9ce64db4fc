//! The `template` algorithm: x += η_s Σ pᵢ (yᵢ − x), where client i trains yᵢ from x.

mod client;
mod config;
mod server;

pub use client::TemplateClient;
pub use config::TemplateOptions;
pub use server::TemplateServer;

/// Registers `template`.
pub fn register(registry: &mut fl_core::Registry) {
    registry.algorithms.add::<TemplateOptions>("template");
}
