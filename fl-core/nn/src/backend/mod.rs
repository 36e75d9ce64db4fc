//! All that names a backend: libtorch under `--cfg fl_libtorch`, and burn's flex otherwise.
//!
//! This crate's unsafe code is here too: tensors seen as slices.

#![allow(deprecated, unsafe_code)]

mod array;
mod device;
#[cfg(not(fl_libtorch))]
mod flex;
#[cfg(fl_libtorch)]
mod libtorch;
mod memory;

pub(crate) use array::{Anchor, Array, Node};
pub use device::Device;
#[cfg(not(fl_libtorch))]
use flex as active;
#[cfg(fl_libtorch)]
use libtorch as active;
