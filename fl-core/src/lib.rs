//! The traits and vocabulary of fl: servers, clients, models, data and local training.

// The macros name this crate by its path, here as elsewhere.
extern crate self as fl_core;

mod backend;
pub mod config;
pub mod data;
mod error;
pub mod local;
pub mod model;
pub mod nn;
mod ops;
pub mod params;
mod random;
mod registry;

pub use backend::Device;
pub use burn;
pub use error::{Error, ErrorKind, Result};
pub use local::{Batch, Forward, Local, LocalConfig, Meter, NormStatistics, Optimizer, Trained};
pub use model::{Architecture, Model, Network, Score, Spec};
pub use params::{Axis, Entry, Layout, Params, Part, Slice, WeightedMean};
pub use random::Stream;
pub use registry::{Catalog, Listing, Registry};
pub use serde;
