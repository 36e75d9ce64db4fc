//! Dense layers and convolutions.

use fl_kernels::conv::{Geometry, Window};
use fl_kernels::dense::Shape;
use fl_kernels::simd::{Lists, Sums};

use crate::{check, values};

#[test]
fn dense_layers_of_every_kind_of_shape() {
    let edges = [1, 7, 8, 9, 17, 40, 49, 64, 75]
        .into_iter()
        .flat_map(|it| [[29, 13, it], [it, 24, 11], [it, it, 64]]);
    let large = [
        [10, 784, 300],
        [40, 784, 200],
        [12, 1040, 10],
        [50, 272, 330],
        [200, 300, 70],
        [70, 530, 280],
        [270, 21, 512],
        [131, 200, 768],
    ];
    for ([rows, inputs, outputs], zeros) in edges
        .chain(large)
        .flat_map(|it| [(it, 0.0), (it, 0.5), (it, 0.93)])
    {
        let (shape, case) = (
            Shape {
                rows,
                inputs,
                outputs,
            },
            format!("{rows}×{inputs}×{outputs}, {zeros} zeros"),
        );
        let (x, g) = (
            values(rows * inputs, 1, zeros),
            values(rows * outputs, 2, zeros),
        );
        let [weights, shift] = [3, 4].map(|seed| values(outputs * inputs, seed, 0.0));
        let (mut y, mut dx) = (vec![0.0; g.len()], vec![0.0; x.len()]);
        let mut stepped = Vec::from_iter(weights.iter().zip(&shift).map(|(a, b)| f64::from(a + b)));
        for row in 0..rows {
            for output in 0..outputs {
                for input in 0..inputs {
                    let (i, o, w) = (
                        row * inputs + input,
                        row * outputs + output,
                        output * inputs + input,
                    );
                    y[o] += f64::from(x[i] * weights[w]);
                    dx[i] += f64::from(g[o] * weights[w]);
                    stepped[w] -= f64::from(0.5 * g[o] * x[i]);
                }
            }
        }
        check(&case, &[y, dx, stepped].concat(), || {
            let (mut y, mut dx, mut stepped) = (
                vec![f32::NAN; g.len()],
                vec![f32::NAN; x.len()],
                weights.clone(),
            );
            shape.forward(&mut y, &x, &weights);
            shape.to_inputs(&mut dx, &g, &weights);
            shape.to_weights(
                Sums {
                    values: &mut stepped,
                    factor: -0.5,
                    shift: Some(&shift),
                },
                &g,
                &x,
            );
            [y, dx, stepped].concat()
        });
    }
}

/// Calls `term` with the input and the weight of each term of one output.
fn terms(
    it: &Geometry,
    [row, down, across, output]: [usize; 4],
    mut term: impl FnMut(usize, usize),
) {
    let Window {
        side,
        stride,
        padding,
    } = it.window;
    for tap in 0..side * side {
        let [down, across] = [down * stride + tap / side, across * stride + tap % side]
            .map(|it| it.wrapping_sub(padding));
        for input in (0..it.inputs).filter(|_| down < it.size[0] && across < it.size[1]) {
            term(
                ((row * it.size[0] + down) * it.size[1] + across) * it.inputs + input,
                (output * it.inputs + input) * side * side + tap,
            );
        }
    }
}

#[test]
fn convolutions_by_every_method() {
    // Rows, inputs, outputs, height, width, the kernel's side, stride, padding, and pooling.
    let cases = [
        [3, 1, 6, 12, 13, 5, 1, 0, 2],
        [5, 6, 16, 9, 8, 5, 1, 2, 2],
        [2, 3, 9, 7, 5, 3, 1, 1, 1],
        [9, 24, 40, 15, 14, 3, 2, 1, 1],
        [4, 16, 24, 6, 7, 1, 2, 0, 1],
        [2, 16, 16, 4, 4, 3, 1, 3, 1],
        [1, 3, 8, 30, 27, 3, 1, 1, 1],
        // Winograd's.
        [3, 72, 80, 7, 10, 3, 1, 1, 1],
        [12, 24, 16, 13, 16, 3, 1, 0, 1],
        [4, 16, 32, 5, 6, 3, 1, 2, 1],
        [3, 40, 32, 9, 8, 5, 1, 2, 1],
        [4, 32, 48, 11, 8, 5, 1, 2, 2],
    ];
    for (case, zeros) in cases.into_iter().flat_map(|it| [(it, 0.0), (it, 0.9)]) {
        let [
            rows,
            inputs,
            outputs,
            height,
            width,
            side,
            stride,
            padding,
            pool,
        ] = case;
        let geometry = Geometry {
            rows,
            inputs,
            outputs,
            window: Window {
                side,
                stride,
                padding,
            },
            size: [height, width],
            pool,
        };
        let [down, across] = geometry.output_size();
        let (x, weights) = (
            values(rows * height * width * inputs, 1, 0.0),
            values(outputs * inputs * side * side, 2, 0.0),
        );
        let g = values(rows * down * across * outputs, 3, zeros);
        let (mut y, mut dx, mut gradient) =
            (Vec::new(), vec![0.0; x.len()], vec![1.0; weights.len()]);
        for (at, &g) in g.iter().enumerate() {
            let position = at / outputs;
            let corners = (0..pool * pool).map(|corner| {
                let place = [
                    position / across / down,
                    position / across % down * pool + corner / 2,
                    position % across * pool + corner % 2,
                    at % outputs,
                ];
                let mut sum = 0.0;
                terms(&geometry, place, |i, w| sum += f64::from(x[i] * weights[w]));
                (sum, place)
            });
            let (largest, place) = corners.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
            y.push(largest);
            terms(&geometry, place, |i, w| {
                dx[i] += f64::from(g * weights[w]);
                gradient[w] += f64::from(g * x[i]);
            });
        }
        check(
            &format!("{case:?}, {zeros} zeros"),
            &[y, dx, gradient].concat(),
            || {
                let (mut y, mut dx, mut gradient) = (
                    vec![f32::NAN; g.len()],
                    vec![f32::NAN; x.len()],
                    vec![1.0; weights.len()],
                );
                let backward = geometry.backward(&g, geometry.forward(&mut y, &x, &weights));
                backward.to_inputs(&mut dx, &weights);
                backward.to_weights(&mut gradient, &x);
                [y, dx, gradient].concat()
            },
        );
    }
}

/// A pushed term would overwrite a dealt one, and escape the check of its bounds.
#[test]
#[should_panic = "either pushed or dealt"]
fn lists_that_were_dealt_take_no_more() {
    let mut lists = Lists::default();
    lists.deal((&[0], &[0]), (&[1.0], &[0]), 8);
    lists.push(8, [(16, 0.0)].into_iter());
}
