//! The CPU kernels of fl, on plain slices. They are for fl's own crates, and may change in any
//! release.
//!
//! Images have the channel last. The order of every sum follows from the shapes alone, so neither
//! threads nor addresses change a result.

#![doc(hidden)]
#![allow(clippy::exhaustive_enums, clippy::exhaustive_structs)]

pub mod attention;
pub mod conv;
pub mod conv_backward;
pub mod dense;
mod floats;
pub mod layer_norm;
pub mod lstm;
pub mod math;
pub mod norm;
pub mod optimizer;
pub mod pointwise;
pub mod pool;
#[allow(unsafe_code)]
pub mod simd;
pub mod softmax;
pub mod winograd;

pub use floats::Floats;
