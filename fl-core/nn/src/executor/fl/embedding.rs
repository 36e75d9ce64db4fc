use burn::tensor::Tensor;

use super::by_row::of_row;
use super::result;
use crate::backend::Array;
use crate::pass::{ByRow, Pass, Weight};

pub(crate) fn embedding(ids: Tensor<2>, weight: &Weight, pass: &mut Pass) -> Tensor<2> {
    let ([count, width], scale, weight) = (pass.shape(weight), pass.scale, pass.operand(weight));
    let start = |&id: &f32| {
        assert!(
            (0.0..count as f32).contains(&id),
            "an embedding of {count} ids was given the id {id}"
        );
        id as usize * width
    };
    let (starts, table): (Vec<_>, _) = (
        Array::of(ids).0.iter().map(start).collect(),
        weight.values(),
    );
    let y = Array::new([starts.len(), width], |y| {
        for (y, &start) in y.chunks_mut(width).zip(&starts) {
            y.iter_mut()
                .zip(&table[start..])
                .for_each(|(y, value)| *y = value * scale);
        }
    });
    result(y, None, weight.is_trained(), pass, move |dy, _, _| {
        let add = move |gradient: &mut [f32], dy: &[f32], starts: &[usize]| {
            for (dy, &start) in dy.chunks(width).zip(starts) {
                (gradient[start..].iter_mut().zip(dy)).for_each(|(sum, dy)| *sum += dy * scale);
            }
        };
        match weight.apart().map(|rows| (rows, dy.to_vec())) {
            None => weight.add_gradient(|gradient| add(gradient, dy, &starts)),
            Some((rows, dy)) => weight.add_by_row(ByRow::Other(Box::new(move |row, gradient| {
                add(gradient, of_row(&dy, row, rows), of_row(&starts, row, rows));
            }))),
        }
        None
    })
}
