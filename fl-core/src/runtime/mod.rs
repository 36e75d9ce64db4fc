//! An algorithm with its types erased, for the engine and its transports. Like all that is hidden
//! from the docs, it is for fl's own crates, and may change in any release.

mod clients;
mod parcel;
mod program;
mod selector;

pub use clients::{AnyClient, EVALUATE, Scratch, TRAIN, Visit};
pub use parcel::{Parcel, decode, encode};
pub use program::{AnyAlgorithm, AnyServer, Link};
pub use selector::AnySelector;
