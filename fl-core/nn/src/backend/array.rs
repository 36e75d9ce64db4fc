//! CPU tensors as slices.

use std::ops::Deref;

use burn::tensor::Tensor;
use fl_kernels::crew::{PASS, stretches};

use super::active::{Backend, Storage};
use super::node::{Node, Primitive, split, track};

/// The values of a tensor on the CPU, in row-major order; but with four axes, the channel is last.
///
/// That order lives in the tensor's strides, so burn's operations still see `[rows, channels,
/// height, width]`.
pub(crate) struct Array(Storage);

impl Array {
    /// Zeros in this shape, changed by `fill`.
    #[inline(always)]
    pub(crate) fn new<const D: usize>(shape: [usize; D], fill: impl FnOnce(&mut [f32])) -> Self {
        Self::filled(shape, |values| {
            stretches(values, 16, PASS * values.len(), |_, own| own.fill(0.0));
            fill(values);
        })
    }

    /// The same, where `fill` sets every value and reads none before that.
    #[inline(always)]
    pub(crate) fn filled<const D: usize>(shape: [usize; D], fill: impl FnOnce(&mut [f32])) -> Self {
        let mut storage = Storage::blank(&shape);
        fill(storage.fresh_values());
        Self(storage)
    }

    /// The values to set, while no tensor shares them.
    pub(crate) fn fresh_values(&mut self) -> &mut [f32] {
        self.0.fresh_values()
    }

    /// The tensor's values, and its node if a gradient is to reach it.
    pub(crate) fn of<const D: usize>(tensor: Tensor<D>) -> (Self, Option<Node>) {
        let (primitive, node) = split(tensor);
        (Self(Storage::of(primitive)), node)
    }

    /// Whether `tensor` is these very values in this order, with no gradient.
    pub(crate) fn is(&self, tensor: Tensor<2>) -> bool {
        matches!(Self::of(tensor), (other, None) if std::ptr::eq(&*other, &**self))
    }

    /// A tensor that shares these values, with no gradient.
    pub(crate) fn tensor<const D: usize>(&self) -> Tensor<D> {
        Tensor::from_primitive::<Backend>(self.0.primitive())
    }

    /// As [`Self::tensor`], as the result of an operation on `parents`.
    ///
    /// `backward` maps the result's gradient to those of the parents, and is given the result too.
    pub(crate) fn tracked<const D: usize, const N: usize>(
        self,
        parents: [Node; N],
        backward: impl FnOnce(&Self, &Self) -> [Option<Self>; N] + Send + 'static,
    ) -> Tensor<D> {
        track(self.0.primitive(), parents, move |gradient| {
            let found = backward(&Self(Storage::of(gradient)), &self);
            found.map(|gradient| gradient.map(Self::into_primitive))
        })
    }

    pub(super) fn into_primitive(self) -> Primitive {
        self.0.into_primitive()
    }
}

impl Deref for Array {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        self.0.values()
    }
}
