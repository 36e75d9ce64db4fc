//! Tests of fl-core.

mod kernels;
mod layers;
mod networks;
mod params;
mod slicing;
mod training;
