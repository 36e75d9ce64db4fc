//! Each layer as one node of burn's graph, with libtorch's forward and backward operations inside.
//!
//! K stacked clients of B rows are one batch of K·B rows, and a weight has a row for each client.
//! Weights' gradients go to the pass's store, so weights never become nodes.

mod dense;
mod dropout;
mod image;
mod norm;

use burn::tensor::{Int, Tensor};
pub(crate) use dense::dense;
pub(crate) use dropout::dropout;
pub(crate) use image::{conv, max_pool, overlapping_max_pool};
pub(crate) use norm::{batch_norm, group_norm, layer_norm, running_norm};

use crate::backend::Node;
use crate::backend::native::{Kind, Native, Reduction, Torch, gradients};
use crate::executor::Activation;
use crate::pass::{Batch, Operand, Pass, Weight};

/// A weight's values as `[clients, values]`, and where its gradient goes.
fn weight_of(weight: &Weight, clients: usize, pass: &mut Pass) -> (Native, Torch, Operand) {
    let operand = pass.operand(weight);
    let (held, _) = Native::of(operand.matrix());
    let values = held.expand([clients as i64, -1], false);
    (held, values, operand)
}

/// The sets of `weights` that an input of these `rows` meets. All clients share frozen ones.
fn clients_of(weights: &[&Weight], rows: usize, pass: &Pass) -> usize {
    match weights.iter().all(|it| pass.is_frozen(it)) {
        true => 1,
        false => pass.clients(rows),
    }
}

fn add_gradient(operand: &Operand, gradient: &Torch) {
    let rows = gradient.size()[0];
    operand.add_matrix(Native::new(gradient.reshape([rows, -1])).tensor());
}

/// A tensor that libtorch's autograd starts from.
fn leaf(values: &Torch, takes_gradient: bool) -> Torch {
    values.detach().set_requires_grad(takes_gradient)
}

/// Runs `forward` under libtorch's autograd, which so picks the backward operations as PyTorch does.
///
/// It gets the inputs, and the `weights` as `[clients, values]`.
fn layer<const D: usize, const E: usize, const N: usize>(
    inputs: [Tensor<D>; N],
    weights: &[&Weight],
    pass: &mut Pass,
    forward: impl FnOnce(&[Torch; N], &[Torch]) -> Torch,
) -> Tensor<E> {
    let clients = clients_of(weights, inputs[0].dims()[0], pass);
    layer_of(clients, inputs, weights, pass, forward)
}

fn layer_of<const D: usize, const E: usize, const N: usize>(
    clients: usize,
    inputs: [Tensor<D>; N],
    weights: &[&Weight],
    pass: &mut Pass,
    forward: impl FnOnce(&[Torch; N], &[Torch]) -> Torch,
) -> Tensor<E> {
    let weights: Vec<_> = weights
        .iter()
        .map(|it| weight_of(it, clients, pass))
        .collect();
    differentiable(inputs, weights, || pass.anchor(), forward)
}

fn differentiable<const D: usize, const E: usize, const N: usize>(
    inputs: [Tensor<D>; N],
    weights: Vec<(Native, Torch, Operand)>,
    mut anchor: impl FnMut() -> Node,
    forward: impl FnOnce(&[Torch; N], &[Torch]) -> Torch,
) -> Tensor<E> {
    let mut inputs = inputs.map(Native::of);
    let xs = inputs.each_ref().map(|(x, node)| leaf(x, node.is_some()));
    let ws: Vec<_> = weights
        .iter()
        .map(|(_, w, it)| leaf(w, it.is_trained()))
        .collect();
    let y = forward(&xs, &ws);
    if !y.requires_grad() {
        return Native::new(y).tensor();
    }
    let parents = inputs
        .each_mut()
        .map(|(_, node)| node.take().unwrap_or_else(&mut anchor));
    let inputs = inputs.map(|(held, _)| held);
    Native::new(y.detach()).tracked(parents, move |dy, _| {
        let leaves: Vec<_> = xs
            .iter()
            .chain(&ws)
            .filter(|it| it.requires_grad())
            .collect();
        let mut found = gradients(&y, dy, &leaves).into_iter();
        // Until here, burn must not write to what libtorch has saved.
        drop(inputs);
        let to_inputs = xs.map(|x| x.requires_grad().then(|| found.next()).flatten());
        let trained = weights.iter().filter(|(.., it)| it.is_trained());
        trained
            .zip(found)
            .for_each(|((.., it), g)| add_gradient(it, &g));
        to_inputs
    })
}

