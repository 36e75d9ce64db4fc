//! The indices of a tensor that a narrower one keeps.

use std::ops::Range;

use burn::tensor::{IndexingUpdateOp, Int, Tensor, TensorData};

/// Keeps some units of a block of values laid out as `[groups, units, stride]`.
pub(super) struct Cut<'a> {
    pub groups: usize,
    pub units: usize,
    pub stride: usize,
    pub kept: &'a [usize],
}

impl Cut<'_> {
    fn indices(&self, device: &burn::tensor::Device) -> Tensor<1, Int> {
        let indices = self.kept.iter().map(|&unit| unit as i64).collect();
        Tensor::from_data(
            TensorData::new::<i64, _>(indices, [self.kept.len()]),
            device,
        )
    }

    pub fn gather(values: Tensor<1>, cut: &Self) -> Tensor<1> {
        let blocks = values.dims()[0] / (cut.units * cut.stride);
        let indices = cut.indices(&values.device());
        values
            .reshape([blocks, cut.units, cut.stride])
            .select(1, indices)
            .flatten(0, 2)
    }

    pub fn scatter(values: Tensor<1>, cut: &Self) -> Tensor<1> {
        let device = values.device();
        let blocks = values.dims()[0] / (cut.kept.len() * cut.stride);
        let values = values.reshape([blocks, cut.kept.len(), cut.stride]);
        Tensor::zeros([blocks, cut.units, cut.stride], &device)
            .select_assign(1, cut.indices(&device), values, IndexingUpdateOp::Add)
            .flatten(0, 2)
    }
}

/// Visits the stretches of the full tensor that the narrow one is made of, in order.
pub(super) fn for_each_run(cuts: &[Cut<'_>], start: usize, visit: &mut impl FnMut(Range<usize>)) {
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
