use burn::tensor::Tensor;

use super::Pass;
use crate::executor::Executor;

/// Attention in which each position sees itself and those before it.
///
/// The query, key, value and result are `[rows × length, heads × width]`. Scores are divided by the
/// root of the heads' width in this pass.
pub fn causal_attention(
    [query, key, value]: [Tensor<2>; 3],
    heads: usize,
    length: usize,
    pass: &mut Pass,
) -> Tensor<2> {
    let [positions, width] = query.dims();
    assert!(
        key.dims() == [positions, width]
            && value.dims() == [positions, width]
            && positions.is_multiple_of(length)
            && width.is_multiple_of(heads),
        "attention needs a query, key and value of one shape, [rows × {length}, {heads} × width]"
    );
    pass.account(
        2 * positions * length * width,
        positions * (width + heads * length),
    );
    Executor::of(pass.device()).attention([query, key, value], heads, length, pass)
}
