//! An LSTM's recurrence, from a state of zeros. The gates are in PyTorch's order: input, forget,
//! cell and output.

use crate::dense::Shape;
use crate::pointwise::{sigmoid, tanh};
use crate::simd::vectorized;

/// All that a forward pass leaves, step after step.
pub struct Recurrence {
    step: Shape,
    length: usize,
    scale: f32,
    gates: Vec<f32>,
    /// These two begin with the state before the first step.
    cells: Vec<f32>,
    hidden: Vec<f32>,
}

impl Recurrence {
    /// Fills `y`. It and the `given` part of each gate are row after row, each of `length` steps.
    /// `scale` multiplies the recurrent part.
    pub fn forward(
        y: &mut [f32],
        given: &[f32],
        [weights, bias]: [&[f32]; 2],
        length: usize,
        scale: f32,
    ) -> Self {
        let (inputs, outputs) = (bias.len() / 4, bias.len());
        let step = Shape {
            rows: given.len() / outputs / length,
            inputs,
            outputs,
        };
        let size = step.rows * inputs;
        let [mut cells, mut hidden] = [(); 2].map(|()| vec![0.0; size + y.len()]);
        let mut gates = vec![0.0; given.len()];
        for (time, gates) in gates.chunks_mut(4 * size).enumerate() {
            let (before, hidden) = hidden[time * size..].split_at_mut(size);
            let (old, cells) = cells[time * size..].split_at_mut(size);
            step.forward(gates, before, weights);
            for (row, gates) in gates.chunks_mut(outputs).enumerate() {
                let (at, own) = (row * length + time, row * inputs..(row + 1) * inputs);
                let (old, cells, hidden) =
                    (&old[own.clone()], &mut cells[own.clone()], &mut hidden[own]);
                vectorized(
                    #[inline(always)]
                    || {
                        for ((gate, bias), given) in
                            gates.iter_mut().zip(bias).zip(&given[at * outputs..])
                        {
                            *gate = (*gate + bias) * scale + given;
                        }
                        let [i, f, g, o] = quarters(gates);
                        for unit in 0..inputs {
                            (i[unit], f[unit]) = (sigmoid(i[unit]), sigmoid(f[unit]));
                            (g[unit], o[unit]) = (tanh(g[unit]), sigmoid(o[unit]));
                            cells[unit] = f[unit] * old[unit] + i[unit] * g[unit];
                            hidden[unit] = o[unit] * tanh(cells[unit]);
                        }
                    },
                );
                y[at * inputs..][..inputs].copy_from_slice(hidden);
            }
        }
        Self {
            step,
            length,
            scale,
            gates,
            cells,
            hidden,
        }
    }

    /// Fills `d_given`. Gives the shape, the output's gradient and the input of one dense layer, whose
    /// gradients are those of the recurrent weights and bias.
    pub fn backward(
        self,
        d_given: &mut [f32],
        dy: &[f32],
        weights: &[f32],
    ) -> (Shape, Vec<f32>, Vec<f32>) {
        let Self {
            step,
            length,
            scale,
            mut gates,
            cells,
            mut hidden,
        } = self;
        let Shape {
            rows,
            inputs,
            outputs,
        } = step;
        let size = rows * inputs;
        let [mut d_hidden, mut d_cells] = [(); 2].map(|()| vec![0.0; size]);
        for (time, gates) in gates.chunks_mut(4 * size).enumerate().rev() {
            for (row, gates) in gates.chunks_mut(outputs).enumerate() {
                let (at, first) = (row * length + time, time * size + row * inputs);
                let [old, cells] = [first, first + size].map(|it| &cells[it..][..inputs]);
                let (dy, d_hidden) = (
                    &dy[at * inputs..][..inputs],
                    &d_hidden[row * inputs..][..inputs],
                );
                let d_cells = &mut d_cells[row * inputs..][..inputs];
                vectorized(
                    #[inline(always)]
                    || {
                        let [i, f, g, o] = quarters(gates);
                        for unit in 0..inputs {
                            let (dh, squashed) = (dy[unit] + d_hidden[unit], tanh(cells[unit]));
                            let dc = d_cells[unit] + dh * o[unit] * (1.0 - squashed * squashed);
                            d_cells[unit] = dc * f[unit];
                            o[unit] *= dh * squashed * (1.0 - o[unit]);
                            f[unit] *= dc * old[unit] * (1.0 - f[unit]);
                            (i[unit], g[unit]) = (
                                dc * g[unit] * i[unit] * (1.0 - i[unit]),
                                dc * i[unit] * (1.0 - g[unit] * g[unit]),
                            );
                        }
                    },
                );
                d_given[at * outputs..][..outputs].copy_from_slice(gates);
            }
            gates.iter_mut().for_each(|it| *it *= scale);
            step.to_inputs(&mut d_hidden, gates, weights);
        }
        hidden.truncate(length * size);
        (
            Shape {
                rows: rows * length,
                ..step
            },
            gates,
            hidden,
        )
    }
}

#[inline(always)]
fn quarters(gates: &mut [f32]) -> [&mut [f32]; 4] {
    let size = gates.len() / 4;
    let (first, second) = gates.split_at_mut(2 * size);
    let ((a, b), (c, d)) = (first.split_at_mut(size), second.split_at_mut(size));
    [a, b, c, &mut d[..size]]
}
