//! Nodes of burn's autodiff graph with a backward pass of our own.

use std::fmt;

use burn::backend::Autodiff;
use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::NoCheckpointing;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, NodeGuard, Ops};
use burn::backend::tensor::FloatTensor;
use burn::tensor::Tensor;

use super::Array;
use super::active::{Backend, Storage};

pub(super) type Primitive = FloatTensor<Backend>;

/// A place in burn's graph.
pub(crate) struct Node(NodeGuard);

/// The backend's own tensor, and its node if a gradient is to reach it.
pub(super) fn split<const D: usize>(tensor: Tensor<D>) -> (Primitive, Option<Node>) {
    const ELSEWHERE: &str = "a layer's input is a float tensor of the pass's device";
    if !tensor.is_tracked() {
        let primitive = tensor.without_autodiff().try_into_primitive::<Backend>();
        return (primitive.expect(ELSEWHERE), None);
    }
    let (primitive, node) = tensor
        .try_into_primitive::<Autodiff<Backend>>()
        .expect(ELSEWHERE)
        .into_parts();
    (primitive, Some(Node(node)))
}

/// `result`, as that of an operation on `parents`. `backward` maps its gradient to theirs.
pub(super) fn track<const D: usize, const N: usize>(
    result: Primitive,
    parents: [Node; N],
    backward: impl FnOnce(Primitive) -> [Option<Primitive>; N] + Send + 'static,
) -> Tensor<D> {
    Tensor::from_primitive::<Autodiff<Backend>>(tracked(result, parents, backward))
}

fn tracked<const N: usize>(
    result: Primitive,
    parents: [Node; N],
    backward: impl FnOnce(Primitive) -> [Option<Primitive>; N] + Send + 'static,
) -> FloatTensor<Autodiff<Backend>> {
    let step = Step(Box::new(backward));
    let prepared = step.prepare::<NoCheckpointing>(parents.map(|parent| parent.0));
    prepared.compute_bound().stateless(result)
}

/// What a backward pass gave the leaves of its graph.
pub(crate) struct LeafGradients(Gradients);

impl LeafGradients {
    /// Runs the backward pass from `node`, which has this `gradient`.
    ///
    /// It is compiled here, and so optimised. `Tensor::backward` is compiled in burn-dispatch, which is not.
    pub(crate) fn of(node: Node, gradient: Option<Array>) -> Self {
        let root = Storage::blank(&[1]).into_primitive();
        let gradient = gradient.map(Array::into_primitive);
        Self(tracked(root, [node], |_| [gradient]).backward())
    }

    pub(crate) fn take(&mut self, leaf: Tensor<1>) -> Option<Tensor<1>> {
        let leaf = leaf.try_into_primitive::<Autodiff<Backend>>().ok()?;
        leaf.grad_remove(&mut self.0)
            .map(Tensor::from_primitive::<Backend>)
    }
}

/// A leaf that stands in for the weights of fl's own layers, whose gradients bypass burn's graph.
///
/// An operation on it is tracked even if its input is not.
pub(crate) struct Anchor(FloatTensor<Autodiff<Backend>>);

impl Anchor {
    pub(crate) fn new() -> Self {
        let leaf = Tensor::<1>::from_primitive::<Backend>(Storage::blank(&[1]).into_primitive());
        Self(
            (leaf.autodiff().require_grad())
                .try_into_primitive::<Autodiff<Backend>>()
                .expect("the leaf was made on this backend"),
        )
    }

    pub(crate) fn node(&self) -> Node {
        Node(self.0.node())
    }
}

type Chain<const N: usize> = dyn FnOnce(Primitive) -> [Option<Primitive>; N] + Send;

struct Step<const N: usize>(Box<Chain<N>>);

impl<const N: usize> fmt::Debug for Step<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an operation of fl")
    }
}

impl<const N: usize> Backward<Backend, N> for Step<N> {
    type State = ();

    fn backward(self, ops: Ops<(), N>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let gradient = gradients.consume::<Backend>(&ops.node);
        for (parent, gradient) in ops.parents.into_iter().zip(self.0(gradient)) {
            if let (Some(parent), Some(gradient)) = (parent, gradient) {
                gradients.register::<Backend>(parent.id, gradient);
            }
        }
    }
}
