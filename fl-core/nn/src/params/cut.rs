//! The indices of a tensor that a narrower one keeps.

use std::ops::Range;
use std::sync::OnceLock;

use burn::tensor::{Device, IndexingUpdateOp, Int, Tensor};

use crate::backend::upload_integers;

/// The units that a slice keeps, axis after axis. They go to a device in one piece, and only once.
#[derive(Clone, Debug, Default)]
pub(super) struct Kept {
    pub units: Vec<usize>,
    on_device: OnceLock<Tensor<1, Int>>,
}

/// Keeps some units of a block of values laid out as `[groups, units, stride]`.
pub(super) struct Cut<'a> {
    pub groups: usize,
    pub units: usize,
    pub stride: usize,
    pub all: &'a Kept,
    /// Where this cut's units are among them.
    pub places: Range<usize>,
}

impl Cut<'_> {
    fn kept(&self) -> &[usize] {
        &self.all.units[self.places.clone()]
    }

    fn is_leading(&self) -> bool {
        self.kept().iter().copied().eq(0..self.places.len())
    }

    fn indices(&self, device: &Device) -> Tensor<1, Int> {
        let units = || self.all.units.iter().map(|&unit| unit as i64).collect();
        let all = (self.all.on_device).get_or_init(|| upload_integers(units(), device));
        all.clone().slice(self.places.clone()).to_device(device)
    }

    pub fn gather(values: Tensor<2>, cut: &Self) -> Tensor<2> {
        let (device, blocks) = (values.device(), values.dims()[1] / (cut.units * cut.stride));
        let values = values.reshape([blocks, cut.units, cut.stride]);
        match cut.is_leading() {
            true => values.narrow(1, 0, cut.places.len()).reshape([1, -1]),
            false => values.select(1, cut.indices(&device)).reshape([1, -1]),
        }
    }

    pub fn scatter(values: Tensor<2>, cut: &Self) -> Tensor<2> {
        let (device, kept) = (values.device(), cut.places.len());
        let blocks = values.dims()[1] / (kept * cut.stride);
        let values = values.reshape([blocks, kept, cut.stride]);
        let zeros = Tensor::<3>::zeros([blocks, cut.units, cut.stride], &device);
        let spread = match cut.is_leading() {
            true => zeros.slice_assign([0..blocks, 0..kept], values),
            false => zeros.select_assign(1, cut.indices(&device), values, IndexingUpdateOp::Add),
        };
        spread.reshape([1, -1])
    }
}

/// Visits the stretches of the full tensor that the narrow one is made of, in order.
pub(super) fn for_each_run(cuts: &[Cut<'_>], start: usize, visit: &mut impl FnMut(Range<usize>)) {
    let Some((cut, inner)) = cuts.split_first() else {
        return;
    };
    let neighbours: Vec<_> = cut
        .kept()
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