fn scaled(x: Torch, scale: f32) -> Torch {
    if scale == 1.0 {
        x
    } else {
        x * f64::from(scale)
    }
}

/// In place, so `x` must be a result that no backward pass needs.
fn relu_if(relu: bool, mut x: Torch) -> Torch {
    if relu { x.relu_() } else { x }
}

pub(crate) fn relu<const D: usize>(x: Tensor<D>, pass: &mut Pass) -> Tensor<D> {
    layer([x], &[], pass, |[x], _| x.relu())
}

pub(crate) fn activation(x: Tensor<2>, kind: Activation, pass: &mut Pass) -> Tensor<2> {
    layer([x], &[], pass, |[x], _| match kind {
        Activation::Gelu => x.gelu("none"),
        Activation::GeluTanh => x.gelu("tanh"),
        Activation::Silu => x.silu(),
    })
}

/// A batched product for each step, since libtorch's own LSTM has one set of weights.
pub(crate) fn lstm(
    given: Tensor<2>,
    recurrent: [&Weight; 2],
    length: usize,
    pass: &mut Pass,
) -> Tensor<2> {
    let (units, scale) = (given.dims()[1] as i64 / 4, f64::from(pass.scale));
    layer([given], &recurrent, pass, |[given], w| {
        let clients = w[0].size()[0];
        let weights = (w[0].reshape([clients, -1, units]) * scale).transpose(1, 2);
        let given = given.reshape([clients, -1, 4 * units]) + w[1].unsqueeze(1) * scale;
        let steps = given
            .reshape([clients, -1, length as i64, 4 * units])
            .unbind(2);
        let mut cell = steps[0].narrow(2, 0, units).zeros_like();
        let mut all = vec![cell.shallow_clone()];
        for (time, given) in steps.iter().enumerate() {
            let gates = given.baddbmm(&all[time], &weights, 1, 1).chunk(4, 2);
            cell = gates[1].sigmoid() * cell + gates[0].sigmoid() * gates[2].tanh();
            all.push(gates[3].sigmoid() * cell.tanh());
        }
        Torch::stack(&all[1..], 2).reshape([-1, units])
    })
}

/// The clients' tables are one above another.
pub(crate) fn embedding(ids: Tensor<2>, weight: &Weight, pass: &mut Pass) -> Tensor<2> {
    let ([known, width], scale) = (pass.shape(weight).map(|it| it as i64), pass.scale);
    layer([ids.without_autodiff()], &[weight], pass, |[ids], w| {
        let (clients, mut ids) = (w[0].size()[0], ids.to_kind(Kind::Int64));
        if clients > 1 {
            let firsts =
                Torch::arange_start_step(0, clients * known, known, (Kind::Int64, ids.device()));
            ids = ids.reshape([clients, -1]) + firsts.unsqueeze(1);
        }
        scaled(
            Torch::embedding(
                &w[0].reshape([-1, width]),
                &ids.reshape([-1]),
                -1,
                false,
                false,
            ),
            scale,
        )
    })
}

pub(crate) fn attention(
    inputs: [Tensor<2>; 3],
    heads: usize,
    length: usize,
    pass: &mut Pass,
) -> Tensor<2> {
    let [positions, total] = inputs[0].dims();
    let shape = [positions / length, length, heads, total / heads].map(|it| it as i64);
    layer(inputs, &[], pass, |inputs, _| {
        let [query, key, value] = inputs.each_ref().map(|x| x.reshape(shape).transpose(1, 2));
        Torch::scaled_dot_product_attention(
            &query,
            &key,
            &value,
            None::<Torch>,
            0.0,
            true,
            None,
            false,
        )
        .transpose(1, 2)
        .reshape([positions as i64, total as i64])
    })
}

pub(crate) fn cross_entropy(logits: Tensor<2>, batch: &Batch) -> Tensor<1> {
    cross_entropies(logits, batch.targets(), 1)
}

pub(crate) fn cross_entropies(
    logits: Tensor<2>,
    targets: Tensor<1, Int>,
    clients: usize,
) -> Tensor<1> {
    let targets = Native::of_integers(targets);
    let sums = |x: Torch| (x.reshape([clients as i64, -1])).sum_dim_intlist(1, false, Kind::Float);
    let anchor = || unreachable!("with no weights, only tracked logits give a tracked loss");
    differentiable([logits], Vec::new(), anchor, |[logits], _| {
        // A copy, since libtorch saves it for the backward pass.
        let losses =
            logits.cross_entropy_loss(&targets.copy(), None::<Torch>, Reduction::None, -1, 0.0);
        sums(losses) / sums(targets.ge(0)).clamp_min(1)
    })
}
