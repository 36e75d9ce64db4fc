//! What a network runs with: the values of its weights, their gradients, and a batch.

mod batch;
mod by_row;
mod cursor;
mod frozen;
mod graph;
mod head;
mod past;
mod stack;
mod store;
mod table;
mod weight;

use std::collections::HashMap;
use std::sync::{Arc, MutexGuard};

pub use batch::Batch;
pub(crate) use batch::{Loaded, Share, Values, signed};
use burn::module::ParamId;
use burn::tensor::{Gradients, Tensor};
pub(crate) use by_row::ByRow;
pub(crate) use cursor::Cursor;
use fl_base::Stream;
pub(crate) use frozen::{Adapter, Frozen};
pub(crate) use graph::GraphLayers;
pub use graph::{LayerCall, LayerOverride};
pub(crate) use head::{FusedHead, Fusion};
pub(crate) use past::Past;
pub(crate) use stack::{Stack, Unstackable};
use store::SharedStore;
pub(crate) use store::{Operand, Slot, Store};
pub(crate) use table::Tables;
pub(crate) use weight::Role;
pub use weight::{Init, Weight};

use crate::backend::{Anchor, Device, Node};
use crate::params::{Buffer, Entry, Layout, Params};

/// Where a network's weights are among some `Params`.
pub(crate) struct Binding {
    /// For each weight, its place in the model's layout; past the end of that, among the frozen ones.
    pub slots: Arc<HashMap<ParamId, usize>>,
    /// For each of those places, its index in the `Params`.
    pub indices: Vec<Option<usize>>,
    pub frozen: Arc<Frozen>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Running statistics, and no dropout.
    Evaluate,
    /// Batch statistics and dropout.
    Train,
    /// As in training, and each norm layer reports its batch's statistics.
    Observe,
}

/// Ends a forward pass early. A network returns tensors, so it has no way to pass an error up.
pub(crate) struct OverLimit;

/// What a network runs with: the weights' values, the mode, the task and a random stream.
pub struct Pass {
    device: Device,
    mode: Mode,
    task: usize,
    pub(crate) stream: Stream,
    layout: Arc<Layout>,
    binding: Binding,
    /// For each tensor of `layout`, whether it takes a gradient or, as a statistic, an update.
    pub(crate) trained: Vec<bool>,
    store: SharedStore,
    anchor: Option<Anchor>,
    /// The weights that burn's own operations have used since the last backward pass.
    leaves: Vec<Option<Tensor<1>>>,
    /// What hidden layers multiply their outputs by.
    pub(crate) scale: f32,
    /// Batch statistics, by index in `layout`, in [`Mode::Observe`].
    pub(crate) observed: Vec<(usize, Buffer)>,
    /// Batch statistics that the running ones are yet to move towards, and how far.
    blends: Vec<(usize, Buffer, f32)>,
    /// The running statistics that the last forward pass moved.
    pub(crate) moved: Vec<usize>,
    /// The multiply-adds of the forward passes so far.
    pub(crate) work: u64,
    /// Whether the network has called [`count`](Self::count).
    pub(crate) counts_itself: bool,
    /// The values that their layers put out.
    pub(crate) outputs: u64,
    /// The most of those that one layer put out.
    pub(crate) widest: u64,
    /// Past this many, the pass unwinds with [`OverLimit`].
    pub(crate) output_limit: u64,
    /// Whether a dropout layer has been active.
    pub(crate) has_dropped: bool,
    /// What stands in for the edges, in a pass over part of a graph.
    pub(crate) graph: Option<GraphLayers>,
    pub(crate) stack: Option<Stack>,
    /// How many keys dropout has drawn.
    pub(crate) keys_drawn: usize,
    /// Whether the network has used what a stack does not have: one client's weight or stream.
    pub(crate) is_single: bool,
    pub(crate) past: Option<Past>,
    /// The batch's rows, if fl's kernels are to keep their gradients apart.
    pub(crate) apart: Option<usize>,
    /// Whether dropout draws its keys and then drops nothing, as in a trial.
    pub(crate) skips_dropout: bool,
    pub(crate) fusion: Fusion,
}

