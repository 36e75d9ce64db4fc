use burn::tensor::Device;

use super::device::Kind;
use crate::{Error, Result};

pub(super) const NAME: &str = "libtorch";
pub(super) const OTHER: &str = "flex";

pub(super) fn not_in_this_build(name: &str) -> Error {
    Error::input(format!(
        "device `{name}` is not in this build, which runs on libtorch; a plain `cargo build` gives flex"
    ))
}

pub(super) fn check(kind: Kind) -> Result<()> {
    match kind {
        Kind::Cuda(index) => match usize::try_from(tch::Cuda::device_count()).unwrap_or(0) {
            0 => Err(Error::input(
                "device `cuda` is not available: libtorch finds no CUDA GPU, or was built for the CPU only",
            )),
            count if index >= count => Err(Error::input(format!(
                "device `cuda:{index}` is not available: the last GPU here is cuda:{}",
                count - 1
            ))),
            _ => Ok(()),
        },
        Kind::Mps if !tch::utils::has_mps() => Err(Error::input(
            "device `mps` is not available: it needs a Mac, and a libtorch built with Metal",
        )),
        _ => Ok(()),
    }
}

pub(super) fn burn_device(kind: Kind) -> Device {
    match kind {
        Kind::Cpu | Kind::Composed => Device::libtorch(),
        Kind::Cuda(index) => Device::libtorch_cuda(index),
        Kind::Mps => Device::libtorch_mps(),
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
