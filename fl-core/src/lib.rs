//! The traits and vocabulary of fl: servers, clients, models, data and local training.

// The macros name this crate by its path, here as elsewhere.
extern crate self as fl_core;

pub mod config;
pub mod data;
mod error;
mod random;
mod registry;

pub use error::{Error, ErrorKind, Result};
pub use random::Stream;
pub use registry::{Catalog, Listing, Registry};
pub use serde;
