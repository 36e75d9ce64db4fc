//! All that names a backend: libtorch under `--cfg fl_libtorch`, and burn's flex otherwise.
//!
//! This crate's unsafe code is here too: tensors seen as slices, calls into C, and fibers.

#![allow(deprecated, unsafe_code)]

mod array;
mod copies;
mod device;
pub(crate) mod fiber;
#[cfg(not(fl_libtorch))]
mod flex;
#[cfg(fl_libtorch)]
mod libtorch;
mod memory;
#[cfg(fl_libtorch)]
pub(crate) mod native;
mod node;

pub(crate) use array::Array;
pub use copies::Copies;
pub(crate) use copies::{download, upload, upload_integers};
pub use device::{Budget, Device};
#[cfg(not(fl_libtorch))]
use flex as active;
#[cfg(fl_libtorch)]
use libtorch as active;
pub(crate) use node::{Anchor, LeafGradients, Node};
