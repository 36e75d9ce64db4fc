use std::cell::Cell;

use burn::module::{
    Content, Devices, Module, ModuleDisplay, ModuleDisplayDefault, ModuleMapper, ModuleVisitor,
    ParamId,
};
use burn::tensor::Device;
use fl_kernels::Floats;
use rand_distr::{Distribution, StandardNormal};

use crate::params::{Axis, Entry, Part};
use fl_base::Stream;

/// How a weight's first values are drawn.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Init {
    /// This value everywhere.
    Constant(f32),
    /// Uniform between this bound and its negative.
    Uniform(f64),
    /// Normal around 0, with this standard deviation.
    Normal(f64),
}

impl Init {
    /// PyTorch's default for the weight and the bias of a dense or convolutional layer.
    pub fn fan_in(inputs: usize) -> Self {
        Self::Uniform(1.0 / (inputs as f64).sqrt())
    }

    pub(crate) fn draw(self, len: usize, stream: &mut Stream) -> Floats {
        let draw = |_| match self {
            Self::Constant(value) => value,
            Self::Uniform(bound) => ((2.0 * stream.uniform() - 1.0) * bound) as f32,
            Self::Normal(deviation) => {
                let draw: f64 = StandardNormal.sample(stream);
                (draw * deviation) as f32
            }
        };
        Floats::collect(len, (0..len).map(draw))
    }
}

/// A layer's claim to one tensor, whose values [`Pass::tensor`](super::Pass::tensor) gives.
///
/// It is named after the fields that lead to it. Clones are the same tensor, which ties weights.
#[derive(Clone, Debug)]
pub struct Weight {
    pub(crate) id: ParamId,
    pub(crate) init: Init,
    axes: Vec<Axis>,
    role: Role,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Role {
    /// Of a layer that a user wrote.
    Plain,
    /// Of a dense, convolution or embedding layer, which counts its work and obeys the scaler.
    Layer,
    /// The same, and the matrix of a dense layer, which can have an adapter.
    Dense {
        is_transposed: bool,
    },
    Norm,
    Statistic,
}

thread_local! {
    /// burn's visitors know only its own parameters, so a weight shows itself to ours through here.
    static VISITED: Cell<Option<Weight>> = const { Cell::new(None) };
}

impl Weight {
    /// The container type under which a visitor enters a weight.
    pub(crate) const CONTAINER: &str = "fl::Weight";

    /// A trained tensor with these axes.
    pub fn new(axes: impl Into<Vec<Axis>>, init: Init) -> Self {
        Self {
            id: ParamId::new(),
            init,
            axes: axes.into(),
            role: Role::Plain,
        }
    }

    pub(crate) fn of_layer(axes: impl Into<Vec<Axis>>, init: Init) -> Self {
        Self {
            role: Role::Layer,
            ..Self::new(axes, init)
        }
    }

    /// Whether it belongs to a dense, convolution or embedding layer of [`nn`](crate::nn).
    pub(crate) fn is_of_layer(&self) -> bool {
        matches!(self.role, Role::Layer | Role::Dense { .. })
    }

    /// The matrix of a dense layer, from `[outputs, inputs]`.
    pub(crate) fn of_dense(axes: [Axis; 2]) -> Self {
        let init = Init::fan_in(axes[1].size());
        Self {
            role: Role::Dense {
                is_transposed: false,
            },
            ..Self::new(axes, init)
        }
    }

    /// The same matrix, stored the other way round.
    pub(crate) fn transposed(mut self) -> Self {
        self.axes.reverse();
        self.role = Role::Dense {
            is_transposed: self.is_transposed() == Some(false),
        };
        self
    }

    /// `None` unless it is the matrix of a dense layer.
    pub(crate) fn is_transposed(&self) -> Option<bool> {
        match self.role {
            Role::Dense { is_transposed } => Some(is_transposed),
            _ => None,
        }
    }

    pub(crate) fn of_norm(axis: &Axis, role: Role, value: f32) -> Self {
        Self {
            role,
            ..Self::new([axis.clone()], Init::Constant(value))
        }
    }

    /// The weight that a visitor on this thread has just entered.
    pub(crate) fn visited() -> Option<Self> {
        VISITED.take()
    }

    pub(crate) fn entry(&self, name: String, head: Option<Part>) -> Entry {
        let axes = self.axes.clone();
        match self.role {
            Role::Plain | Role::Layer | Role::Dense { .. } => {
                Entry::parameter(name, head.unwrap_or(Part::Trunk), axes)
            }
            Role::Norm => Entry::parameter(name, head.unwrap_or(Part::Norm), axes),
            Role::Statistic => Entry::statistic(name, axes),
        }
    }
}

impl Module for Weight {
    fn visit<V: ModuleVisitor>(&self, visitor: &mut V) {
        VISITED.set(Some(self.clone()));
        visitor.enter_module("", Self::CONTAINER);
        visitor.exit_module("", Self::CONTAINER);
    }

    fn map<M: ModuleMapper>(self, _: &mut M) -> Self {
        self
    }

    fn collect_devices(&self, devices: Devices) -> Devices {
        devices
    }

    fn fork(self, _: &Device) -> Self {
        self
    }

    fn to_device(self, _: &Device) -> Self {
        self
    }

    fn train(self) -> Self {
        self
    }

    fn valid(&self) -> Self {
        self.clone()
    }

    fn materialize(self) -> Self {
        self
    }
}

impl ModuleDisplayDefault for Weight {
    fn content(&self, content: Content) -> Option<Content> {
        let shape: Vec<_> = self.axes.iter().map(Axis::size).collect();
        content.add_formatted(&format!("{shape:?}")).optional()
    }
}

impl ModuleDisplay for Weight {}
