//! Frozen tensors, and low-rank adapters on frozen dense layers (Hu et al., 2022).

use std::collections::HashMap;
use std::sync::Arc;

use fl_base::{Error, Result, Stream};

use super::survey::Origin;
use super::{Inner, Model};
use crate::params::{Axis, Buffer, Entry, Layout, Params, TensorFiles};
use crate::pass::{Adapter, Frozen, Init, Weight};

/// Which tensors are frozen, and which layers get adapters.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Freezing {
    /// The tensors or layers to freeze, as in `layers.0` or `bias`.
    pub names: Vec<String>,
    /// If there are any, all but these are frozen.
    pub all_but: Vec<String>,
    /// With it, all tensors are frozen but for those that a file of starting weights lacks.
    pub lora: Option<Lora>,
}

/// W = W₀ + (α / r)·BA, for some dense layers.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Lora {
    /// r.
    pub rank: usize,
    /// α.
    pub alpha: f64,
    /// The layers, each by its name or by the end of it from a dot, as in PEFT. If there are none:
    /// a published model's own, or else every frozen dense layer.
    pub targets: Vec<String>,
    /// The share of an adapter's inputs that training drops.
    pub dropout: f64,
    /// Whether A stays as it starts.
    pub freeze_a: bool,
    /// Whether the layers store their weights as `[inputs, outputs]`. [`Model::freeze`] sets it.
    pub is_transposed: bool,
}

impl Lora {
    /// Adapters of this rank and α on the default layers.
    pub fn new(rank: usize, alpha: f64) -> Self {
        Self {
            rank,
            alpha,
            targets: Vec::new(),
            dropout: 0.0,
            freeze_a: false,
            is_transposed: false,
        }
    }
}

/// One tensor of the new model.
struct Planned {
    entry: Entry,
    origin: Origin,
    is_frozen: bool,
    is_of_layer: bool,
}

impl Model {
    /// The tensors that no client changes. They are held once, and are no part of the [`layout`](Self::layout).
    pub fn frozen(&self) -> &Params {
        &self.0.frozen.params
    }

    /// Its adapters' settings, with their targets filled in.
    pub fn lora(&self) -> Option<&Lora> {
        self.0.lora.as_ref()
    }

    /// The whole model that `params` stand for: with its frozen tensors, and with each adapter added to the
    /// weight of its layer.
    pub fn merged(&self, params: &Params) -> Result<Params> {
        let parts = [params, self.frozen()].map(Params::to_host);
        let find = |name: String| parts.iter().find_map(|it| it.get(&name));
        let (mut entries, mut values) = (Vec::new(), Vec::new());
        for (entry, index, part) in parts.iter().flat_map(|part| {
            part.entries()
                .iter()
                .zip(0..)
                .map(move |(it, index)| (it, index, part))
        }) {
            if entry.name().contains(".lora_") {
                continue;
            }
            let own = values.push_mut(part.values(index).into_owned());
            let [a, b] = ["A", "B"].map(|it| {
                find(format!(
                    "{}.lora_{it}.weight",
                    entry.name().strip_suffix(".weight")?
                ))
            });
            if let (Some(a), Some(b), Some(lora)) = (a, b, self.lora()) {
                let (inputs, outputs, scale) = (
                    a.len() / lora.rank,
                    b.len() / lora.rank,
                    lora.alpha / lora.rank as f64,
                );
                for (at, value) in own.iter_mut().enumerate() {
                    let (output, input) = if lora.is_transposed {
                        (at % outputs, at / outputs)
                    } else {
                        (at / inputs, at % inputs)
                    };
                    let terms = (0..lora.rank)
                        .map(|it| f64::from(b[output * lora.rank + it] * a[it * inputs + input]));
                    *value += (scale * terms.sum::<f64>()) as f32;
                }
            }
            entries.push(entry.clone());
        }
        Params::from_values(Layout::new(entries)?, values)
    }

