//! The errors, random streams, config and data vocabulary of fl. Use them through `fl_core`.

// The macros name serde as `::fl_core::serde`, which is where their users have it.
extern crate self as fl_core;

pub mod config;
pub mod data;
mod error;
mod ids;
mod random;

pub use error::{Error, ErrorKind, Result};
pub use ids::{ClientId, Round};
pub use random::Stream;
pub use serde;
