use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use fl_base::{Error, Result};

/// Layouts with more scalars than this are refused, which keeps all sizes clear of overflow.
const MAX_SCALARS: u64 = 1 << 48;
const MAX_RANK: usize = 8;

/// The role of a tensor in a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Part {
    /// Shared by all tasks, and not of a norm layer.
    Trunk,
    /// The classifier of this task.
    Head(usize),
    /// A norm layer's scale, shift or running statistic. Norms are shared by all tasks.
    Norm,
}

/// One axis of a tensor: fixed, or a named width axis that a narrower model cuts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Axis {
    name: Option<Arc<str>>,
    /// The axis is laid out as `[groups, units, span]`, and only the units are ever cut.
    pub(super) groups: usize,
    pub(super) units: usize,
    pub(super) span: usize,
}

impl Axis {
    /// An axis that is never cut: inputs, classes, a vocabulary, a kernel's side.
    pub fn fixed(len: usize) -> Self {
        Self {
            name: None,
            groups: 1,
            units: len,
            span: 1,
        }
    }

    /// A width axis. All axes of one name are cut to the same units.
    pub fn width(name: impl AsRef<str>, units: usize) -> Self {
        Self {
            name: Some(name.as_ref().into()),
            ..Self::fixed(units)
        }
    }

    /// This axis after flattening, where each unit (a channel) spans `positions` values.
    pub fn flattened(&self, positions: usize) -> Self {
        Self {
            span: self.span.saturating_mul(positions),
            ..self.clone()
        }
    }

    /// `heads` copies of this axis side by side. Every head stays, and is cut within itself.
    pub fn per_head(&self, heads: usize) -> Self {
        Self {
            groups: self.groups.saturating_mul(heads),
            ..self.clone()
        }
    }

    /// The name of a width axis.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// How many values lie along the axis.
    pub fn size(&self) -> usize {
        self.groups
            .saturating_mul(self.units)
            .saturating_mul(self.span)
    }

    /// Whether this is `full`, or a cut of it.
    fn is_within(&self, full: &Self) -> bool {
        (&self.name, self.groups, self.span) == (&full.name, full.groups, full.span)
            && (self.units == full.units || (self.name.is_some() && self.units < full.units))
    }
}

impl From<usize> for Axis {
    fn from(len: usize) -> Self {
        Self::fixed(len)
    }
}

impl From<&Axis> for Axis {
    fn from(axis: &Axis) -> Self {
        axis.clone()
    }
}

/// What is known of one tensor apart from its values.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Description", into = "Description")]
pub struct Entry(Arc<(Description, Vec<usize>)>);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Description {
    name: String,
    part: Part,
    statistic: bool,
    axes: Vec<Axis>,
}

impl From<Description> for Entry {
    fn from(description: Description) -> Self {
        let shape = description.axes.iter().map(Axis::size).collect();
        Self(Arc::new((description, shape)))
    }
}

impl From<Entry> for Description {
    fn from(entry: Entry) -> Self {
        entry.0.0.clone()
    }
}

impl Entry {
    /// A tensor that is trained.
    pub fn parameter(name: impl Into<String>, part: Part, axes: Vec<Axis>) -> Self {
        Description {
            name: name.into(),
            part,
            statistic: false,
            axes,
        }
        .into()
    }

    /// A norm layer's running statistic, which no optimiser touches.
    pub fn statistic(name: impl Into<String>, axes: Vec<Axis>) -> Self {
        Description {
            name: name.into(),
            part: Part::Norm,
            statistic: true,
            axes,
        }
        .into()
    }

    /// The name that PyTorch's `state_dict` would give it, such as `layers.0.weight`.
    pub fn name(&self) -> &str {
        &self.0.0.name
    }

    /// The size of each axis, in PyTorch's order.
    pub fn shape(&self) -> &[usize] {
        &self.0.1
    }

    /// The axes, with their names.
    pub fn axes(&self) -> &[Axis] {
        &self.0.0.axes
    }

    /// The number of scalars.
    pub fn len(&self) -> usize {
        self.shape()
            .iter()
            .fold(1, |len, &size| len.saturating_mul(size))
    }

    /// Whether an axis has size 0, which no entry of a [`Layout`] has.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its role in the model.
    pub fn part(&self) -> Part {
        self.0.0.part
    }

    /// Whether it is a running statistic rather than a parameter.
    pub fn is_statistic(&self) -> bool {
        self.0.0.statistic
    }

    /// Whether it has a part in the logits of `task`, as all but the other tasks' heads have.
    pub fn serves(&self, task: usize) -> bool {
        !matches!(self.part(), Part::Head(head) if head != task)
    }

    pub(crate) fn with_axes(&self, axes: Vec<Axis>) -> Self {
        Description {
            axes,
            ..self.0.0.clone()
        }
        .into()
    }

