use std::ops::Range;
use std::sync::Arc;

use burn::tensor::{IndexingUpdateOp, Int, Tensor, TensorData};

use super::{Axis, Buffer, Entry, Floats, Layout, Params};
use crate::{Error, Result};

/// The units of each width axis that a narrower model keeps, in the order that it keeps them.
#[derive(Clone, Debug)]
pub struct Slice {
    full: Layout,
    narrow: Arc<Layout>,
    kept: Vec<(String, Vec<usize>)>,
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
                "the model has no width axes, so it cannot be narrowed; choose one with hidden layers, or name its axes with `Axis::width`",
            ));
        }
        let mut kept = Vec::new();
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
            kept.push((name.to_owned(), chosen));
        }
        let mut slice = Self {
            full: layout.clone(),
            narrow: Arc::default(),
            kept,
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
            let cuts = self.cuts(entry);
            match buffer {
                _ if cuts.is_empty() => buffer.clone(),
                Buffer::Host(values) => {
                    let mut taken = Floats::with_capacity(narrow.len());
                    for_each_run(&cuts, 0, &mut |run| taken.extend_from_slice(&values[run]));
                    taken.into()
                }
                Buffer::Device(tensor) => {
                    cuts.iter().fold(Tensor::clone(tensor), Cut::gather).into()
                }
            }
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
            let cuts = self.cuts(entry);
            let target = &mut full.buffers_mut()[target];
            match &*target {
                _ if cuts.is_empty() => target.add_scaled(1.0, source),
                Buffer::Host(_) => target.edit(|sums| {
                    let source = source.values();
                    let mut rest = &*source;
                    for_each_run(&cuts, 0, &mut |run| {
                        let (next, later) = rest.split_at(run.len());
                        sums[run]
                            .iter_mut()
                            .zip(next)
                            .for_each(|(sum, value)| *sum += value);
                        rest = later;
                    });
                }),
                Buffer::Device(sums) => {
                    let spread = cuts
                        .iter()
                        .rev()
                        .fold(source.tensor(&sums.device()), Cut::scatter);
                    target.add_scaled(1.0, &spread.into());
                }
            }
        }
    }

    /// Checks that every tensor of `narrow` has the shape that this slice gives it.
    pub fn check(&self, narrow: &Params) -> Result<()> {
        self.narrow.locate_all(narrow.layout()).map(drop)
    }

    fn units(&self, axis: &Axis) -> Option<&[usize]> {
        let name = axis.name()?;
        self.kept
            .iter()
            .find(|(kept, _)| kept == name)
            .map(|(_, units)| &units[..])
    }

    fn cut(&self, entry: &Entry) -> Entry {
        let cut = |axis: &Axis| {
            let mut axis = axis.clone();
            axis.units = self.units(&axis).map_or(axis.units, <[_]>::len);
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
                Some(kept) if !kept.iter().copied().eq(0..axis.units) => {
                    let (groups, stride) = (repeats * axis.groups, stride * axis.span);
                    cuts.push(Cut {
                        groups,
                        units: axis.units,
                        stride,
                        kept,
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

/// Keeps some units of a block of values laid out as `[groups, units, stride]`.
struct Cut<'a> {
    groups: usize,
    units: usize,
    stride: usize,
    kept: &'a [usize],
}

impl Cut<'_> {
    fn indices(&self, device: &burn::tensor::Device) -> Tensor<1, Int> {
        let indices = self.kept.iter().map(|&unit| unit as i64).collect();
        Tensor::from_data(
            TensorData::new::<i64, _>(indices, [self.kept.len()]),
            device,
        )
    }

    fn gather(values: Tensor<1>, cut: &Self) -> Tensor<1> {
        let blocks = values.dims()[0] / (cut.units * cut.stride);
        let indices = cut.indices(&values.device());
        values
            .reshape([blocks, cut.units, cut.stride])
            .select(1, indices)
            .flatten(0, 2)
    }

    fn scatter(values: Tensor<1>, cut: &Self) -> Tensor<1> {
        let device = values.device();
        let blocks = values.dims()[0] / (cut.kept.len() * cut.stride);
        let values = values.reshape([blocks, cut.kept.len(), cut.stride]);
        Tensor::zeros([blocks, cut.units, cut.stride], &device)
            .select_assign(1, cut.indices(&device), values, IndexingUpdateOp::Add)
            .flatten(0, 2)
    }
}

/// Visits the stretches of the full tensor that the narrow one is made of, in order.
fn for_each_run(cuts: &[Cut<'_>], start: usize, visit: &mut impl FnMut(Range<usize>)) {
    let Some((cut, inner)) = cuts.split_first() else {
        return;
    };
    let neighbours: Vec<_> = cut
        .kept
        .chunk_by(|&a, &b| inner.is_empty() && b == a + 1)
        .collect();
    for group in 0..cut.groups {
        for units in &neighbours {
            let first = start + (group * cut.units + units[0]) * cut.stride;
            match inner {
                [] => visit(first..first + units.len() * cut.stride),
                _ => for_each_run(inner, first, visit),
            }
        }
    }
}

#[track_caller]
fn matched(indices: Result<Vec<usize>>) -> Vec<usize> {
    match indices {
        Ok(indices) => indices,
        Err(error) => panic!("these Params do not match the slice: {error}"),
    }
}
