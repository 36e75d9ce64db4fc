//! Tests of fl-core.

mod kernels;
mod layers;
mod networks;
mod params;
mod pieces;
mod slicing;
mod state;
mod training;
