//! An algorithm with its types erased, for the engine and its transports. An algorithm's author
//! needs nothing from here but [`Exchanges`].

mod clients;
mod parcel;
mod program;

pub use crate::selection::AnySelector;
pub use clients::{AnyClient, EVALUATE, Exchanges, Scratch, TRAIN, Visit};
pub use parcel::{Parcel, decode, encode};
pub use program::{AnyAlgorithm, AnyServer, Link};
