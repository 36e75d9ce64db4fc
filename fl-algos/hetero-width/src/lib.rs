//! Clients that each train a narrower slice of one model: HeteroFL (Diao et al., 2021), FedRolex
//! (Alam et al., 2022) and federated dropout (Caldas et al., 2018).

mod client;
mod config;
mod server;

use config::{HeteroWidth, Options, Scheme};

/// Registers `heterofl`, `fedrolex` and `fed-dropout`.
pub fn register(registry: &mut fl_core::Registry) {
    let mut add = |name, scheme, about| {
        let make = move |options: Options| HeteroWidth { scheme, options };
        registry.algorithms.add_with(name, about, make);
    };
    let about = "Narrow clients train each layer's first units (Diao et al., 2021).";
    add("heterofl", Scheme::Leading, about);
    let about =
        "Narrow clients train a window of units that rolls on each round (Alam et al., 2022).";
    add("fedrolex", Scheme::Rolling, about);
    let about = "Narrow clients train units drawn at random (Caldas et al., 2018).";
    add("fed-dropout", Scheme::Random, about);
}
