//! The matrix kernels under the CPU's operations, on plain slices.
//!
//! Each is written once, over `Lanes`, and compiled for every [`Variant`]. It checks its
//! bounds once and then runs unchecked.

/// Runs `$body` for each `$index` below `$count`, at most 8, as straight-line code. An array that
/// is indexed so stays in registers.
macro_rules! unrolled {
    ($index:ident in $count:expr, $body:block) => {
        unrolled!($index, $count, $body, 0 1 2 3 4 5 6 7)
    };
    ($index:ident, $count:expr, $body:block, $($value:literal)*) => {
        $(if const { $value < $count } {
            let $index: usize = std::convert::identity($value);
            $body
        })*
    };
}

mod combine;
mod dots;
mod lanes;
mod lists;
#[cfg(target_arch = "aarch64")]
mod neon;
mod product;
mod transpose;
mod variant;
mod winograd_transform;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use combine::{Sums, Upcoming, combine};
pub use dots::dots;
pub use lists::Lists;
pub use product::{Left, Offsets, Right, product, set_product};
pub use transpose::transpose;
pub use variant::{Variant, is_fused, is_wide, vectorized};
pub use winograd_transform::{ConstMatrix, Square, winograd_transform};

use lanes::{Lanes, Narrow};
use variant::{Kernel, dispatch};

/// The values in a narrow vector. A wide one has twice as many, which is a cache line.
pub const LANES: usize = 8;
const LINE: usize = 16;

/// Asks for `len` values from `start` on ahead of their use, if they are all there: an address that
/// is not mapped costs a walk of the page tables every time.
#[inline(always)]
fn prefetch(values: &[f32], start: usize, len: usize) {
    for line in values
        .get(start..start.wrapping_add(len))
        .unwrap_or_default()
        .chunks(LINE)
    {
        prefetch_line(line.as_ptr());
    }
}

/// Asks for `values` in the first cache, since they are about to be read.
#[inline(always)]
pub fn prefetch_now<T>(values: &[T]) {
    // The end may lie in one more cache line.
    let step = (size_of::<[f32; LINE]>() / size_of::<T>()).max(1);
    for value in values.iter().step_by(step).chain(values.last()) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch changes nothing.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(value).cast());
        }
        let _ = value;
    }
}

#[inline(always)]
fn prefetch_line(at: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes nothing, at any address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(at.cast());
    }
    let _ = at;
}

/// A matrix of which several threads each write their own part.
#[derive(Clone, Copy)]
struct Target {
    start: *mut f32,
    stride: usize,
}

// SAFETY: it is only an address. Whoever writes there answers for doing so alone.
unsafe impl Send for Target {}
unsafe impl Sync for Target {}

impl Target {
    fn new(values: &mut [f32], [rows, columns]: [usize; 2], stride: usize) -> Self {
        assert!(columns <= stride && (rows - 1) * stride + columns <= values.len());
        Self {
            start: values.as_mut_ptr(),
            stride,
        }
    }

    #[inline(always)]
    fn at(self, row: usize, column: usize) -> *mut f32 {
        self.start.wrapping_add(row * self.stride + column)
    }
}
