//! Tests of fl-core.

mod networks;
mod params;
mod slicing;
mod training;