    /// Whether this is `full` at the same or a smaller width.
    pub(crate) fn is_within(&self, full: &Self) -> bool {
        let same_role = (self.part(), self.is_statistic()) == (full.part(), full.is_statistic());
        let mut axes = self.axes().iter().zip(full.axes());
        same_role && self.axes().len() == full.axes().len() && axes.all(|(a, b)| a.is_within(b))
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.name(), self.shape())
    }
}

/// The ordered tensors of a model, without their values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Entries")]
pub struct Layout(Vec<Entry>);

#[derive(Deserialize)]
#[serde(rename = "Layout")]
struct Entries(Vec<Entry>);

impl TryFrom<Entries> for Layout {
    type Error = Error;

    fn try_from(entries: Entries) -> Result<Self> {
        Self::new(entries.0)
    }
}

impl Layout {
    /// Checks that names are unique, sizes sane, and that the axes of one name have equal units.
    pub fn new(entries: Vec<Entry>) -> Result<Self> {
        let mut names = HashSet::new();
        let mut widths = std::collections::HashMap::new();
        let mut scalars = 0_u64;
        for entry in &entries {
            let refuse = |why: &str| Err(Error::input(format!("tensor {entry:?} {why}")));
            scalars = scalars.saturating_add(entry.len() as u64);
            if !names.insert(entry.name()) {
                return refuse("appears twice");
            } else if entry.is_empty() {
                return refuse("has an axis of size 0");
            } else if entry.axes().len() > MAX_RANK {
                return refuse(&format!("has more than {MAX_RANK} axes"));
            } else if scalars > MAX_SCALARS {
                return refuse("makes the model too large: it has more than 2^48 values");
            }
            for axis in entry.axes() {
                let Some(name) = axis.name() else { continue };
                let units = *widths.entry(name).or_insert(axis.units);
                if units != axis.units {
                    let here = axis.units;
                    return refuse(&format!(
                        "gives the width axis `{name}` {here} units, but an earlier tensor gave it {units}"
                    ));
                }
            }
        }
        Ok(Self(entries))
    }

    /// For entries taken, or cut alike, from a layout that was checked.
    pub(super) fn derived(entries: impl Iterator<Item = Entry>) -> Arc<Self> {
        Arc::new(Self(entries.collect()))
    }

    /// The tensors, in order.
    pub fn entries(&self) -> &[Entry] {
        &self.0
    }

    /// The number of scalars, statistics included.
    pub fn len(&self) -> usize {
        self.0.iter().map(Entry::len).sum()
    }

    /// Whether there is no tensor.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The number of scalars that are trained.
    pub fn parameter_count(&self) -> usize {
        self.0
            .iter()
            .filter(|entry| !entry.is_statistic())
            .map(Entry::len)
            .sum()
    }

    /// The size of the values, at four bytes each.
    pub fn bytes(&self) -> u64 {
        4 * self.len() as u64
    }

    /// The index of the tensor of this name.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|entry| entry.name() == name)
    }

    /// The entries that `keep` accepts.
    pub fn select(&self, mut keep: impl FnMut(&Entry) -> bool) -> Arc<Self> {
        Self::derived(self.0.iter().filter(|entry| keep(entry)).cloned())
    }

    /// The name and the units of each width axis, in order of first appearance.
    pub fn width_axes(&self) -> Vec<(&str, usize)> {
        let mut found = Vec::new();
        for axis in self.0.iter().flat_map(Entry::axes) {
            if let Some(name) = axis.name()
                && !found.contains(&(name, axis.units))
            {
                found.push((name, axis.units));
            }
        }
        found
    }

    /// For each entry of `other`, the index of its namesake here.
    pub(crate) fn locate(&self, other: &Self) -> Vec<Option<usize>> {
        if std::ptr::eq(self, other) {
            return (0..self.0.len()).map(Some).collect();
        }
        // Both are nearly always in one order, so each search starts where the last one ended.
        let mut next = 0;
        let find = |wanted: &Entry| {
            let mut order = (next..self.0.len()).chain(0..next);
            let found = order.find(|&index| self.0[index].name() == wanted.name())?;
            next = found + 1;
            Some(found)
        };
        other.0.iter().map(find).collect()
    }

    /// As [`Self::locate`], where every entry of `subset` must be here in the same shape.
    pub(crate) fn locate_all(&self, subset: &Self) -> Result<Vec<usize>> {
        let check = |(index, entry): (Option<usize>, &Entry)| match index {
            Some(index) if self.0[index].shape() == entry.shape() => Ok(index),
            Some(index) => Err(Error::input(format!(
                "tensor `{}` has shape {:?}, where {:?} was expected",
                entry.name(),
                entry.shape(),
                self.0[index].shape()
            ))),
            None => Err(Error::input(format!(
                "tensor `{}` was not expected",
                entry.name()
            ))),
        };
        self.locate(subset)
            .into_iter()
            .zip(subset.entries())
            .map(check)
            .collect()
    }
}