    /// The dense layers that `lora` adapts, by name and slot.
    fn adapted(
        &self,
        lora: &mut Lora,
        is_frozen: impl Fn(&str) -> bool,
    ) -> Result<Vec<(&str, usize)>> {
        let name = |slot: usize| self.layout().entries()[slot].name();
        let dense = self.0.dense.iter().filter(|it| is_frozen(name(it.0)));
        let dense = Vec::from_iter(
            dense.filter_map(|&(slot, it)| Some((name(slot).strip_suffix(".weight")?, slot, it))),
        );
        if dense.is_empty() {
            return Err(Error::input(
                "this model has no dense layer of fl's to adapt, other than any that starts afresh; \
                 model.freeze can train some layers alone",
            ));
        } else if lora.targets == ["all-linear"] {
            let is_head = |name: &str| name == "lm_head" || name.starts_with("heads.");
            lora.targets = dense
                .iter()
                .filter(|it| !is_head(it.0))
                .map(|it| it.0.into())
                .collect();
        } else if lora.targets.is_empty() {
            let own = self
                .pretrained()
                .map(|it| it.targets.clone())
                .filter(|it| !it.is_empty());
            lora.targets = own.unwrap_or_else(|| dense.iter().map(|it| it.0.into()).collect());
        }
        let names =
            |layer: &str, target: &String| format!(".{layer}").ends_with(&format!(".{target}"));
        if let Some(target) = lora
            .targets
            .iter()
            .find(|target| !dense.iter().any(|it| names(it.0, target)))
        {
            let some = Vec::from_iter(dense.iter().take(8).map(|it| it.0)).join(", ");
            return Err(Error::input(format!(
                "no dense layer is named {target:?}; the first are {some}"
            )));
        }
        let chosen = dense
            .into_iter()
            .filter(|it| lora.targets.iter().any(|target| names(it.0, target)));
        let chosen = Vec::from_iter(chosen);
        lora.is_transposed = chosen.iter().any(|it| it.2);
        if lora.is_transposed && !chosen.iter().all(|it| it.2) {
            return Err(Error::input(
                "some of these layers store their weights transposed and some do not; adapt one kind",
            ));
        }
        Ok(chosen.into_iter().map(|it| (it.0, it.1)).collect())
    }

