use burn::tensor::Tensor;

use super::{Kind, Native, add_gradient, relu_if, scaled, weight_of};
use crate::pass::{Pass, Weight};

/// One batched product. Its gradients are written out, since autograd would give the weights' one
/// transposed, and it would have to be copied.
pub(crate) fn dense(
    x: Tensor<2>,
    weight: &Weight,
    bias: &Weight,
    relu: bool,
    pass: &mut Pass,
) -> Tensor<2> {
    let ([outputs, inputs], scale) = (pass.shape(weight).map(|it| it as i64), pass.scale);
    let (clients, (held, node)) = (pass.clients(x.dims()[0]), Native::of(x));
    let [(held_weight, w, weight), (_, b, bias)] =
        [weight, bias].map(|it| weight_of(it, clients, pass));
    let by_client = move |it: &super::Torch, width: i64| it.reshape([clients as i64, -1, width]);
    let (x, w) = (by_client(&held, inputs), by_client(&w, inputs));
    let y = b.unsqueeze(1).baddbmm(&x, &w.transpose(1, 2), 1, 1);
    let y = Native::new(relu_if(relu, scaled(y, scale)).view([-1, outputs]));

    let (needed, trained) = (node.is_some(), weight.is_trained() || bias.is_trained());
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
            add_gradient(&weight, &g.transpose(1, 2).bmm(&x));
        }
        if bias.is_trained() {
            add_gradient(&bias, &g.sum_dim_intlist(1, false, Kind::Float));
        }
        [needed.then(|| g.bmm(&w).view([-1, inputs]))]
    })
}
