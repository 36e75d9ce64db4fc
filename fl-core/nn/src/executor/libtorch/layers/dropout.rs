use burn::tensor::Tensor;
use fl_kernels::pointwise::MIX;

use super::{Kind, Native, Torch};
use crate::executor::Mask;
use crate::pass::{Pass, Unstackable};

/// The CPU hashes this many values at a time, which then stay in its cache.
const CPU_PIECE: i64 = 1 << 15;

/// The same masks as fl's kernels give, so no draw depends on the device or on a stack.
pub(crate) fn dropout<const D: usize>(x: Tensor<D>, mask: Mask, pass: &mut Pass) -> Tensor<D> {
    let (dims, (x, node)) = (x.dims().map(|it| it as i64), Native::of(x));
    let clients = pass.clients(dims[0] as usize) as i64;
    let keys = match &pass.stack {
        None => mask
            .keys
            .map(|key| Torch::from(key.cast_signed()).reshape([0_i64; 0])),
        Some(stack) => {
            let keys = stack
                .keys
                .clone()
                .filter(|it| it.dims()[1] >= pass.keys_drawn);
            let keys = Native::of_integers(keys.unwrap_or_else(|| Unstackable::raise()))
                .to_kind(Kind::Int);
            [2, 1].map(|back| keys.narrow(1, pass.keys_drawn as i64 - back, 1))
        }
    };
    let each = dims.iter().product::<i64>() / clients;
    let piece = if pass.device().is_gpu() {
        each
    } else {
        (CPU_PIECE / clients).clamp(1, each)
    };
    let (factors, indices) = (
        Torch::empty([clients, each], (Kind::Float, x.device())),
        Torch::arange(piece, (Kind::Int, x.device())),
    );
    for start in (0..each).step_by(piece as usize) {
        let len = piece.min(each - start);
        let kept = is_kept(
            indices.narrow(0, 0, len) + (&keys[0] + start),
            &keys[1],
            mask.threshold,
        );
        let mut own = factors.narrow(1, start, len);
        own.copy_(&kept);
        own *= f64::from(mask.gain);
    }
    let factors = match dims[..] {
        // An image's values are numbered with the channel last, as the CPU's kernels store them.
        [rows, channels, height, width] => factors
            .view([rows, height, width, channels])
            .permute([0, 3, 1, 2]),
        _ => factors.view(&dims[..]),
    };
    let y = Native::new(&*x * &factors);
    match node {
        Some(node) => y.tracked([node], move |dy, _| [Some(dy * factors)]),
        None => y.tensor(),
    }
}

/// [`Mask::factor`]'s hash. libtorch's integers of 32 bits are signed, and wrap.
fn is_kept(mut x: Torch, key: &Torch, threshold: u32) -> Torch {
    let signed = |it: u32| i64::from(it.cast_signed());
    let fold = |x: &mut Torch, by: u32| {
        let high = (x.bitwise_right_shift_tensor_scalar(i64::from(by)))
            .bitwise_and_(signed(u32::MAX >> by));
        x.bitwise_xor_tensor_(&high)
    };
    let mut x = fold(&mut x, 16)
        .g_mul_scalar_(signed(MIX[0]))
        .bitwise_xor_tensor_(key);
    let mut x = fold(&mut x, 15).g_mul_scalar_(signed(MIX[1]));
    // With their top bits flipped, signed numbers compare as unsigned ones do.
    fold(&mut x, 15)
        .bitwise_xor_(signed(1 << 31))
        .ge_(signed(threshold ^ (1 << 31)))
}
