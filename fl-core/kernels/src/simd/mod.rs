//! The matrix kernels under the CPU's operations, on plain slices.
//!
//! Each checks its bounds once and then runs unchecked.

mod combine;
mod dots;
mod product;
mod transpose;
mod winograd_transform;

pub use combine::{Lists, Sums, Upcoming, combine};
pub use dots::dots;
pub use product::{Left, Offsets, Right, product};
pub use transpose::transpose;
pub use winograd_transform::{Constant, Square, winograd_transform};

/// The values in a vector.
pub const LANES: usize = 8;

/// Runs `work` compiled for the widest vectors that this CPU has.
///
/// Mark the closure `#[inline(always)]`, and `move` its scalars into it: a loop that reads one through
/// a reference is often left unvectorised.
#[inline(always)]
pub fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(work)
}

/// Arithmetic on [`LANES`] values at once.
trait Lanes: Copy {
    type Vector: bytemuck::Pod;

    fn splat(self, value: f32) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a * b + c`.
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    /// The sum of the lanes of each.
    fn sums(self, vectors: [Self::Vector; 4]) -> [f32; 4];

    /// # Safety
    ///
    /// [`LANES`] values must be readable at `from`.
    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> Self::Vector {
        unsafe { from.cast::<Self::Vector>().read_unaligned() }
    }

    /// # Safety
    ///
    /// [`LANES`] values must be writable at `to`.
    #[inline(always)]
    unsafe fn store(self, to: *mut f32, vector: Self::Vector) {
        unsafe { to.cast::<Self::Vector>().write_unaligned(vector) }
    }
}

/// The values in a cache line.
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
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch changes nothing.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(
                line.as_ptr().cast(),
            );
        }
        let _ = line;
    }
}

trait Kernel {
    fn run(self, lanes: impl Lanes);
}

#[inline(always)]
fn dispatch(kernel: impl Kernel) {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = pulp::x86::V3::try_new() {
        return avx2.vectorize(
            #[inline(always)]
            || kernel.run(avx2),
        );
    }
    kernel.run(Portable);
}

#[cfg(target_arch = "x86_64")]
impl Lanes for pulp::x86::V3 {
    type Vector = pulp::f32x8;

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Vector {
        self.splat_f32x8(value)
    }

    #[inline(always)]
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        self.add_f32x8(a, b)
    }

    #[inline(always)]
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        self.mul_f32x8(a, b)
    }

    #[inline(always)]
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector {
        self.mul_add_f32x8(a, b, c)
    }

    #[inline(always)]
    fn sums(self, vectors: [Self::Vector; 4]) -> [f32; 4] {
        let ([a, b, c, d], avx) = (bytemuck::cast(vectors), self.avx);
        let halves = avx._mm256_hadd_ps(avx._mm256_hadd_ps(a, b), avx._mm256_hadd_ps(c, d));
        let [low, high] = bytemuck::cast(halves);
        bytemuck::cast(self.sse._mm_add_ps(low, high))
    }
}

/// Arrays, which the compiler maps to whatever vectors the target always has.
#[derive(Clone, Copy)]
struct Portable;

impl Lanes for Portable {
    type Vector = [f32; LANES];

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Vector {
        [value; LANES]
    }

    #[inline(always)]
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        std::array::from_fn(|lane| a[lane] + b[lane])
    }

    #[inline(always)]
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        std::array::from_fn(|lane| a[lane] * b[lane])
    }

    #[inline(always)]
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector {
        // Without the instruction, `f32::mul_add` is a slow call.
        if cfg!(target_arch = "aarch64") {
            std::array::from_fn(|lane| a[lane].mul_add(b[lane], c[lane]))
        } else {
            self.add(self.mul(a, b), c)
        }
    }

    #[inline(always)]
    fn sums(self, vectors: [Self::Vector; 4]) -> [f32; 4] {
        vectors.map(|[a, b, c, d, e, f, g, h]| ((a + b) + (c + d)) + ((e + f) + (g + h)))
    }
}
