//! The training stack of fl: parameters, layers, models and local training. Use it through `fl_core`.
//!
//! Each module uses only those before it: `backend`, `lockstep`, `params`, `pass`, `executor`,
//! `nn`, `model`, `local`.

// No device of a build on flex has libtorch's executor.
#![cfg_attr(not(fl_libtorch), allow(dead_code))]

// The macros name serde as `::fl_core::serde`, which is where their users have it.
extern crate fl_base as fl_core;

mod backend;
mod executor;
pub mod local;
#[doc(hidden)]
pub mod lockstep;
pub mod model;
pub mod nn;
pub mod params;
mod pass;

pub use backend::{Budget, Copies, Device};
pub use burn;
#[doc(hidden)]
pub use fl_kernels::{crew, math::quotients, simd::prefetch_now};
