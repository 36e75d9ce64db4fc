//! Starting weights that come from files.

use std::sync::Arc;

use fl_base::{Error, Result, Stream};

use super::Model;
use crate::params::{Entry, Params, Part, TensorFiles, head_named};

/// The most faults that an error lists.
const LISTED: usize = 30;

#[derive(Clone, Default)]
pub(super) struct Start {
    /// Only tensors that the model has, in its shapes.
    pub files: TensorFiles,
    pub pretrained: Option<Pretrained>,
}

/// What is known of a published model, beside its weights.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pretrained {
    /// Its name on the hub, or its folder.
    pub name: String,
    /// The layers that LoRA adapts by default.
    pub targets: Vec<String>,
    /// Its branch, tag or commit on the hub, unless that is the usual one.
    pub revision: Option<String>,
    /// The embedding whose weight its output layer has too, if any.
    pub tied: Option<String>,
}

impl Pretrained {
    /// The model of this `name`, whose layers `targets` are adapted by default.
    pub fn new(name: impl Into<String>, targets: &[&str]) -> Self {
        let targets = targets.iter().map(|&it| it.into()).collect();
        Self {
            name: name.into(),
            revision: None,
            tied: None,
            targets,
        }
    }
}

impl Model {
    /// Which tensors `keys` name. A key is the start of a tensor's name, up to a dot, as `layers.0` is.
    /// If it is the start of none, it may lie anywhere between dots, as `bias` does.
    #[doc(hidden)]
    pub fn named(&self, keys: &[String]) -> Result<impl Fn(&str) -> bool + use<>> {
        let tied = self.pretrained().and_then(|it| it.tied.as_ref());
        let tied = tied.map_or(String::new(), |it| {
            format!(", and the output layer is {it}")
        });
        let (entries, mut patterns) = (self.layout().entries(), Vec::new());
        let holds = |name: &str, (part, is_start): &(String, bool)| {
            format!(".{name}.")
                .find(part)
                .is_some_and(|at| at == 0 || !is_start)
        };
        for key in keys {
            let mut both = [true, false]
                .map(|is_start| (format!(".{key}."), is_start))
                .into_iter();
            patterns.push(
                both.find(|it| entries.iter().any(|entry| holds(entry.name(), it)))
                    .ok_or_else(|| {
                        let some =
                            Vec::from_iter(entries.iter().take(8).map(Entry::name)).join(", ");
                        Error::input(format!(
                            "no tensor or layer is named {key:?}; the first are {some}{tied}"
                        ))
                    })?,
            );
        }
        Ok(move |name: &str| patterns.iter().any(|it| holds(name, it)))
    }

    /// Has [`start`](Self::start) take tensors from `files`, and draw anew those that `fresh` names, as
    /// `layers.0` or `bias` would.
    /// So it does a head that the files lack, or have for another number of classes.
    ///
    /// Any other tensor must be in these files or in earlier ones, in the model's shape; and the files
    /// may have no others but PyTorch's `num_batches_tracked`. The error lists all that does not match.
    pub fn with_weights(mut self, files: TensorFiles, fresh: &[String]) -> Result<Self> {
        let (entries, earlier) = (self.layout().entries(), &self.1.start.files);
        let is_new_head = |part: Part| {
            let mut own = entries.iter().filter(|it| it.part() == part);
            let has_other_classes = |it: &Entry| {
                let found = files.shape(it.name()).and_then(<[_]>::split_first);
                found.is_some_and(|(classes, rest)| {
                    *classes != it.shape()[0] && *rest == it.shape()[1..]
                })
            };
            let is_absent = |it: &Entry| {
                files
                    .shape(it.name())
                    .or(earlier.shape(it.name()))
                    .is_none()
            };
            own.clone().all(has_other_classes) || own.all(is_absent)
        };
        let fresh = self.named(fresh)?;
        let has_trunk = entries.iter().any(|it| head_named(it.name()).is_none());
        let is_fresh =
            |name: &str| fresh(name) || has_trunk && head_named(name).is_some_and(is_new_head);
        let mut faults = Vec::new();
        for entry in entries.iter().filter(|it| !is_fresh(it.name())) {
            let (name, due) = (entry.name(), entry.shape());
            faults.extend(match files.shape(name).or(earlier.shape(name)) {
                None => Some(format!(
                    "tensor `{name}` is missing; the model needs it in shape {due:?}"
                )),
                Some(found) if found != due => Some(format!(
                    "tensor `{name}` has shape {found:?}, but the model needs {due:?}"
                )),
                _ => None,
            });
        }
        let is_extra = |name: &&str| {
            !name.ends_with("num_batches_tracked")
                && !is_fresh(name)
                && self.layout().position(name).is_none()
        };
        let extra = files.names().filter(is_extra);
        faults.extend(extra.map(|name| {
            format!(
                "the file has a tensor `{}`, which the model does not",
                name.escape_debug()
            )
        }));
        if let [fault] = &faults[..] {
            return Err(Error::input(fault));
        } else if !faults.is_empty() {
            let (count, listed) = (
                faults.len(),
                faults[..faults.len().min(LISTED)].join("\n  "),
            );
            let some = if count > LISTED {
                ", of which these are the first"
            } else {
                ""
            };
            return Err(Error::input(format!(
                "{count} tensors do not match{some}:\n  {listed}"
            )));
        }
        let mut all = earlier.clone();
        all.extend(files.clone());
        let files = all.renamed(|name| {
            (!is_fresh(name) && self.layout().position(name).is_some()).then(|| name.into())
        });
        Arc::make_mut(&mut self.1.start).files = files;
        Ok(self)
    }

    /// Says which published model it is.
    #[must_use]
    pub fn with_pretrained(mut self, pretrained: Pretrained) -> Self {
        Arc::make_mut(&mut self.1.start).pretrained = Some(pretrained);
        self
    }

    /// Which published model it is, if any.
    pub fn pretrained(&self) -> Option<&Pretrained> {
        self.1.start.pretrained.as_ref()
    }

    /// Whether [`start`](Self::start) reads this tensor from a file.
    pub fn has_weights(&self, name: &str) -> bool {
        self.1.start.files.shape(name).is_some()
    }

    /// The weights that a run starts from: those of its [files](Self::with_weights), and for the rest
    /// what [`init`](Self::init) draws.
    pub fn start(&self, stream: &Stream) -> Result<Params> {
        let (mut draw, files) = (self.drawing(stream), &self.1.start.files);
        let values = (self.layout().entries().iter().zip(0..))
            .map(|(it, index)| files.read(it.name()).unwrap_or_else(|| Ok(draw(index))));
        let values: Vec<_> = values.collect::<Result<_>>()?;
        Ok(Params::from_floats(
            self.layout().clone(),
            values.into_iter(),
            self.device(),
        ))
    }
}
