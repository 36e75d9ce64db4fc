use std::ops::Range;
use std::sync::Arc;

use super::cut::{Cut, Kept};
use super::{Axis, Buffer, Entry, Layout, Params};
use fl_base::{Error, Result};

/// The units of each width axis that a narrower model keeps, in the order that it keeps them.
#[derive(Clone, Debug)]
pub struct Slice {
    full: Layout,
    narrow: Arc<Layout>,
    kept: Kept,
    /// Where each axis has its units among those.
    places: Vec<(String, Range<usize>)>,
}

impl Slice {
    /// Keeps ⌈`width` × W − 1e-6⌉ of the W units of each width axis, and at least one.
    ///
    /// `choose(axis, units, keep)` gives `keep` distinct units below `units`. It is called once for
    /// each axis, in the order of [`Layout::width_axes`].
    pub fn new(
        layout: &Layout,
        width: f64,
        mut choose: impl FnMut(&str, usize, usize) -> Vec<usize>,
    ) -> Result<Self> {
        if !(width > 0.0 && width <= 1.0) {
            return Err(Error::input(format!(
                "a width must be above 0 and at most 1, but is {width}"
            )));
        }
        let axes = layout.width_axes();
        if axes.is_empty() {
            return Err(Error::input(
                "the model has no width axes, so it cannot be narrowed; choose one with hidden layers and nothing frozen, or name its axes with `Axis::width`",
            ));
        }
        let (mut kept, mut places) = (Kept::default(), Vec::new());
        for (name, units) in axes {
            let keep = ((width * units as f64 - 1e-6).ceil() as usize).clamp(1, units);
            let chosen = choose(name, units, keep);
            let mut seen = vec![false; units];
            let is_new = |&unit: &usize| unit < units && !std::mem::replace(&mut seen[unit], true);
            if chosen.len() != keep || !chosen.iter().all(is_new) {
                return Err(Error::input(format!(
                    "the slice of axis `{name}` must have {keep} distinct units below {units}"
                )));
            }
            places.push((name.to_owned(), kept.units.len()..kept.units.len() + keep));
            kept.units.extend(chosen);
        }
        let mut slice = Self {
            full: layout.clone(),
            narrow: Arc::default(),
            kept,
            places,
        };
        slice.narrow = Layout::derived(layout.entries().iter().map(|entry| slice.cut(entry)));
        Ok(slice)
    }

    /// Keeps the first units of each axis.
    pub fn leading(layout: &Layout, width: f64) -> Result<Self> {
        Self::new(layout, width, |_, _, keep| (0..keep).collect())
    }

    /// The layout of the narrow model.
    pub fn layout(&self) -> &Arc<Layout> {
        &self.narrow
    }

    /// The narrow model within `full`, which may be a subset of the layout that was sliced.
    ///
    /// # Panics
    ///
    /// If `full` has a tensor that is not in that layout.
    #[track_caller]
    pub fn take(&self, full: &Params) -> Params {
        let indices = matched(self.full.locate_all(full.layout()));
        let take = |(&index, buffer): (&usize, &Buffer)| {
            let (entry, narrow) = (&self.full.entries()[index], &self.narrow.entries()[index]);
            buffer.gather(&self.cuts(entry), narrow.len())
        };
        let layout = Layout::derived(
            indices
                .iter()
                .map(|&index| self.narrow.entries()[index].clone()),
        );
        Params::from_buffers(
            layout,
            indices.iter().zip(full.buffers()).map(take).collect(),
        )
    }

    /// Adds each value of `narrow` to its place in `full`. Adding ones counts who held what.
    ///
    /// # Panics
    ///
    /// If `narrow` does not pass [`check`](Self::check), or `full` lacks one of its tensors.
    #[track_caller]
    pub fn add_into(&self, full: &mut Params, narrow: &Params) {
        let indices = matched(self.narrow.locate_all(narrow.layout()));
        let entries = Layout::derived(
            indices
                .iter()
                .map(|&index| self.full.entries()[index].clone()),
        );
        let targets = matched(full.layout().locate_all(&entries));
        for ((entry, target), source) in entries.entries().iter().zip(targets).zip(narrow.buffers())
        {
            full.buffers_mut()[target].add_scattered(&self.cuts(entry), source);
        }
    }

    /// Checks that every tensor of `narrow` has the shape that this slice gives it.
    pub fn check(&self, narrow: &Params) -> Result<()> {
        self.narrow.locate_all(narrow.layout()).map(drop)
    }

    fn units(&self, axis: &Axis) -> Option<Range<usize>> {
        let name = axis.name()?;
        let (_, places) = self.places.iter().find(|(kept, _)| kept == name)?;
        Some(places.clone())
    }

    fn cut(&self, entry: &Entry) -> Entry {
        let cut = |axis: &Axis| {
            let mut axis = axis.clone();
            axis.units = self.units(&axis).map_or(axis.units, |kept| kept.len());
            axis
        };
        entry.with_axes(entry.axes().iter().map(cut).collect())
    }

    /// The cuts that make up a tensor's slice, outermost first. There are none if all stays put.
    fn cuts(&self, entry: &Entry) -> Vec<Cut<'_>> {
        let mut cuts = Vec::new();
        let (mut repeats, mut stride) = (1, entry.len());
        for axis in entry.axes() {
            stride /= axis.size();
            match self.units(axis) {
                Some(places)
                    if !self.kept.units[places.clone()]
                        .iter()
                        .copied()
                        .eq(0..axis.units) =>
                {
                    let (groups, stride) = (repeats * axis.groups, stride * axis.span);
                    cuts.push(Cut {
                        groups,
                        units: axis.units,
                        stride,
                        all: &self.kept,
                        places,
                    });
                    // The next cut sees the values of one unit, whose span comes first.
                    repeats = axis.span;
                }
                _ => repeats *= axis.size(),
            }
        }
        cuts
    }
}

#[track_caller]
fn matched(indices: Result<Vec<usize>>) -> Vec<usize> {
    match indices {
        Ok(indices) => indices,
        Err(error) => panic!("these Params do not match the slice: {error}"),
    }
}
