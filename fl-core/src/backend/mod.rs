//! All that names a backend: libtorch under `--cfg fl_libtorch`, and burn's flex otherwise.

#![allow(deprecated, unsafe_code)]

mod device;
#[cfg(not(fl_libtorch))]
mod flex;
#[cfg(fl_libtorch)]
mod libtorch;

pub use device::Device;
#[cfg(not(fl_libtorch))]
use flex as active;
#[cfg(fl_libtorch)]
use libtorch as active;
