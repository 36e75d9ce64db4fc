//! The `template` algorithm: x += η_s Σ pᵢ (yᵢ − x), where client i trains yᵢ from x.

mod client;
mod config;
mod server;

/// Registers `template`.
pub fn register(registry: &mut fl_core::Registry) {
    registry
        .algorithms
        .add::<config::TemplateOptions>("template");
}
