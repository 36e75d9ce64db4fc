use burn::tensor::Tensor;

use super::{Kind, Native, add_gradient, clients_of, relu_if, scaled, weight_of};
use crate::executor::Affine;
use crate::pass::{Operand, Pass};

/// One batched product. Its gradients are written out, since autograd would give the weights' one
/// transposed, and it would have to be copied.
pub(crate) fn dense(x: Tensor<2>, map: Affine, relu: bool, pass: &mut Pass) -> Tensor<2> {
    let ([outputs, inputs], scale) = (map.sizes(pass).map(|it| it as i64), pass.scale);
    let weights = Vec::from_iter([map.weight].into_iter().chain(map.bias));
    let (clients, (held, node)) = (clients_of(&weights, x.dims()[0], pass), Native::of(x));
    let (held_weight, w, weight) = weight_of(map.weight, clients, pass);
    let (b, bias) = map
        .bias
        .map(|it| weight_of(it, clients, pass))
        .map(|it| (it.1, it.2))
        .unzip();
    let by_client = move |it: &super::Torch, width: i64| it.reshape([clients as i64, -1, width]);
    let (x, is_transposed) = (by_client(&held, inputs), map.is_transposed);
    let w = if is_transposed {
        by_client(&w, outputs).transpose(1, 2)
    } else {
        by_client(&w, inputs)
    };
    let y = match b {
        Some(b) => b.unsqueeze(1).baddbmm(&x, &w.transpose(1, 2), 1, 1),
        None => x.bmm(&w.transpose(1, 2)),
    };
    let y = Native::new(relu_if(relu, scaled(y, scale)).view([-1, outputs]));

    let (needed, bias) = (node.is_some(), bias.filter(Operand::is_trained));
    let trained = weight.is_trained() || bias.is_some();
    let Some(parent) = node.or_else(|| trained.then(|| pass.anchor())) else {
        return y.tensor();
    };
    y.tracked([parent], move |dy, y| {
        let _unchanged_until_here = (held, held_weight);
        let g = if relu {
            y.threshold_backward(dy, 0)
        } else {
            dy.shallow_clone()
        };
        let g = by_client(&scaled(g, scale), outputs);
        if weight.is_trained() {
            let [left, right] = if is_transposed { [&x, &g] } else { [&g, &x] };
            add_gradient(&weight, &left.transpose(1, 2).bmm(right));
        }
        if let Some(bias) = bias {
            add_gradient(&bias, &g.sum_dim_intlist(1, false, Kind::Float));
        }
        [needed.then(|| g.bmm(&w).view([-1, inputs]))]
    })
}
