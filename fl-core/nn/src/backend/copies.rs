//! The one place where values cross between ordinary memory and a device, and are counted.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use burn::tensor::{DType, Int, Tensor, TensorData};

use super::Device;

/// How often values have been copied. Each copy waits for the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Copies {
    /// From ordinary memory to the device.
    pub to_device: u64,
    /// The other way.
    pub from_device: u64,
}

#[derive(Debug, Default)]
pub(super) struct Counter {
    to_device: AtomicU64,
    from_device: AtomicU64,
}

impl Counter {
    pub(super) fn read(&self) -> Copies {
        Copies {
            to_device: self.to_device.load(Relaxed),
            from_device: self.from_device.load(Relaxed),
        }
    }
}

/// Counts a copy for the device that this thread has entered.
fn count(direction: fn(&Counter) -> &AtomicU64) {
    if let Some(counter) = &Device::current().counter {
        direction(counter).fetch_add(1, Relaxed);
    }
}

/// A tensor of `data`, in its own precision.
pub(crate) fn upload<const D: usize>(data: TensorData, device: &burn::tensor::Device) -> Tensor<D> {
    count(|it| &it.to_device);
    let precision = data.dtype();
    Tensor::from_data(data, (device, precision))
}

pub(crate) fn upload_integers(values: Vec<i64>, device: &burn::tensor::Device) -> Tensor<1, Int> {
    count(|it| &it.to_device);
    let shape = [values.len()];
    Tensor::from_data(TensorData::new(values, shape), (device, DType::I64))
}

pub(crate) fn download<const D: usize>(tensor: Tensor<D>) -> Vec<f32> {
    count(|it| &it.from_device);
    (tensor.try_into_vec_as()).unwrap_or_else(|cause| panic!("cannot read the device: {cause}"))
}
