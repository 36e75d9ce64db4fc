//! burn's tensors as libtorch's, for libtorch's own operations and their gradients.

use std::ffi::{CStr, c_char};
use std::ops::Deref;

use burn::backend::libtorch::TchTensor;
use burn::tensor::{Int, Tensor};
pub(crate) use tch::{Kind, Reduction, Tensor as Torch};
use torch_sys::C_tensor;

use super::active::Backend;
use super::node::{Node, split, track};

/// A tensor of libtorch. burn writes in place only to a tensor with one owner, so while this lives
/// it does not change these values.
#[derive(Clone)]
pub(crate) struct Native(TchTensor);

impl Native {
    /// Takes a tensor whose values no other tensor of burn shares.
    pub(crate) fn new(tensor: Torch) -> Self {
        Self(TchTensor::new(tensor))
    }

    /// The tensor, and its node if a gradient is to reach it.
    pub(crate) fn of<const D: usize>(tensor: Tensor<D>) -> (Self, Option<Node>) {
        let (primitive, node) = split(tensor);
        (Self(primitive), node)
    }

    pub(crate) fn of_integers<const D: usize>(tensor: Tensor<D, Int>) -> Self {
        let primitive = tensor.try_into_primitive::<Backend>();
        Self(primitive.expect("the tensor is libtorch's"))
    }

    /// A tensor of burn with no gradient.
    pub(crate) fn tensor<const D: usize>(self) -> Tensor<D> {
        Tensor::from_primitive::<Backend>(self.0)
    }

    /// As [`Self::tensor`], as the result of an operation on `parents`.
    ///
    /// `backward` maps the result's gradient to those of the parents, and is given the result too.
    pub(crate) fn tracked<const D: usize, const N: usize>(
        self,
        parents: [Node; N],
        backward: impl FnOnce(&Torch, &Torch) -> [Option<Torch>; N] + Send + 'static,
    ) -> Tensor<D> {
        track(self.0.clone(), parents, move |gradient| {
            let found = backward(&gradient.tensor, &self);
            // One of them may be a view of the gradient that was given.
            let own = |it| TchTensor::from_existing(it, gradient.storage.clone());
            found.map(|it| it.map(own))
        })
    }
}

impl Deref for Native {
    type Target = Torch;

    fn deref(&self) -> &Torch {
        &self.0.tensor
    }
}

unsafe extern "C" {
    fn fl_gradients(
        output: *const C_tensor,
        gradient: *const C_tensor,
        inputs: *const *const C_tensor,
        count: usize,
        found: *mut *mut C_tensor,
    ) -> *const c_char;
}

/// What libtorch's autograd gives `inputs`, if `output` has this `gradient`.
pub(crate) fn gradients(output: &Torch, gradient: &Torch, inputs: &[&Torch]) -> Vec<Torch> {
    let inputs: Vec<_> = inputs.iter().map(|input| input.as_ptr()).collect();
    let mut found = vec![std::ptr::null_mut(); inputs.len()];
    let (output, gradient) = (output.as_ptr(), gradient.as_ptr());
    // SAFETY: the tensors outlive the call, which gives a C string or else writes a new tensor, as
    // tch allocates them, for each input.
    unsafe {
        let error = fl_gradients(
            output,
            gradient,
            inputs.as_ptr(),
            inputs.len(),
            found.as_mut_ptr(),
        );
        assert!(
            error.is_null(),
            "{}",
            CStr::from_ptr(error).to_string_lossy()
        );
        found.into_iter().map(|it| Torch::from_ptr(it)).collect()
    }
}
