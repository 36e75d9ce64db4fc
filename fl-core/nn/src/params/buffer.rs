use std::borrow::Cow;
use std::sync::Arc;

use burn::tensor::{Tensor, TensorData};
use fl_kernels::Floats;
use fl_kernels::simd::vectorized;

use super::cut::{Cut, for_each_run};
use crate::Device;
use Storage::{Host, OnDevice};

/// The values of one tensor, flat and copied on write.
///
/// It is what an executor stores: plain memory for fl's kernels, so that arithmetic pays for no
/// dispatch, and a tensor on its device for libtorch's. No other file tells the two apart.
#[derive(Clone)]
pub(crate) struct Buffer(Storage);

#[derive(Clone)]
enum Storage {
    Host(Arc<Floats>),
    OnDevice(Box<Tensor<1>>),
}

impl From<Floats> for Buffer {
    fn from(values: Floats) -> Self {
        Self(Host(Arc::new(values)))
    }
}

impl From<Tensor<1>> for Buffer {
    fn from(tensor: Tensor<1>) -> Self {
        Self(OnDevice(Box::new(tensor)))
    }
}

impl Buffer {
    pub(crate) fn to_device(&self, device: &Device) -> Self {
        match device.is_host() {
            true => Self(Host(self.host())),
            false => self.tensor(&device.burn()).into(),
        }
    }

    /// A buffer of `values`, kept where this one is.
    fn sibling(&self, values: Floats) -> Self {
        let host = Self::from(values);
        match &self.0 {
            Host(_) => host,
            OnDevice(tensor) => host.tensor(&tensor.device()).into(),
        }
    }

    pub(crate) fn full_like(&self, value: f32) -> Self {
        match &self.0 {
            Host(old) if value.to_bits() == 0 => Floats::zeros(old.len()).into(),
            Host(old) => Floats::collect(old.len(), old.iter().map(|_| value)).into(),
            OnDevice(tensor) => tensor.full_like(value).into(),
        }
    }

