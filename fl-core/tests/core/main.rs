//! Tests of fl-core.

mod kernels;
mod networks;
mod params;
mod slicing;
mod training;
