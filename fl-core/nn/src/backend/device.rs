use std::cell::RefCell;
use std::fmt;

use burn::tensor::Tensor;

use super::{Array, active, memory};
use fl_base::{Error, Result};

/// Where tensors live and are computed. The default is this build's CPU backend.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Device(Kind);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Kind {
    #[default]
    Cpu,
    Composed,
    Cuda(usize),
    Mps,
}

thread_local! {
    static CURRENT: RefCell<Device> = const { RefCell::new(Device(Kind::Cpu)) };
}

impl Device {
    /// Reads `auto`, `libtorch`, `cuda`, `cuda:N`, `mps` or `flex`.
    ///
    /// `auto` is the CPU, since only there does a seed give the same bytes every time.
    pub fn parse(name: &str) -> Result<Self> {
        let cuda_index = name.strip_prefix("cuda:").and_then(|n| n.parse().ok());
        let kind = match (name, cuda_index) {
            ("auto", _) => Kind::Cpu,
            (active::NAME, _) => Kind::Cpu,
            (active::OTHER, _) => return Err(active::not_in_this_build(name)),
            ("cuda", _) => Kind::Cuda(0),
            ("mps", _) => Kind::Mps,
            (_, Some(index)) => Kind::Cuda(index),
            _ => {
                return Err(Error::input(format!(
                    "unknown device `{name}`; use auto, libtorch, cuda, cuda:N, mps or flex"
                )));
            }
        };
        active::check(kind)?;
        Ok(Self(kind))
    }

    /// The same hardware with the kernels of this name: `fl`, the CPU's default, or `libtorch`, which
    /// are burn's operations and all that a GPU has.
    pub fn with_kernels(self, name: &str) -> Result<Self> {
        match (name, self.is_gpu()) {
            ("fl", false) => Ok(Self(Kind::Cpu)),
            ("libtorch", false) => Ok(Self::composed()),
            ("libtorch", true) => Ok(self),
            ("fl", true) => Err(Error::input(format!(
                "fl's kernels are for the CPU, and not for {self}"
            ))),
            _ => Err(Error::input(format!(
                "unknown kernels `{name}`; use fl or libtorch"
            ))),
        }
    }

    /// The CPU, driven as a GPU is: by burn's operations alone, with none of fl's own kernels.
    ///
    /// It is slower, and serves to check the kernels and the GPU's code against each other.
    pub fn composed() -> Self {
        Self(Kind::Composed)
    }

    /// Readies this thread for tensors. Call it once on every thread that touches them.
    ///
    /// Operations then use this thread alone, and new or decoded `Params` land on
    /// this device.
    pub fn enter(&self) {
        active::use_one_thread();
        memory::keep_freed_blocks();
        CURRENT.set(self.clone());
    }

    /// The device that this thread last entered, or else the default.
    pub fn current() -> Self {
        CURRENT.with_borrow(Self::clone)
    }

    /// Whether this is an accelerator.
    pub fn is_gpu(&self) -> bool {
        matches!(self.0, Kind::Cuda(_) | Kind::Mps)
    }

    /// burn's handle on this device, without autodiff.
    pub fn burn(&self) -> burn::tensor::Device {
        active::burn_device(self.0)
    }

    /// Whether values stay in ordinary memory, where fl's own kernels work on them.
    pub(crate) fn is_host(&self) -> bool {
        self.0 == Kind::Cpu
    }

    /// A matrix on this device, of zeros that `fill` has changed.
    pub(crate) fn matrix(&self, shape: [usize; 2], fill: impl FnOnce(&mut [f32])) -> Tensor<2> {
        let matrix = Array::new(shape, fill).tensor();
        if self.is_gpu() {
            matrix.to_device(&self.burn())
        } else {
            matrix
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Kind::Cpu => f.write_str(active::NAME),
            Kind::Composed => write!(f, "{}, --kernels libtorch", active::NAME),
            Kind::Cuda(index) => write!(f, "cuda:{index}"),
            Kind::Mps => f.write_str("mps"),
        }
    }
}