    pub(crate) fn values(&self) -> Cow<'_, [f32]> {
        match &self.0 {
            Host(values) => Cow::Borrowed(values),
            OnDevice(tensor) => Cow::Owned(download(Tensor::clone(tensor))),
        }
    }

    /// The values in ordinary memory, shared if they are there already.
    pub(crate) fn host(&self) -> Arc<Floats> {
        match &self.0 {
            Host(values) => values.clone(),
            OnDevice(_) => Arc::new(Floats::from(&*self.values())),
        }
    }

    /// The values to write to, moved to ordinary memory if they are not there.
    pub(crate) fn host_mut(&mut self) -> &mut [f32] {
        if let OnDevice(_) = self.0 {
            self.0 = Host(self.host());
        }
        match &mut self.0 {
            Host(values) => &mut Arc::make_mut(values)[..],
            OnDevice(_) => unreachable!("it was just moved"),
        }
    }

    /// burn's handle on where the values are.
    pub(crate) fn device(&self) -> burn::tensor::Device {
        match &self.0 {
            Host(_) => Device::default().burn(),
            OnDevice(tensor) => tensor.device(),
        }
    }

    pub(crate) fn tensor(&self, device: &burn::tensor::Device) -> Tensor<1> {
        match &self.0 {
            Host(values) => {
                Tensor::from_data(TensorData::new(values.to_vec(), [values.len()]), device)
            }
            OnDevice(tensor) => Tensor::clone(tensor).to_device(device),
        }
    }

    /// Changes the values in ordinary memory, to which a GPU's make a round trip.
    pub(crate) fn edit(&mut self, edit: impl FnOnce(&mut [f32])) {
        match &mut self.0 {
            Host(values) => edit(&mut Arc::make_mut(values)[..]),
            OnDevice(_) => {
                let mut values = Floats::from(&*self.values());
                edit(&mut values);
                *self = self.sibling(values);
            }
        }
    }

    pub(super) fn map(
        &mut self,
        scalar: impl Fn(f32) -> f32,
        tensor: impl FnOnce(Tensor<1>) -> Tensor<1>,
    ) {
        match &mut self.0 {
            Host(shared) => match Arc::get_mut(shared) {
                Some(values) => vectorized(
                    #[inline(always)]
                    || values.iter_mut().for_each(|a| *a = scalar(*a)),
                ),
                None => {
                    *self = Floats::collect(shared.len(), shared.iter().map(|&a| scalar(a))).into();
                }
            },
            OnDevice(old) => **old = tensor(Tensor::clone(old)),
        }
    }

    pub(super) fn zip(
        &mut self,
        other: &Self,
        scalar: impl Fn(f32, f32) -> f32,
        tensor: impl FnOnce(Tensor<1>, Tensor<1>) -> Tensor<1>,
    ) {
        match &mut self.0 {
            Host(shared) => {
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
            OnDevice(old) => **old = tensor(Tensor::clone(old), other.tensor(&old.device())),
        }
    }

    pub(crate) fn scale(&mut self, factor: f32) {
        self.map(|a| a * factor, |a| a * factor);
    }

    pub(crate) fn add_scaled(&mut self, factor: f32, other: &Self) {
        self.zip(other, |a, b| a + factor * b, |a, b| a + b * factor);
    }

    pub(crate) fn multiply(&mut self, other: &Self) {
        self.zip(other, |a, b| a * b, |a, b| a * b);
    }

    /// Moves the values by the share `new` towards `other`.
    pub(crate) fn blend(&mut self, new: f32, other: &Self) {
        let old = 1.0 - new;
        self.zip(other, |a, b| a * old + b * new, |a, b| a * old + b * new);
    }

    /// Applies burn's operations, and keeps the result where this is.
    pub(super) fn map_tensor(&self, f: impl FnOnce(Tensor<1>) -> Tensor<1>) -> Self {
        match &self.0 {
            Host(_) => {
                Floats::from(&download(f(self.tensor(&Device::default().burn())))[..]).into()
            }
            OnDevice(tensor) => f(Tensor::clone(tensor)).into(),
        }
    }

    /// The `len` values that `cuts` keep.
    pub(super) fn gather(&self, cuts: &[Cut], len: usize) -> Self {
        match &self.0 {
            _ if cuts.is_empty() => self.clone(),
            Host(values) => {
                let mut taken = Floats::with_capacity(len);
                for_each_run(cuts, 0, &mut |run| taken.extend_from_slice(&values[run]));
                taken.into()
            }
            OnDevice(tensor) => cuts.iter().fold(Tensor::clone(tensor), Cut::gather).into(),
        }
    }

    /// Adds `source` to the values that `cuts` keep.
    pub(super) fn add_scattered(&mut self, cuts: &[Cut], source: &Self) {
        match &self.0 {
            _ if cuts.is_empty() => self.add_scaled(1.0, source),
            Host(_) => {
                let (sums, source) = (self.host_mut(), source.values());
                let mut rest = &*source;
                for_each_run(cuts, 0, &mut |run| {
                    let (next, later) = rest.split_at(run.len());
                    sums[run]
                        .iter_mut()
                        .zip(next)
                        .for_each(|(sum, value)| *sum += value);
                    rest = later;
                });
            }
            OnDevice(sums) => {
                let spread = cuts
                    .iter()
                    .rev()
                    .fold(source.tensor(&sums.device()), Cut::scatter);
                self.add_scaled(1.0, &spread.into());
            }
        }
    }

    pub(crate) fn dot(&self, other: &Self) -> f64 {
        self.total(other, |a, b| a * b, |a, b| a * b)
    }

    /// The sum of a formula over pairs of values, in an order that nothing but the length decides.
    pub(super) fn total(
        &self,
        other: &Self,
        scalar: impl Fn(f64, f64) -> f64,
        tensor: impl FnOnce(Tensor<1>, Tensor<1>) -> Tensor<1>,
    ) -> f64 {
        if let OnDevice(own) = &self.0 {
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
        match &self.0 {
            // No early exit, so that the loop is vectorised.
            Host(values) => vectorized(
                #[inline(always)]
                || {
                    let magnitudes = values.iter().map(|value| value.abs().to_bits());
                    magnitudes.fold(0, u32::max) < f32::INFINITY.to_bits()
                },
            ),
            OnDevice(tensor) => (Tensor::clone(tensor) * 0.0).sum().into_scalar::<f32>() == 0.0,
        }
    }
}

/// Copies a tensor's values to ordinary memory, waiting for the device.
pub(crate) fn download<const D: usize>(tensor: Tensor<D>) -> Vec<f32> {
    tensor.try_into_vec_as().expect("the device can be read")
}
