//! Weights' gradients, which layers either sum over the batch or leave to be clipped row by row.
//!
//! Either way a batch has one forward and one backward pass. A dense layer that a row passes once needs
//! no gradient for each: its norm is the product of two vectors' (Goodfellow, 2015).

use fl_kernels::Floats;
use fl_kernels::dense::Shape;
use fl_kernels::math::{add_sums, dot, plain_channel_sums};

use crate::Device;
use crate::params::Buffer;
use crate::pass::{ByRow, Operand, Pass, Store};

/// Gives a matrix the gradient gᵀx.
pub(super) fn add_product(weight: &Operand, shape: Shape, g: &[f32], x: &[f32]) {
    match weight.apart() {
        Some(_) => weight.add_by_row(ByRow::Product(shape, [g.into(), x.into()])),
        None => weight.descend(|sums| shape.to_weights(sums, g, x)),
    }
}

/// Gives a vector the sum of each of the `channels` of `g`.
pub(super) fn add_channel_sums(weight: &Operand, g: &[f32], channels: usize) {
    let Some(rows) = weight.apart() else {
        return weight
            .add_gradient(|gradient| add_sums(gradient, &plain_channel_sums(g, channels)));
    };
    let sums = g
        .chunks(g.len() / rows)
        .flat_map(|row| plain_channel_sums(row, channels));
    let values = if g.len() == rows * channels {
        g.into()
    } else {
        sums.map(|it| it as f32).collect()
    };
    weight.add_by_row(ByRow::Values(values));
}

/// The part of `values` that belongs to one of `rows` rows.
pub(super) fn of_row<T>(values: &[T], row: usize, rows: usize) -> &[T] {
    &values[row * (values.len() / rows)..][..values.len() / rows]
}

pub(crate) fn keep_rows_apart(pass: &mut Pass, rows: usize, _: usize) {
    pass.apart = Some(rows);
}

pub(crate) fn rows_apart_at_once(_: &Device, [activations, _]: [u64; 2]) -> u64 {
    (128 << 20) / activations.max(1)
}

impl ByRow {
    fn add(&self, row: usize, rows: usize, to: &mut [f32]) {
        match self {
            Self::Product(shape, [g, x]) => {
                let own = Shape {
                    rows: shape.rows / rows,
                    ..*shape
                };
                own.to_weights(to.into(), of_row(g, row, rows), of_row(x, row, rows));
            }
            Self::Values(all) => {
                (to.iter_mut().zip(of_row(all, row, rows))).for_each(|(sum, it)| *sum += it)
            }
            Self::Other(add) => add(row, to),
        }
    }
}

fn square(values: &[f32]) -> f64 {
    values.chunks(4096).map(|it| f64::from(dot(it, it))).sum()
}

pub(crate) fn clipped_sum(
    store: &mut Store,
    indices: &[usize],
    rows: usize,
    clip: f32,
) -> Option<Vec<Buffer>> {
    if store.slots.iter().any(|it| it.gradient.is_some()) {
        return None;
    }
    let mut uses = Vec::from_iter(store.slots.iter().map(|_| Vec::new()));
    store
        .by_row
        .drain(..)
        .for_each(|(index, it)| uses[index].push(it));
    let (mut products, mut others, mut sums) = (Vec::new(), Vec::new(), Vec::new());
    for (place, &index) in indices.iter().enumerate() {
        let len = sums
            .push_mut(Floats::zeros(store.params.entries()[index].len()))
            .len();
        match &mut uses[index] {
            all if matches!(all[..], [ByRow::Product(shape, _)] if shape.rows == rows) => {
                if let Some(ByRow::Product(shape, factors)) = all.pop() {
                    products.push((place, shape, factors));
                }
            }
            all => others.push((place, std::mem::take(all), Floats::zeros(len))),
        }
    }
    for row in 0..rows {
        let of_products = products
            .iter()
            .map(|(.., [g, x])| square(of_row(g, row, rows)) * square(of_row(x, row, rows)));
        let mut squares: f64 = of_products.sum();
        for (_, uses, own) in &mut others {
            own.fill(0.0);
            uses.iter().for_each(|it| it.add(row, rows, own));
            squares += square(own);
        }
        // A norm that is no number must not pass for a small one.
        let norm = squares.sqrt() as f32;
        let factor = if norm <= clip { 1.0 } else { clip / norm };
        for (_, shape, [g, _]) in &mut products {
            g[row * shape.outputs..][..shape.outputs]
                .iter_mut()
                .for_each(|it| *it *= factor);
        }
        for (place, _, own) in &others {
            (sums[*place].iter_mut().zip(own.iter())).for_each(|(sum, it)| *sum += factor * it);
        }
    }
    for (place, shape, [g, x]) in products {
        shape.to_weights((&mut sums[place][..]).into(), &g, &x);
    }
    Some(sums.into_iter().map(Buffer::from).collect())
}
