//! The training stack of fl: parameters, layers, models and local training. Use it through `fl_core`.
//!
//! Each module uses only those before it: `backend`, `params`, `pass`, `executor`, `nn`, `model`,
//! `local`.

// The macros name serde as `::fl_core::serde`, which is where their users have it.
extern crate fl_base as fl_core;

mod backend;
mod executor;
pub mod local;
pub mod model;
pub mod nn;
pub mod params;
mod pass;

pub use backend::Device;
pub use burn;