impl Pass {
    /// A pass that trains nothing, and so records no graph: burn never frees one that goes unused.
    pub(crate) fn new(
        (params, binding): (&Params, Binding),
        device: &Device,
        task: usize,
        mode: Mode,
        stream: Stream,
    ) -> Self {
        let count = params.entries().len();
        Self {
            binding,
            device: device.clone(),
            mode,
            task,
            stream,
            layout: params.layout().clone(),
            trained: vec![false; count],
            store: SharedStore::new(params.to_device(device)),
            anchor: None,
            leaves: vec![None; count],
            scale: 1.0,
            observed: Vec::new(),
            work: 0,
            counts_itself: false,
            outputs: 0,
            widest: 0,
            output_limit: u64::MAX,
            has_dropped: false,
            graph: None,
            blends: Vec::new(),
            moved: Vec::new(),
            stack: None,
            keys_drawn: 0,
            is_single: false,
            past: None,
            apart: None,
            skips_dropout: false,
            fusion: Fusion::Off,
        }
    }

    /// Makes the tensors that `which` accepts take gradients, or updates if they are statistics.
    pub(crate) fn train(&mut self, which: impl FnMut(&Entry) -> bool) {
        self.trained = self.layout.entries().iter().map(which).collect();
    }

    /// Whether dropout is on, and norm layers use the batch's own statistics.
    pub fn is_training(&self) -> bool {
        self.mode != Mode::Evaluate
    }

    /// The task whose head gives the logits.
    pub fn task(&self) -> usize {
        self.task
    }

    /// The only source of randomness that a layer may use.
    pub fn stream(&mut self) -> &mut Stream {
        self.use_as_one_client();
        &mut self.stream
    }

    /// Where the tensors of this pass live.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The shape of a weight at the width of this pass.
    pub fn shape<const D: usize>(&self, weight: &Weight) -> [usize; D] {
        self.shape_at(self.index(weight.id))
    }

    /// The values of a weight, for burn's operations. Its gradient flows back to the optimiser.
    ///
    /// # Panics
    ///
    /// If the weight is not a field of the network, or has other than `D` axes.
    pub fn tensor<const D: usize>(&mut self, weight: &Weight) -> Tensor<D> {
        self.tensor_at(self.index(weight.id))
    }

    /// Counts a layer's multiply-adds and output values, for estimates of time and memory.
    /// Call it before the layer computes them. The layers of [`nn`](crate::nn) count their own, and
    /// burn's count one multiply-add for each weight, row and use.
    pub fn count(&mut self, multiply_adds: usize, outputs: usize) {
        self.counts_itself = true;
        self.account(multiply_adds, outputs);
    }

    pub(crate) fn account(&mut self, multiply_adds: usize, outputs: usize) {
        self.work = self.work.saturating_add(multiply_adds as u64);
        self.outputs = self.outputs.saturating_add(outputs as u64);
        self.widest = self.widest.max(outputs as u64);
        if self.outputs > self.output_limit {
            std::panic::resume_unwind(Box::new(OverLimit));
        }
    }

    /// A weight's index in `layout`; past the end of that, among the frozen ones.
    pub(crate) fn find(&self, id: ParamId) -> Option<usize> {
        let (slot, indices) = (*self.binding.slots.get(&id)?, &self.binding.indices);
        (indices.get(slot).copied())
            .unwrap_or_else(|| Some(self.trained.len() + slot - indices.len()))
    }

    fn frozen_at(&self, index: usize) -> Option<(&Entry, &Buffer)> {
        let (params, index) = (
            &self.binding.frozen.params,
            index.checked_sub(self.trained.len())?,
        );
        Some((&params.entries()[index], &params.buffers()[index]))
    }

    pub(crate) fn is_frozen(&self, weight: &Weight) -> bool {
        self.find(weight.id)
            .is_some_and(|index| index >= self.trained.len())
    }

    /// The adapter of the dense layer that has `weight`.
    pub(crate) fn adapter(&self, weight: &Weight) -> Option<Adapter> {
        let adapters = &self.binding.frozen.adapters;
        (!adapters.is_empty()).then(|| adapters.get(&weight.id).cloned())?
    }

