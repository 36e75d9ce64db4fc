use std::borrow::Cow;
use std::sync::Arc;

use burn::tensor::{Tensor, TensorData};

use super::Floats;
use crate::Device;
use crate::backend::simd::vectorized;

/// The values of one tensor, flat and copied on write.
///
/// On the CPU they are plain memory, so arithmetic pays for no dispatch. On a GPU they stay there.
/// Each element-wise method therefore takes its formula twice: for a value and for a tensor.
#[derive(Clone)]
pub(crate) enum Buffer {
    Host(Arc<Floats>),
    Device(Box<Tensor<1>>),
}

impl From<Floats> for Buffer {
    fn from(values: Floats) -> Self {
        Self::Host(Arc::new(values))
    }
}

impl From<Tensor<1>> for Buffer {
    fn from(tensor: Tensor<1>) -> Self {
        Self::Device(Box::new(tensor))
    }
}

impl Buffer {
    pub(crate) fn to_device(&self, device: &Device) -> Self {
        match (self, device.is_host()) {
            (_, true) => Self::Host(self.host()),

            (_, false) => self.tensor(&device.burn()).into(),
        }
    }

    /// A buffer of `values`, kept where this one is.
    pub(crate) fn sibling(&self, values: Floats) -> Self {
        let host = Self::from(values);
        match self {
            Self::Host(_) => host,
            Self::Device(tensor) => host.tensor(&tensor.device()).into(),
        }
    }

    pub(crate) fn full_like(&self, value: f32) -> Self {
        match self {
            Self::Host(old) if value.to_bits() == 0 => Floats::zeros(old.len()).into(),
            Self::Host(old) => Floats::collect(old.len(), old.iter().map(|_| value)).into(),
            Self::Device(tensor) => tensor.full_like(value).into(),
        }
    }

    pub(crate) fn values(&self) -> Cow<'_, [f32]> {
        match self {
            Self::Host(values) => Cow::Borrowed(values),
            Self::Device(tensor) => Cow::Owned(download(Tensor::clone(tensor))),
        }
    }

    /// The values in ordinary memory, shared if they are there already.
    pub(crate) fn host(&self) -> Arc<Floats> {
        match self {
            Self::Host(values) => values.clone(),
            Self::Device(_) => Arc::new(Floats::from(&*self.values())),
        }
    }

    /// The values to write to, moved to ordinary memory if they are not there.
    pub(crate) fn host_mut(&mut self) -> &mut [f32] {
        match self {
            Self::Host(values) => &mut Arc::make_mut(values)[..],
            Self::Device(_) => {
                *self = Self::Host(self.host());
                self.host_mut()
            }
        }
    }

    pub(crate) fn tensor(&self, device: &burn::tensor::Device) -> Tensor<1> {
        match self {
            Self::Host(values) => {
                Tensor::from_data(TensorData::new(values.to_vec(), [values.len()]), device)
            }
            Self::Device(tensor) => Tensor::clone(tensor).to_device(device),
        }
    }

    /// Changes the values in ordinary memory, to which a GPU's make a round trip.
    pub(crate) fn edit(&mut self, edit: impl FnOnce(&mut [f32])) {
        match self {
            Self::Host(values) => edit(&mut Arc::make_mut(values)[..]),
            Self::Device(_) => {
                let mut values = Floats::from(&*self.values());
                edit(&mut values);
                *self = self.sibling(values);
            }
        }
    }

    pub(crate) fn map(
        &mut self,
        scalar: impl Fn(f32) -> f32,
        tensor: impl FnOnce(Tensor<1>) -> Tensor<1>,
    ) {
        match self {
            Self::Host(shared) => match Arc::get_mut(shared) {
                Some(values) => vectorized(
                    #[inline(always)]
                    || values.iter_mut().for_each(|a| *a = scalar(*a)),
                ),
                None => {
                    *self = Floats::collect(shared.len(), shared.iter().map(|&a| scalar(a))).into();
                }
            },
            Self::Device(old) => **old = tensor(Tensor::clone(old)),
        }
    }

    pub(crate) fn zip(
        &mut self,
        other: &Self,
        scalar: impl Fn(f32, f32) -> f32,
        tensor: impl FnOnce(Tensor<1>, Tensor<1>) -> Tensor<1>,
    ) {
        match self {
            Self::Host(shared) => {
                let other = other.values();
                match Arc::get_mut(shared) {
                    Some(values) => vectorized(
                        #[inline(always)]
                        || {
                            values
                                .iter_mut()
                                .zip(&*other)
                                .for_each(|(a, &b)| *a = scalar(*a, b))
                        },
                    ),
                    None => {
                        let new = shared.iter().zip(&*other).map(|(&a, &b)| scalar(a, b));
                        *self = Floats::collect(other.len(), new).into();
                    }
                }
            }
            Self::Device(old) => **old = tensor(Tensor::clone(old), other.tensor(&old.device())),
        }
    }

    pub(crate) fn scale(&mut self, factor: f32) {
        self.map(|a| a * factor, |a| a * factor);
    }

    pub(crate) fn add_scaled(&mut self, factor: f32, other: &Self) {
        self.zip(other, |a, b| a + factor * b, |a, b| a + b * factor);
    }

    pub(crate) fn dot(&self, other: &Self) -> f64 {
        self.total(other, |a, b| a * b, |a, b| a * b)
    }

    /// The sum of a formula over pairs of values, in an order that nothing but the length decides.
    pub(crate) fn total(
        &self,
        other: &Self,
        scalar: impl Fn(f64, f64) -> f64,
        tensor: impl FnOnce(Tensor<1>, Tensor<1>) -> Tensor<1>,
    ) -> f64 {
        if let Self::Device(own) = self {
            return tensor(Tensor::clone(own), other.tensor(&own.device()))
                .sum()
                .into_scalar();
        }
        let (own, other) = (self.values(), other.values());
        let ((own, own_rest), (other, other_rest)) =
            (own.as_chunks::<16>(), other.as_chunks::<16>());
        let term = |(&a, &b): (&f32, &f32)| scalar(a.into(), b.into());
        let lanes = vectorized(
            #[inline(always)]
            || {
                let mut lanes = [0.0; 16];
                for (own, other) in own.iter().zip(other) {
                    for lane in 0..16 {
                        lanes[lane] += term((&own[lane], &other[lane]));
                    }
                }
                lanes
            },
        );
        lanes
            .into_iter()
            .chain(own_rest.iter().zip(other_rest).map(term))
            .sum()
    }

    pub(crate) fn is_finite(&self) -> bool {
        match self {
            // No early exit, so that the loop is vectorised.
            Self::Host(values) => vectorized(
                #[inline(always)]
                || {
                    let magnitudes = values.iter().map(|value| value.abs().to_bits());
                    magnitudes.fold(0, u32::max) < f32::INFINITY.to_bits()
                },
            ),
            Self::Device(tensor) => (Tensor::clone(tensor) * 0.0).sum().into_scalar::<f32>() == 0.0,
        }
    }
}

/// Copies a tensor's values to ordinary memory, waiting for the device.
pub(crate) fn download<const D: usize>(tensor: Tensor<D>) -> Vec<f32> {
    tensor.try_into_vec_as().expect("the device can be read")
}
