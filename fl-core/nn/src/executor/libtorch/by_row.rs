//! Each row's own gradient, from a stack in which every row is a client.

use burn::tensor::Tensor;
use rand::Rng;

use crate::backend::{Budget, Device, upload_integers};
use crate::params::Buffer;
use crate::pass::{Pass, Stack, Store};

pub(crate) fn keep_rows_apart(pass: &mut Pass, rows: usize, keys: usize) {
    let all = Vec::from_iter((0..rows * keys).map(|_| i64::from(pass.stream.next_u32())));
    let keys =
        (keys > 0).then(|| upload_integers(all, &pass.device().burn()).reshape([rows, keys]));
    pass.stack = Some(Stack {
        clients: rows,
        rows: 1,
        fewest: 1,
        present: None,
        keys,
    });
}

/// Each has a copy of the weights, its gradient and that one's squares.
pub(crate) fn rows_apart_at_once(device: &Device, [activations, weights]: [u64; 2]) -> u64 {
    device.budget(Budget::Evaluation) / (2 * activations + 3 * weights)
}

pub(crate) fn clipped_sum(
    store: &mut Store,
    indices: &[usize],
    rows: usize,
    clip: f32,
) -> Option<Vec<Buffer>> {
    let each = indices.iter().map(|&it| store.take_gradient(it).matrix());
    let all: Vec<Tensor<2>> = each.map(|it| it.expand([rows as i64, -1])).collect();
    let squares = all
        .iter()
        .map(|it| it.clone().square().sum_dim(1))
        .reduce(|a, b| a + b)?;
    let factors = (squares.sqrt().clamp_min(clip).recip() * clip).transpose();
    Some(
        all.into_iter()
            .map(|it| factors.clone().matmul(it).into())
            .collect(),
    )
}