    /// Whether the model's tensor at `slot` has been used since the last backward pass.
    pub(crate) fn has_used(&self, slot: usize) -> bool {
        self.binding.indices[slot].is_some_and(|index| self.store().slots[index].uses > 0)
    }

    fn index(&self, id: ParamId) -> usize {
        self.find(id)
            .expect("a weight in use is a field of the network, and not of another task's head")
    }

    fn shape_at<const D: usize>(&self, index: usize) -> [usize; D] {
        let entry = self
            .frozen_at(index)
            .map_or_else(|| &self.layout.entries()[index], |it| it.0);
        entry
            .shape()
            .try_into()
            .unwrap_or_else(|_| panic!("tensor {entry:?} does not have {D} axes"))
    }

    pub(crate) fn tensor_at<const D: usize>(&mut self, index: usize) -> Tensor<D> {
        if let Some((_, values)) = self.frozen_at(index) {
            return values
                .tensor(&self.device.burn())
                .reshape(self.shape_at::<D>(index));
        }
        self.use_as_one_client();
        self.store().slots[index].uses += 1;
        let leaf = self.leaves[index].take().unwrap_or_else(|| {
            let flat = self.store().params.buffers()[index].tensor(&self.device().burn());
            if self.takes_gradient(index) {
                flat.autodiff().require_grad()
            } else {
                flat
            }
        });
        self.leaves[index] = Some(leaf.clone());
        leaf.reshape(self.shape_at::<D>(index))
    }

    /// A weight for one of an executor's operations.
    pub(crate) fn operand(&mut self, weight: &Weight) -> Operand {
        let index = self.index(weight.id);
        let frozen = self.frozen_at(index).map(|it| it.1.clone());
        if frozen.is_none() {
            self.store().slots[index].uses += 1;
        }
        Operand {
            store: self.store.clone(),
            index,
            trained: frozen.is_none() && self.takes_gradient(index),
            frozen,
            apart: self.apart,
        }
    }

    pub(crate) fn anchor(&mut self) -> Node {
        self.anchor.get_or_insert_with(Anchor::new).node()
    }

    fn takes_gradient(&self, index: usize) -> bool {
        self.trained[index] && !self.layout.entries()[index].is_statistic()
    }

    pub(crate) fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock()
    }

    /// Takes note of one batch's value of a running statistic. `momentum` is `None` for static norm.
    pub(crate) fn observe(&mut self, statistic: &Weight, batch: Buffer, momentum: Option<f32>) {
        let Some(index) = self
            .find(statistic.id)
            .filter(|_| !self.is_frozen(statistic))
        else {
            return;
        };
        if self.mode == Mode::Observe {
            self.observed.push((index, batch));
        } else if let Some(new) = momentum.filter(|_| self.trained[index]) {
            if self.blends.iter().any(|it| it.0 == index || it.2 != new) {
                self.blend();
            }
            self.blends.push((index, batch, new));
        }
    }

    /// Moves all the running statistics that have been observed, at once.
    pub(crate) fn blend(&mut self) {
        if let Some(&(.., new)) = self.blends.first() {
            let batches = self.blends.iter().map(|(index, batch, _)| (*index, batch));
            (self.store().params).change_with(batches, |old, batch| old.blend(new, batch));
            self.moved.extend(self.blends.drain(..).map(|it| it.0));
        }
    }

    /// Adds the gradients of `loss` to the store, and gives those of any other leaves.
    pub(crate) fn backward(&mut self, loss: Tensor<1>) -> Option<Gradients> {
        let mut gradients = loss.is_tracked().then(|| loss.backward());
        self.collect(|leaf| leaf.grad_remove(gradients.as_mut()?));
        gradients
    }

    /// Ends a backward pass, given what burn's graph has found for each leaf.
    pub(crate) fn collect(&mut self, mut gradient_of: impl FnMut(Tensor<1>) -> Option<Tensor<1>>) {
        self.store().slots.iter_mut().for_each(|slot| slot.uses = 0);
        for index in 0..self.leaves.len() {
            if let Some(gradient) = self.leaves[index].take().and_then(&mut gradient_of) {
                let gradient = Buffer::of(gradient, self.device());
                self.store().add_gradient(index, gradient);
            }
        }
    }
}
