use burn::tensor::Tensor;
use fl_kernels::attention::Heads;

use crate::backend::Array;
use crate::pass::Pass;

pub(crate) fn attention(
    inputs: [Tensor<2>; 3],
    heads: usize,
    length: usize,
    pass: &mut Pass,
) -> Tensor<2> {
    let (shape, mut weights) = (inputs[0].dims(), Vec::new());
    let heads = Heads::new(shape, heads, length);
    let [(query, query_node), (key, key_node), (value, value_node)] = inputs.map(Array::of);
    let y = Array::filled(shape, |y| {
        weights = heads.forward(y, [&query, &key, &value])
    });
    let nodes = [query_node, key_node, value_node];
    if nodes.iter().all(Option::is_none) {
        return y.tensor();
    }
    let needed = nodes.each_ref().map(Option::is_some);
    y.tracked(
        nodes.map(|node| node.unwrap_or_else(|| pass.anchor())),
        move |dy, _| {
            let mut gradients = [(); 3].map(|()| Array::filled(shape, |_| {}));
            heads.backward(
                gradients.each_mut().map(Array::fresh_values),
                dy,
                [&query, &key, &value],
                &weights,
            );
            let mut needed = needed.into_iter();
            gradients.map(|it| needed.next()?.then_some(it))
        },
    )
}
