use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use burn::tensor::Tensor;
use fl_kernels::Floats;
use fl_kernels::simd::Sums;

use super::ByRow;
use crate::params::{Buffer, Layout, Params};

/// The values that a pass runs on, and the gradients that come back to them.
pub(crate) struct Store {
    pub(crate) params: Params,
    /// One for each tensor of `params`.
    pub(crate) slots: Vec<Slot>,
    /// The rate, if the optimiser is plain SGD and nothing needs to see a gradient.
    pub(crate) descent: Option<f32>,
    /// In place of gradients, where rows stay apart: each with its tensor's index.
    pub(crate) by_row: Vec<(usize, ByRow)>,
}

#[derive(Clone, Default)]
pub(crate) struct Slot {
    pub(crate) gradient: Option<Buffer>,
    /// What is added after each step.
    pub(crate) shift: Option<Buffer>,
    /// What each step is multiplied by.
    pub(crate) factors: Option<Buffer>,
    /// How often this forward pass has used the tensor.
    pub(super) uses: usize,
    /// Whether the backward pass has already taken this step, shift included.
    pub(crate) stepped: bool,
}

impl Store {
    pub(crate) fn new(params: Params) -> Self {
        Self {
            slots: vec![Slot::default(); params.entries().len()],
            params,
            descent: None,
            by_row: Vec::new(),
        }
    }

    /// Takes the gradients of the tensors of `like`.
    pub(crate) fn take_gradients(&mut self, like: &Arc<Layout>) -> Params {
        let indices = self.params.layout().locate(like).into_iter().flatten();
        Params::from_buffers(
            like.clone(),
            indices.map(|index| self.take_gradient(index)).collect(),
        )
    }

    pub(crate) fn add_gradient(&mut self, index: usize, gradient: Buffer) {
        match &mut self.slots[index].gradient {
            Some(sum) => sum.add_scaled(1.0, &gradient),
            empty => *empty = Some(gradient),
        }
    }

    /// Adds the gradients that `whole` has side by side, for the tensors at `indices`.
    pub(crate) fn add_gradients(&mut self, indices: &[usize], whole: &Buffer) {
        let mut whole = whole.clone();
        if indices.iter().any(|&it| self.slots[it].gradient.is_some()) {
            let sums: Vec<_> = indices.iter().map(|&it| self.take_gradient(it)).collect();
            whole.add_scaled(1.0, &Buffer::join(&sums));
        }
        let parts = whole.split(indices.iter().map(|&it| self.params.entries()[it].len()));
        for (&index, part) in indices.iter().zip(parts) {
            self.slots[index].gradient = Some(part);
        }
    }

    /// The tensor's gradient, which is zero if none has come.
    pub(crate) fn take_gradient(&mut self, index: usize) -> Buffer {
        let gradient = self.slots[index].gradient.take();
        gradient.unwrap_or_else(|| self.params.buffers()[index].full_like(0.0))
    }
}

/// A store that the backward steps of a graph can reach. Only one thread ever locks it.
#[derive(Clone)]
pub(crate) struct SharedStore(Arc<Mutex<Store>>);

impl SharedStore {
    pub(super) fn new(params: Params) -> Self {
        Self(Arc::new(Mutex::new(Store::new(params))))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Store> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A weight of one of an executor's operations, from its forward to its backward pass.
pub(crate) struct Operand {
    pub(super) store: SharedStore,
    pub(super) index: usize,
    pub(super) trained: bool,
    /// Its values, if they are frozen, and so not in the store.
    pub(super) frozen: Option<Buffer>,
    pub(super) apart: Option<usize>,
}

impl Operand {
    pub(crate) fn is_trained(&self) -> bool {
        self.trained
    }

    /// The batch's rows, if it is trained and their gradients must [stay apart](Self::add_by_row).
    pub(crate) fn apart(&self) -> Option<usize> {
        self.apart.filter(|_| self.trained)
    }

    pub(crate) fn add_by_row(&self, gradient: ByRow) {
        self.store.lock().by_row.push((self.index, gradient));
    }

    fn read<T>(&self, read: fn(&Buffer) -> T) -> T {
        match &self.frozen {
            Some(values) => read(values),
            None => read(&self.store.lock().params.buffers()[self.index]),
        }
    }

    /// Its values. Do not keep them for the backward pass, or the step will have to copy them.
    pub(crate) fn values(&self) -> Arc<Floats> {
        self.read(Buffer::host)
    }

    /// Its values on a device, with a row for each client or with one for all.
    pub(crate) fn matrix(&self) -> Tensor<2> {
        self.read(Buffer::matrix)
    }

    /// Adds to its gradient on a device.
    pub(crate) fn add_matrix(&self, gradient: Tensor<2>) {
        self.store.lock().add_gradient(self.index, gradient.into());
    }

    /// If it is trained, lets `add` add to its gradient.
    #[inline(always)]
    pub(crate) fn add_gradient(&self, add: impl FnOnce(&mut [f32])) {
        if self.trained {
            let store = &mut *self.store.lock();
            let mut gradient = store.take_gradient(self.index);
            add(gradient.host_mut());
            store.slots[self.index].gradient = Some(gradient);
        }
    }

    /// As [`Self::add_gradient`]; but where that is all there is to a step, the sums go straight into
    /// the weights, times minus the rate. So call this once the old weights are no longer needed.
    pub(crate) fn descend(&self, add: impl FnOnce(Sums<'_>)) {
        if !self.trained {
            return;
        }
        let mut guard = self.store.lock();
        let Store {
            params,
            slots,
            descent,
            ..
        } = &mut *guard;
        let slot = &mut slots[self.index];
        if let Some(rate) = descent.filter(|_| slot.uses == 1) {
            let (values, shift) = (
                params.buffers_mut()[self.index].host_mut(),
                slot.shift.as_ref().map(Buffer::host),
            );
            add(Sums {
                values,
                factor: -rate,
                shift: shift.as_ref().map(|shift| &shift[..]),
            });
            slot.stepped = true;
        } else {
            drop(guard);
            self.add_gradient(|gradient| add(gradient.into()));
        }
    }
}
