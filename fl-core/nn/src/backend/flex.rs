pub(super) use burn::backend::Flex as Backend;
use burn::backend::flex::FlexTensor;
use burn::tensor::{DType, Device};

use super::device::Hardware;
use fl_base::{Error, Result};

pub(super) const NAME: &str = "flex";
pub(super) const OTHER: &str = "libtorch";

pub(super) fn not_in_this_build(name: &str) -> Error {
    Error::input(format!(
        "device `{name}` needs libtorch, and this build runs on flex; build with `cargo xtask build`"
    ))
}

pub(super) fn check(hardware: Hardware) -> Result<()> {
    match hardware {
        Hardware::Cpu => Ok(()),
        Hardware::Cuda(_) => Err(not_in_this_build("cuda")),
        Hardware::Mps => Err(not_in_this_build("mps")),
    }
}

pub(super) fn gpus() -> usize {
    0
}

pub(super) fn gpu_memory(_: usize) -> Option<u64> {
    None
}

pub(super) fn burn_device(_: Hardware) -> Device {
    Device::flex()
}

/// flex is built without its thread pool, so there is nothing to set.
pub(super) fn use_one_thread() {}

/// A float32 tensor whose values lie in the order of an `Array`.
pub(super) struct Storage {
    /// An image is held with its axes in that order, and turned back when it is handed out.
    ordered: FlexTensor,
}

impl Storage {
    pub(super) fn blank(shape: &[usize]) -> Self {
        let shape = match *shape {
            [rows, channels, height, width] => vec![rows, height, width, channels],
            _ => shape.to_vec(),
        };
        Self {
            ordered: FlexTensor::filled_typed(shape.into(), DType::F32, 0.0_f32),
        }
    }

    pub(super) fn of(primitive: FlexTensor) -> Self {
        let is_image = primitive.layout().num_dims() == 4;
        let ordered = if is_image {
            primitive.permute(&[0, 2, 3, 1])
        } else {
            primitive
        };
        Self {
            ordered: if ordered.as_slice::<f32>().is_some() {
                ordered
            } else {
                ordered.to_contiguous()
            },
        }
    }

    pub(super) fn values(&self) -> &[f32] {
        self.ordered
            .as_slice()
            .expect("the tensor is contiguous, and of float32")
    }

    pub(super) fn fresh_values(&mut self) -> &mut [f32] {
        self.ordered.storage_mut()
    }

    pub(super) fn primitive(&self) -> FlexTensor {
        match self.ordered.layout().num_dims() {
            4 => self.ordered.permute(&[0, 3, 1, 2]),
            _ => self.ordered.clone(),
        }
    }

    pub(super) fn into_primitive(self) -> FlexTensor {
        self.primitive()
    }
}
