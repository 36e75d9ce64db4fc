use burn::tensor::Device;

use super::device::Kind;
use crate::{Error, Result};

pub(super) const NAME: &str = "flex";
pub(super) const OTHER: &str = "libtorch";

pub(super) fn not_in_this_build(name: &str) -> Error {
    Error::input(format!(
        "device `{name}` needs libtorch, and this build runs on flex; build with `cargo xtask build`"
    ))
}

pub(super) fn check(kind: Kind) -> Result<()> {
    match kind {
        Kind::Cpu | Kind::Composed => Ok(()),
        Kind::Cuda(_) => Err(not_in_this_build("cuda")),
        Kind::Mps => Err(not_in_this_build("mps")),
    }
}

pub(super) fn burn_device(_: Kind) -> Device {
    Device::flex()
}

/// flex is built without its thread pool, so there is nothing to set.
pub(super) fn use_one_thread() {}
