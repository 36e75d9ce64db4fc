use std::collections::{HashMap, HashSet};

use burn::module::{Flag, Module, ModuleVisitor, Param, ParamId};
use burn::tensor::Tensor;

use crate::Error;
use crate::nn::{Init, Weight};
use crate::params::{Axis, Entry, Floats, Part, download, head_named};

/// Where a tensor's first values come from.
pub(super) enum Origin {
    Ours(Init),
    /// The initialiser of one of burn's own layers.
    Stock,
}

/// The tensors that a walk over a network finds.
#[derive(Default)]
pub(super) struct Survey {
    pub(super) entries: Vec<Entry>,
    pub(super) origins: Vec<Origin>,
    pub(super) slots: HashMap<ParamId, usize>,
    /// The values of burn's own layers, in PyTorch's layout.
    pub(super) stock: Vec<Floats>,
    /// burn's dense weights, which it holds as `[in, out]`.
    pub(super) transposed: HashSet<ParamId>,
    pub(super) refusal: Option<Error>,
    /// Each field entered, with the type that it is a field of.
    path: Vec<(String, String)>,
}

impl Survey {
    pub(super) fn of(network: &impl Module) -> Self {
        let mut survey = Self::default();
        network.visit(&mut survey);
        survey
    }

    fn name(path: &[(String, String)]) -> String {
        path.iter()
            .map(|(field, _)| &**field)
            .collect::<Vec<_>>()
            .join(".")
    }

    /// The path of the layer whose field is being visited, that field, and the layer's type.
    fn layer(&self) -> (String, &str, &str) {
        match self.path.split_last() {
            Some(((field, kind), layer)) => {
                (Self::name(layer), field, kind.trim_start_matches("Struct:"))
            }
            None => Default::default(),
        }
    }

    /// Returns whether the tensor is new. One that is tied to an earlier one is not.
    fn add(&mut self, id: ParamId, entry: Entry, origin: Origin) -> bool {
        let is_new = !self.slots.contains_key(&id);
        if is_new {
            self.slots.insert(id, self.entries.len());
            self.entries.push(entry);
            self.origins.push(origin);
        }
        is_new
    }

    fn refuse(&mut self) {
        let (layer, _, kind) = self.layer();
        let (fault, fix) = match kind {
            "BatchNorm" => (
                "shares its running statistics among all clients",
                "use `fl_core::nn::Norm`",
            ),
            "Dropout" => (
                "draws from a generator that all threads share",
                "use `fl_core::nn::Dropout`",
            ),
            _ => (
                "has a training mode that fl cannot set",
                "write it with `fl_core::nn::Pass`, which has the mode and a random stream",
            ),
        };
        let refusal = Error::input(format!(
            "`{layer}` is burn's {kind}, which {fault}; {fix} instead"
        ));
        self.refusal.get_or_insert(refusal);
    }
}

impl ModuleVisitor for Survey {
    fn enter_module(&mut self, field: &str, container: &str) {
        if let Some(weight) = Weight::visited().filter(|_| container == Weight::CONTAINER) {
            let name = Self::name(&self.path);
            let head = head_named(&name);
            self.add(
                weight.id,
                weight.entry(name, head),
                Origin::Ours(weight.init),
            );
        }
        self.path.push((field.into(), container.into()));
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.path.pop();
    }

    fn visit_flag(&mut self, _: &Param<Flag>) {
        self.refuse();
    }

    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        let (layer, field, kind) = self.layer();
        if kind == "BatchNorm" && field.starts_with("running_") {
            return self.refuse();
        }
        let (is_norm, is_transposed) = (kind.ends_with("Norm"), kind == "Linear" && D == 2);
        let name = match field {
            "gamma" if is_norm => format!("{layer}.weight"),
            "beta" if is_norm => format!("{layer}.bias"),
            _ => Self::name(&self.path),
        };
        let part = head_named(&name).unwrap_or(if is_norm { Part::Norm } else { Part::Trunk });
        let tensor = param.val().without_autodiff();
        let tensor = if is_transposed {
            tensor.transpose()
        } else {
            tensor
        };
        let axes = tensor.dims().map(Axis::fixed).to_vec();
        if self.add(param.id, Entry::parameter(name, part, axes), Origin::Stock) {
            self.stock.push(Floats::from(&download(tensor)[..]));
            self.transposed.extend(is_transposed.then_some(param.id));
        }
    }
}
