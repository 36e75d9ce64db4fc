//! The operations under the layers.

mod composed;
mod mask;

pub(crate) use composed::*;
pub(crate) use mask::Mask;

/// Added to a variance before its root is taken, as in PyTorch.
const EPSILON: f32 = 1e-5;

/// How a square kernel moves over an image.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    pub(crate) side: usize,
    pub(crate) stride: usize,
    pub(crate) padding: usize,
}

impl Window {
    pub(crate) fn output_size(&self, input: usize) -> usize {
        let slack = (input + 2 * self.padding).checked_sub(self.side);
        slack.map_or(0, |slack| slack / self.stride + 1)
    }
}

/// What follows a convolution within the same operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum After {
    Nothing,
    Relu,
    ReluPool,
}
