//! AVX2 and AVX-512.
//!
//! Their instructions are safe to call here, since only `with_avx2` and `with_avx512` make the two types.

use std::arch::x86_64::*;

use super::lanes::already_narrow;
use super::{Kernel, LANES, Lanes, Narrow};

#[inline(never)]
#[target_feature(enable = "avx2,fma")]
pub(super) fn with_avx2<K: Kernel>(kernel: K) -> K::Output {
    kernel.run(Avx2)
}

#[inline(never)]
#[target_feature(enable = "avx2,fma,avx512f,avx512vl,avx512dq,avx512bw")]
pub(super) fn with_avx512<K: Kernel>(kernel: K) -> K::Output {
    kernel.run(Avx512)
}

#[derive(Clone, Copy)]
struct Avx2;

#[derive(Clone, Copy)]
struct Avx512;

/// The methods of [`Lanes`] that differ between the two widths only in the function that they call.
macro_rules! arithmetic {
    ($with:ident, $splat:ident, $add:ident, $mul:ident, $mul_add:ident) => {
        #[inline(always)]
        fn apart<K: Kernel>(self, kernel: K) -> K::Output {
            unsafe { $with(kernel) }
        }

        #[inline(always)]
        fn splat(self, value: f32) -> Self::Vector {
            unsafe { $splat(value) }
        }

        #[inline(always)]
        fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
            unsafe { $add(a, b) }
        }

        #[inline(always)]
        fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
            unsafe { $mul(a, b) }
        }

        #[inline(always)]
        fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector {
            unsafe { $mul_add(a, b, c) }
        }
    };
}

impl Avx2 {
    #[inline(always)]
    fn mask(self, len: usize) -> __m256i {
        unsafe {
            _mm256_cmpgt_epi32(
                _mm256_set1_epi32(len as i32),
                _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7),
            )
        }
    }

    /// Transposes the two squares of 4×4 that lie side by side in four vectors.
    #[inline(always)]
    fn squares(self, [a, b, c, d]: [__m256; 4]) -> [__m256; 4] {
        unsafe {
            let (ab, cd) = (_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d));
            let (ba, dc) = (_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d));
            [
                _mm256_shuffle_ps::<0x44>(ab, cd),
                _mm256_shuffle_ps::<0xee>(ab, cd),
                _mm256_shuffle_ps::<0x44>(ba, dc),
                _mm256_shuffle_ps::<0xee>(ba, dc),
            ]
        }
    }
}

impl Lanes for Avx2 {
    type Vector = __m256;

    already_narrow!();
    arithmetic!(
        with_avx2,
        _mm256_set1_ps,
        _mm256_add_ps,
        _mm256_mul_ps,
        _mm256_fmadd_ps
    );

    #[inline(always)]
    unsafe fn load_part(self, from: *const f32, len: usize) -> Self::Vector {
        unsafe { _mm256_maskload_ps(from, self.mask(len)) }
    }

    /// In halves, since a masked store takes a dozen cycles on AMD's CPUs.
    #[inline(always)]
    unsafe fn store_part(self, mut to: *mut f32, len: usize, vector: Self::Vector) {
        unsafe {
            if len == LANES {
                return self.store(to, vector);
            }
            let mut rest = _mm256_castps256_ps128(vector);
            if len & 4 != 0 {
                _mm_storeu_ps(to, rest);
                (to, rest) = (to.add(4), _mm256_extractf128_ps::<1>(vector));
            }
            if len & 2 != 0 {
                _mm_storeu_si64(to.cast(), _mm_castps_si128(rest));
                (to, rest) = (to.add(2), _mm_movehl_ps(rest, rest));
            }
            if len & 1 != 0 {
                _mm_store_ss(to, rest);
            }
        }
    }
}

impl Narrow for Avx2 {
    #[inline(always)]
    fn sums(self, [a, b, c, d]: [__m256; 4]) -> [f32; 4] {
        unsafe {
            let halves = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
            let sums = _mm_add_ps(
                _mm256_castps256_ps128(halves),
                _mm256_extractf128_ps::<1>(halves),
            );
            std::mem::transmute::<__m128, [f32; 4]>(sums)
        }
    }

    #[inline(always)]
    fn transposed(self, [a, b, c, d, e, f, g, h]: [__m256; LANES]) -> [__m256; LANES] {
        let (upper, lower, mut columns) = (
            self.squares([a, b, c, d]),
            self.squares([e, f, g, h]),
            [a; LANES],
        );
        for index in 0..4 {
            unsafe {
                columns[index] = _mm256_permute2f128_ps::<0x20>(upper[index], lower[index]);
                columns[index + 4] = _mm256_permute2f128_ps::<0x31>(upper[index], lower[index]);
            }
        }
        columns
    }
}

impl Lanes for Avx512 {
    type Vector = __m512;
    type Narrow = Avx2;

    arithmetic!(
        with_avx512,
        _mm512_set1_ps,
        _mm512_add_ps,
        _mm512_mul_ps,
        _mm512_fmadd_ps
    );

    #[inline(always)]
    fn narrow(self) -> Avx2 {
        Avx2
    }

    #[inline(always)]
    fn fold(self, vector: __m512) -> __m256 {
        unsafe {
            _mm256_add_ps(
                _mm512_castps512_ps256(vector),
                _mm512_extractf32x8_ps::<1>(vector),
            )
        }
    }

    #[inline(always)]
    unsafe fn load_part(self, from: *const f32, len: usize) -> Self::Vector {
        unsafe { _mm512_maskz_loadu_ps(((1_u32 << len) - 1) as u16, from) }
    }

    #[inline(always)]
    unsafe fn store_part(self, to: *mut f32, len: usize, vector: Self::Vector) {
        unsafe { _mm512_mask_storeu_ps(to, ((1_u32 << len) - 1) as u16, vector) }
    }
}
