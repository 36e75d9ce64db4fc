use burn::tensor::Tensor;

use super::Pass;
use crate::executor::Executor;

/// The largest value of each 2×2 square. An odd last row or column is dropped.
pub fn max_pool(x: Tensor<4>, pass: &mut Pass) -> Tensor<4> {
    pass.account(0, x.shape().num_elements() / 4);
    Executor::of(pass.device()).max_pool(x, pass)
}

/// The mean of each channel: `[rows, channels, height, width]` to `[rows, channels]`.
pub fn global_mean(x: Tensor<4>) -> Tensor<2> {
    let [rows, channels, height, width] = x.dims();
    x.permute([0, 2, 3, 1])
        .reshape([rows, height * width, channels])
        .mean_dim(1)
        .reshape([rows, channels])
}

/// GELU, in its exact form.
pub fn gelu(x: Tensor<2>, pass: &mut Pass) -> Tensor<2> {
    pass.account(0, x.shape().num_elements());
    Executor::of(pass.device()).gelu(x, pass)
}
