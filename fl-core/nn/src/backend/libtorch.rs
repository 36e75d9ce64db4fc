use std::ffi::c_void;
use std::ptr::{NonNull, null_mut};

pub(super) use burn::backend::LibTorch as Backend;
use burn::backend::libtorch::{self, TchTensor};
use burn::tensor::Device;
use torch_sys::C_tensor;

use super::device::Hardware;
use fl_base::{Error, Result};

pub(super) const NAME: &str = "libtorch";
pub(super) const OTHER: &str = "flex";

pub(super) fn not_in_this_build(name: &str) -> Error {
    Error::input(format!(
        "device `{name}` is not in this build, which runs on libtorch; a plain `cargo build` gives flex"
    ))
}

pub(super) fn check(hardware: Hardware) -> Result<()> {
    match hardware {
        Hardware::Cuda(index) => match gpus() {
            0 => Err(Error::input(
                "device `cuda` is not available: libtorch finds no CUDA GPU, or was built for the CPU only; `cargo xtask build --cuda` builds for one",
            )),
            count if index >= count => Err(Error::input(format!(
                "device `cuda:{index}` is not available: the last GPU here is cuda:{}",
                count - 1
            ))),
            _ => Ok(()),
        },
        Hardware::Mps if !tch::utils::has_mps() => Err(Error::input(
            "device `mps` is not available: it needs a Mac, and a libtorch built with Metal",
        )),
        _ => Ok(()),
    }
}

pub(super) fn gpus() -> usize {
    usize::try_from(tch::Cuda::device_count()).unwrap_or(0)
}

/// The GPU's memory in all, from NVIDIA's driver, which numbers GPUs as libtorch does.
pub(super) fn gpu_memory(index: usize) -> Option<u64> {
    use std::ffi::{c_int, c_uint};
    type Start = unsafe extern "system" fn(c_uint) -> c_int;
    type Find = unsafe extern "system" fn(*mut c_int, c_int) -> c_int;
    type Total = unsafe extern "system" fn(*mut usize, c_int) -> c_int;
    let name = if cfg!(windows) {
        "nvcuda.dll"
    } else {
        "libcuda.so.1"
    };
    let (mut gpu, mut bytes) = (0, 0);
    // SAFETY: libtorch has loaded the driver already, and these are its functions' signatures.
    let is_known = unsafe {
        let driver = libloading::Library::new(name).ok()?;
        driver.get::<Start>(b"cuInit").ok()?(0) == 0
            && driver.get::<Find>(b"cuDeviceGet").ok()?(&raw mut gpu, index.try_into().ok()?) == 0
            && driver.get::<Total>(b"cuDeviceTotalMem_v2").ok()?(&raw mut bytes, gpu) == 0
    };
    is_known.then_some(bytes as u64)
}

pub(super) fn burn_device(hardware: Hardware) -> Device {
    match hardware {
        Hardware::Cpu => Device::libtorch(),
        Hardware::Cuda(index) => Device::libtorch_cuda(index),
        Hardware::Mps => Device::libtorch_mps(),
    }
}

/// More than one intra-op thread changes the bits of a result. OpenMP and MKL keep the count for
/// each thread, so every thread has to set it.
pub(super) fn use_one_thread() {
    thread_local! {
        static SET: () = tch::set_num_threads(1);
    }
    SET.with(|()| {});
}

unsafe extern "C" {
    fn fl_blank(sizes: *const i64, axes: usize, values: &mut *mut c_void) -> *mut C_tensor;
    fn fl_values(tensor: *const C_tensor, values: &mut *mut c_void, len: &mut usize) -> bool;
}

/// A float32 tensor on the CPU whose values lie in the order of an `Array`.
///
/// burn writes in place only to a tensor with one owner, so while this lives nothing changes them.
pub(super) struct Storage {
    primitive: TchTensor,
    len: usize,
    values: NonNull<f32>,
}

// SAFETY: the pointer is into `primitive`, which is `Send`.
unsafe impl Send for Storage {}

impl Storage {
    fn new(primitive: TchTensor, values: *mut c_void, len: usize) -> Self {
        Self {
            primitive,
            len,
            // A tensor of no values may have no address.
            values: NonNull::new(values.cast()).unwrap_or(NonNull::dangling()),
        }
    }

    /// Its values are whatever libtorch's memory held.
    pub(super) fn blank(shape: &[usize]) -> Self {
        let mut sizes = [0; 8];
        sizes
            .iter_mut()
            .zip(shape)
            .for_each(|(to, &size)| *to = size as i64);
        let (sizes, mut values) = (&sizes[..shape.len()], null_mut());
        // SAFETY: the call reads `sizes`, and gives null or a new tensor, as tch allocates them.
        let tensor = unsafe {
            let tensor = fl_blank(sizes.as_ptr(), sizes.len(), &mut values);
            assert!(!tensor.is_null(), "out of memory for a tensor of {shape:?}");
            tch::Tensor::from_ptr(tensor)
        };
        let buffer_ref = values.into();
        let storage = libtorch::Storage::Owned { buffer_ref };
        Self::new(
            TchTensor { tensor, storage },
            values,
            shape.iter().product(),
        )
    }

    pub(super) fn of(mut primitive: TchTensor) -> Self {
        let (mut values, mut len) = (null_mut(), 0);
        // SAFETY: the call only reads the tensor.
        let mut is_ordered =
            |it: &TchTensor| unsafe { fl_values(it.tensor.as_ptr(), &mut values, &mut len) };
        if !is_ordered(&primitive) {
            let tensor = &primitive.tensor;
            primitive = TchTensor::new(match tensor.dim() {
                4 => (tensor.permute([0, 2, 3, 1]).contiguous()).permute([0, 3, 1, 2]),
                _ => tensor.contiguous(),
            });
            assert!(
                is_ordered(&primitive),
                "a layer's input is float32, on the CPU"
            );
        }
        Self::new(primitive, values, len)
    }

    pub(super) fn values(&self) -> &[f32] {
        // SAFETY: the tensor is dense, has `len` values of this type, and is not written to.
        unsafe { std::slice::from_raw_parts(self.values.as_ptr(), self.len) }
    }

    pub(super) fn fresh_values(&mut self) -> &mut [f32] {
        assert!(self.primitive.storage.can_mut());
        // SAFETY: as in `values`, and nothing else owns the tensor. A blank one's memory comes from
        // libtorch, so to Rust it holds some floats; `Array::filled` has each set before it is read.
        unsafe { std::slice::from_raw_parts_mut(self.values.as_ptr(), self.len) }
    }

    pub(super) fn primitive(&self) -> TchTensor {
        self.primitive.clone()
    }

    pub(super) fn into_primitive(self) -> TchTensor {
        self.primitive
    }
}
