//! The CPU kernels of fl, on plain slices. They are for fl's own crates, and may change in any
//! release.
//!
//! Images have the channel last. The order of every sum follows from the shapes alone, so neither
//! threads, addresses nor the width of the CPU's vectors change a finite result.

#![doc(hidden)]
#![allow(clippy::exhaustive_enums, clippy::exhaustive_structs)]

pub mod attention;
pub mod conv;
pub mod conv_backward;
#[allow(unsafe_code)]
pub mod crew;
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
mod winograd;

pub use floats::Floats;
use floats::Scratch;
