//! Tests of fl-core.

#[cfg(fl_libtorch)]
mod kernels;
mod layers;
mod networks;
mod params;
mod pieces;
mod slicing;
mod stacks;
mod state;
mod training;