    /// The model whose layout has only what is still trained. The frozen tensors get the values that
    /// [`start`](Self::start) would give them. Since those cannot be narrowed, no width axis is left.
    ///
    /// `adapter` has starting weights for all that is trained, if LoRA is not to start afresh.
    pub fn freeze(
        self,
        how: &Freezing,
        adapter: Option<TensorFiles>,
        stream: &Stream,
    ) -> Result<Self> {
        let (entries, mut lora) = (self.layout().entries(), how.lora.clone());
        if !self.frozen().is_empty() || self.propagation().is_some() {
            return Err(Error::input(
                "a graph model, and one that has frozen tensors already, cannot be frozen",
            ));
        }
        let (is_named, is_spared) = (self.named(&how.names)?, self.named(&how.all_but)?);
        let is_loaded = entries.iter().any(|it| self.has_weights(it.name()));
        let is_frozen = |name: &str| {
            let by_lora = how.lora.is_some() && (!is_loaded || self.has_weights(name));
            is_named(name) || (by_lora || !how.all_but.is_empty()) && !is_spared(name)
        };
        let fixed = |shape: &[usize]| shape.iter().copied().map(Axis::fixed).collect();
        let mut all = Vec::from_iter(entries.iter().zip(0..).map(|(entry, slot)| Planned {
            entry: entry.with_axes(fixed(entry.shape())),
            origin: self.0.origins[slot],
            is_frozen: is_frozen(entry.name()),
            is_of_layer: self.0.of_layers.contains(&slot),
        }));
        let (mut slots, mut adapters) = (HashMap::clone(&self.0.slots), HashMap::new());
        let ids: HashMap<_, _> = slots.iter().map(|(id, slot)| (*slot, *id)).collect();
        if let Some(lora) = &mut lora {
            for (layer, slot) in self.adapted(lora, is_frozen)? {
                let mut shape = entries[slot].shape().to_vec();
                shape.rotate_left(self.0.dense.contains(&(slot, true)).into());
                let [a, b] = [
                    (
                        "A",
                        [lora.rank, shape[1]],
                        Init::fan_in(shape[1]),
                        lora.freeze_a,
                    ),
                    ("B", [shape[0], lora.rank], Init::Constant(0.0), false),
                ]
                .map(|(letter, shape, init, is_frozen)| {
                    let weight = Weight::of_layer(shape.map(Axis::fixed), init);
                    let entry = weight.entry(
                        format!("{layer}.lora_{letter}.weight"),
                        Some(entries[slot].part()),
                    );
                    slots.insert(weight.id, all.len());
                    all.push(Planned {
                        entry,
                        origin: Origin::Ours(init),
                        is_frozen,
                        is_of_layer: letter == "B",
                    });
                    weight
                });
                let (scale, dropout) = ((lora.alpha / lora.rank as f64) as f32, lora.dropout);
                adapters.insert(
                    ids[&slot],
                    Adapter {
                        a,
                        b,
                        scale,
                        dropout,
                    },
                );
            }
        }
        let mut order = Vec::from_iter(0..all.len());
        order.sort_by_key(|&it| all[it].is_frozen);
        let trained = all.iter().filter(|it| !it.is_frozen).count();
        if all.iter().all(|it| it.is_frozen || it.entry.is_statistic()) {
            return Err(Error::input(
                "every tensor is frozen, so nothing would be trained",
            ));
        }
        let places: HashMap<_, _> = order.iter().zip(0..).collect();
        let slots = Arc::new(
            slots
                .into_iter()
                .map(|(id, slot)| (id, places[&slot]))
                .collect(),
        );
        let all = Vec::from_iter(order.iter().map(|&it| &all[it]));

        let mut whole = self.with_tensors(&all, (&slots, None), Frozen::default())?;
        if let Some(files) = adapter {
            whole = whole.with_weights(files, &[])?;
        }
        // Each by itself, so that no second copy of them all is made on the way to a device.
        let (mut draw, device) = (whole.drawing(stream), self.device());
        let value = |(it, index): (&&Planned, usize)| {
            let values = whole
                .1
                .start
                .files
                .read(it.entry.name())
                .unwrap_or_else(|| Ok(draw(index)))?;
            Ok(Buffer::from(values).to_device(device))
        };
        let values = all
            .iter()
            .zip(0..)
            .skip(trained)
            .map(value)
            .collect::<Result<_>>()?;
        let layout = Layout::new(all[trained..].iter().map(|it| it.entry.clone()).collect())?;
        let params = Params::from_buffers(layout.into(), values);
        whole.with_tensors(&all[..trained], (&slots, lora), Frozen { params, adapters })
    }

    fn with_tensors(
        &self,
        tensors: &[&Planned],
        (slots, lora): (&Arc<HashMap<burn::module::ParamId, usize>>, Option<Lora>),
        frozen: Frozen,
    ) -> Result<Self> {
        let inner = Inner {
            spec: self.0.spec.clone(),
            network: self.0.network.clone(),
            layout: Layout::new(tensors.iter().map(|it| it.entry.clone()).collect())?.into(),
            origins: tensors.iter().map(|it| it.origin).collect(),
            slots: slots.clone(),
            costs: Default::default(),
            of_layers: (0..tensors.len())
                .filter(|&it| tensors[it].is_of_layer)
                .collect(),
            dense: Vec::new(),
            frozen: frozen.into(),
            lora,
            opaque: self.0.opaque.clone(),
            scaled: Default::default(),
            stackable: Default::default(),
            separable: Default::default(),
            tables: self.0.tables.clone(),
        };
        Ok(Self(inner.into(), self.1.clone()))
    }
}
