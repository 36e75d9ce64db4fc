//! CPU tensors as slices, and autodiff nodes with a backward pass of our own.

use std::fmt;
use std::ops::Deref;

use burn::backend::Autodiff;
use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::NoCheckpointing;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, NodeGuard, Ops};
use burn::backend::tensor::FloatTensor;
use burn::tensor::Tensor;

use super::Device;
use super::active::{Backend, Storage};

/// The values of a tensor on the CPU, in row-major order; but with four axes, the channel is last.
///
/// That order lives in the tensor's strides, so burn's operations still see `[rows, channels,
/// height, width]`.
pub(crate) struct Array(Storage);

impl Array {
    /// Zeros in this shape, changed by `fill`.
    #[inline(always)]
    pub(crate) fn new<const D: usize>(shape: [usize; D], fill: impl FnOnce(&mut [f32])) -> Self {
        let mut storage = Storage::zeros(&shape);
        fill(storage.fresh_values());
        Self(storage)
    }

    /// The tensor's values, and its node if a gradient is to reach it.
    pub(crate) fn of<const D: usize>(tensor: Tensor<D>) -> (Self, Option<Node>) {
        const ELSEWHERE: &str = "a layer's input is a float tensor of the pass's device";
        if !tensor.is_tracked() {
            let primitive = tensor.without_autodiff().try_into_primitive::<Backend>();
            return (Self(Storage::of(primitive.expect(ELSEWHERE))), None);
        }
        let (primitive, node) = tensor
            .try_into_primitive::<Autodiff<Backend>>()
            .expect(ELSEWHERE)
            .into_parts();
        (Self(Storage::of(primitive)), Some(Node(node)))
    }

    /// The values of a tensor on any device, which this waits for.
    pub(crate) fn download<const D: usize>(tensor: Tensor<D>) -> Self {
        let (tensor, cpu) = (tensor.without_autodiff(), Device::default().burn());
        Self::of(if tensor.device() == cpu {
            tensor
        } else {
            tensor.to_device(&cpu)
        })
        .0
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
        let primitive = self.0.primitive();
        let step = Step(Box::new(move |gradient| backward(gradient, &self)));
        let prepared = step.prepare::<NoCheckpointing>(parents.map(|parent| parent.0));
        Tensor::from_primitive::<Autodiff<Backend>>(prepared.compute_bound().stateless(primitive))
    }
}

impl Deref for Array {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        self.0.values()
    }
}

/// A place in burn's graph.
pub(crate) struct Node(NodeGuard);

/// A leaf that stands in for the weights of fl's own layers, whose gradients bypass burn's graph.
///
/// An operation on it is tracked even if its input is not.
pub(crate) struct Anchor(FloatTensor<Autodiff<Backend>>);

impl Anchor {
    pub(crate) fn new() -> Self {
        let leaf = Array::new([1], |_| {})
            .tensor::<1>()
            .autodiff()
            .require_grad();
        Self(
            leaf.try_into_primitive::<Autodiff<Backend>>()
                .expect("the leaf was made on this backend"),
        )
    }

    pub(crate) fn node(&self) -> Node {
        Node(self.0.node())
    }
}

type Chain<const N: usize> = dyn FnOnce(&Array) -> [Option<Array>; N] + Send;

struct Step<const N: usize>(Box<Chain<N>>);

impl<const N: usize> fmt::Debug for Step<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an operation of fl")
    }
}

impl<const N: usize> Backward<Backend, N> for Step<N> {
    type State = ();

    fn backward(self, ops: Ops<(), N>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let gradient = Array(Storage::of(gradients.consume::<Backend>(&ops.node)));
        for (parent, gradient) in ops.parents.into_iter().zip(self.0(&gradient)) {
            if let (Some(parent), Some(gradient)) = (parent, gradient) {
                gradients.register::<Backend>(parent.id, gradient.0.into_primitive());
            }
        }
    }
}
