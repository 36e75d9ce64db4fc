//! The traits and vocabulary of fl: servers, clients, models, data and local training.

// The macros name this crate by its path, here as elsewhere.
extern crate self as fl_core;

mod algorithm;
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
#[doc(hidden)]
pub mod runtime;
mod selection;

pub use algorithm::{
    Algorithm, Answer, Capabilities, Client, ClientId, Cohort, Compressor, Context, Evaluation,
    Exchanges, Member, Message, Payload, Round, Server, Setup, Trains, Update, Visitor,
};
pub use backend::Device;
pub use burn;
pub use error::{Error, ErrorKind, Result};
pub use local::{Batch, Forward, Local, LocalConfig, Meter, NormStatistics, Optimizer, Trained};
pub use model::{Architecture, Model, Network, Score, Spec};
pub use params::{Axis, Entry, Layout, Params, Part, Slice, WeightedMean};
pub use random::Stream;
pub use registry::{Catalog, Listing, Registry};
pub use selection::{Draw, Selector};
pub use serde;

/// What an algorithm's crate needs.
pub mod prelude {
    pub use crate::{
        Algorithm, Answer, Capabilities, Client, ClientId, Cohort, Context, Error, Evaluation,
        Exchanges, Member, Params, Part, Registry, Result, Server, Setup, Update, WeightedMean,
        choice, message, settings,
    };
}
