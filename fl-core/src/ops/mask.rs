use burn::tensor::{DType, Device, Int, Tensor};
use rand::Rng;

use crate::Stream;

/// Multipliers that mix well, and are below 2³¹ so that their products fit an `i64`.
const MIX: [u32; 2] = [0x21f0_aaad, 0x735a_2d97];

/// A dropout mask, as a keyed hash of each value's index.
///
/// Nothing is stored, a GPU needs no upload, and every device gives the same mask.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mask {
    keys: [u32; 2],
    /// Values whose hash is below this are dropped.
    threshold: u32,
    gain: f32,
}

impl Mask {
    pub(crate) fn new(share: f64, stream: &mut Stream) -> Self {
        Self {
            keys: [stream.next_u32(), stream.next_u32()],
            threshold: (share * 2f64.powi(32)) as u32,
            gain: (1.0 / (1.0 - share)) as f32,
        }
    }

    /// What the value at `index` is multiplied by.
    #[inline(always)]
    pub(super) fn factor(&self, index: u32) -> f32 {
        let fold = |x: u32, by: u32| x ^ (x >> by);
        let x = fold(index.wrapping_add(self.keys[0]), 16).wrapping_mul(MIX[0]) ^ self.keys[1];
        let x = fold(fold(x, 15).wrapping_mul(MIX[1]), 15);
        if x >= self.threshold { self.gain } else { 0.0 }
    }

    /// What each of `len` values is multiplied by.
    pub(super) fn factors(&self, len: usize, device: &Device) -> Tensor<1> {
        let low = |x: Tensor<1, Int>| x.bitwise_and_scalar(i64::from(u32::MAX));
        let fold =
            |x: Tensor<1, Int>, by: i64| x.clone().bitwise_xor(x.bitwise_right_shift_scalar(by));
        let index = Tensor::<1, Int>::arange(0..len as i64, (device, DType::I64));
        let x = fold(low(index + i64::from(self.keys[0])), 16);
        let x = low(x * i64::from(MIX[0])).bitwise_xor_scalar(i64::from(self.keys[1]));
        let x = fold(low(fold(x, 15) * i64::from(MIX[1])), 15);
        x.greater_equal_scalar(i64::from(self.threshold)).float() * self.gain
    }
}
