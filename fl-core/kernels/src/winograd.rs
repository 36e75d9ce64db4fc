//! Convolution by Winograd's minimal filtering (Lavin and Gray, 2016), on tiles of 6×6 inputs.
//!
//! A tile d and a kernel g give the outputs Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A: 4×4 of them for a 3×3 kernel
//! and 2×2 for a 5×5 one, from 36 products rather than 144 or 100. The backward pass is the
//! transpose of each of those steps.

use crate::Floats;
use crate::conv::Geometry;
use crate::simd::{Constant, LANES, Left, Offsets, Right, Square, product, winograd_transform};

const TILE: usize = 6;
/// The tiles that are transformed at a time.
const BLOCK: usize = 96;
/// The polynomials are evaluated at these points, and at infinity.
const POINTS: [f32; 5] = [0.0, 1.0, -1.0, 2.0, -2.0];

/// The powers of each point, times its weight.
const fn powers<const N: usize>(weights: [f32; 5]) -> [[f32; N]; TILE] {
    let (mut matrix, mut at) = ([[0.0; N]; TILE], 0);
    while at < POINTS.len() * N {
        let (point, power) = (at / N, at % N);
        matrix[point][power] = if power == 0 {
            weights[point]
        } else {
            matrix[point][power - 1] * POINTS[point]
        };
        at += 1;
    }
    matrix[TILE - 1][N - 1] = 1.0;
    matrix
}

struct A;
struct Bt;
struct G;
struct Transposed<M>(M);

impl<const N: usize> Constant<TILE, N> for A {
    const MATRIX: [[f32; N]; TILE] = powers([1.0; 5]);
}

impl<const N: usize> Constant<TILE, N> for G {
    const MATRIX: [[f32; N]; TILE] =
        powers([1.0 / 4.0, -1.0 / 6.0, -1.0 / 6.0, 1.0 / 24.0, 1.0 / 24.0]);
}

impl Constant<TILE, TILE> for Bt {
    const MATRIX: [[f32; TILE]; TILE] = [
        [4.0, 0.0, -5.0, 0.0, 1.0, 0.0],
        [0.0, -4.0, -4.0, 1.0, 1.0, 0.0],
        [0.0, 4.0, -4.0, -1.0, 1.0, 0.0],
        [0.0, -2.0, -1.0, 2.0, 1.0, 0.0],
        [0.0, 2.0, -1.0, -2.0, 1.0, 0.0],
        [0.0, 4.0, 0.0, -5.0, 0.0, 1.0],
    ];
}

impl<M: Constant<IN, OUT>, const OUT: usize, const IN: usize> Constant<OUT, IN> for Transposed<M> {
    const MATRIX: [[f32; IN]; OUT] = {
        let (mut matrix, mut at) = ([[0.0; IN]; OUT], 0);
        while at < OUT * IN {
            matrix[at / IN][at % IN] = M::MATRIX[at % IN][at / IN];
            at += 1;
        }
        matrix
    };
}

/// The values of one transformed tile, plus a cache line so that tiles fall on different sets.
fn stride(channels: usize) -> usize {
    TILE * TILE * channels + 2 * LANES
}

/// The transformed tile at `index`.
fn transformed(index: usize, channels: usize) -> Square {
    Square {
        start: index * stride(channels),
        steps: [TILE * channels, channels],
        size: [TILE; 2],
    }
}

/// A convolution with its kernels transformed.
pub struct Winograd {
    geometry: Geometry,
    kernels: Floats,
    /// Each tile's square in the padded input, and in the output.
    tiles: Vec<[Square; 2]>,
}

impl Winograd {
    /// `None` if the method does not apply, or its transforms would cost more than it saves.
    pub fn new(geometry: Geometry, kernel: &[f32]) -> Option<Self> {
        let Geometry {
            rows,
            inputs,
            outputs,
            window,
            ..
        } = geometry;
        if window.stride != 1 || ![3, 5].contains(&window.side) || (inputs | outputs) % LANES != 0 {
            return None;
        }
        let ([height, width], step) = (
            geometry.output_size().map(|size| size * geometry.pool),
            TILE + 1 - window.side,
        );
        // Rough costs for each pair of channels: the products, the tiles' transforms, the kernel's.
        let count = rows * height.div_ceil(step) * width.div_ceil(step);
        let cost =
            count * TILE * TILE + count * 350 * (inputs + outputs) / (inputs * outputs) + 1400;
        if 5 * cost > 4 * rows * height * width * window.side.pow(2) {
            return None;
        }
        let mut tiles = Vec::with_capacity(count);
        for (row, down) in
            (0..rows).flat_map(|row| (0..height).step_by(step).map(move |down| (row, down)))
        {
            tiles.extend((0..width).step_by(step).map(|across| {
                let size = [step.min(height - down), step.min(width - across)];
                let input = Square {
                    start: row * geometry.image() + down * geometry.line() + across * inputs,
                    steps: [geometry.line(), inputs],
                    size: size.map(|size| size + window.side - 1),
                };
                let start = ((row * height + down) * width + across) * outputs;
                [
                    input,
                    Square {
                        start,
                        steps: [width * outputs, outputs],
                        size,
                    },
                ]
            }));
        }
        let mut this = Self {
            geometry,
            kernels: Floats::zeros(outputs * stride(inputs)),
            tiles,
        };
        let transform = if window.side == 3 {
            winograd_transform::<G, TILE, 3, false>
        } else {
            winograd_transform::<G, TILE, 5, false>
        };
        for output in 0..outputs {
            let from = this.kernel(output);
            transform(
                (&mut this.kernels, transformed(output, inputs)),
                (kernel, from),
                inputs,
            );
        }
        Some(this)
    }

    fn kernel(&self, output: usize) -> Square {
        let (side, run) = (self.geometry.window.side, self.geometry.run());
        Square {
            start: output * side * run,
            steps: [run, self.geometry.inputs],
            size: [side; 2],
        }
    }

    fn blocks(&self) -> std::slice::Chunks<'_, [Square; 2]> {
        self.tiles
            .chunks(self.tiles.len().div_ceil(self.tiles.len().div_ceil(BLOCK)))
    }

    fn scratch(&self) -> [Floats; 2] {
        [self.geometry.inputs, self.geometry.outputs]
            .map(|channels| Floats::zeros(BLOCK.min(self.tiles.len()) * stride(channels)))
    }

    fn transform_inputs(&self, v: &mut [f32], x: &[f32], tiles: &[[Square; 2]]) {
        let inputs = self.geometry.inputs;
        for (index, &[from, _]) in tiles.iter().enumerate() {
            winograd_transform::<Bt, TILE, TILE, false>(
                (v, transformed(index, inputs)),
                (x, from),
                inputs,
            );
        }
    }

    /// Writes the convolution of the padded input `x`, before any pooling.
    pub fn forward(&self, y: &mut [f32], x: &[f32]) {
        let (
            Geometry {
                inputs,
                outputs,
                window,
                ..
            },
            [mut v, mut m],
        ) = (self.geometry, self.scratch());
        let finish = match window.side {
            3 => winograd_transform::<Transposed<A>, 4, TILE, false>,
            _ => winograd_transform::<Transposed<A>, 2, TILE, false>,
        };
        for tiles in self.blocks() {
            self.transform_inputs(&mut v, x, tiles);
            m.fill(0.0);
            for cell in 0..TILE * TILE {
                let left = Left::new(&v[cell * inputs..], [tiles.len(), inputs], stride(inputs));
                let right =
                    Right::by_columns(&self.kernels[cell * inputs..], outputs, stride(inputs));
                product(
                    &mut m[cell * outputs..],
                    Offsets::Every(tiles.len(), stride(outputs)),
                    1.0,
                    left,
                    right,
                );
            }
            for (index, &[_, to]) in tiles.iter().enumerate() {
                finish((y, to), (&m, transformed(index, outputs)), outputs);
            }
        }
    }

    /// From `g`, the gradient of the output: those of the kernel and of the padded input.
    pub fn backward(&self, g: &[f32], x: &[f32]) -> [Floats; 2] {
        let (
            Geometry {
                inputs,
                outputs,
                window,
                ..
            },
            [mut v, mut m],
        ) = (self.geometry, self.scratch());
        let (mut du, mut dx) = (
            Floats::zeros(self.kernels.len()),
            self.geometry.padded_zeros(),
        );
        let begin = if window.side == 3 {
            winograd_transform::<A, TILE, 4, false>
        } else {
            winograd_transform::<A, TILE, 2, false>
        };
        for tiles in self.blocks() {
            for (index, &[_, from]) in tiles.iter().enumerate() {
                begin((&mut m, transformed(index, outputs)), (g, from), outputs);
            }
            let dm = |cell: usize| {
                Left::new(
                    &m[cell * outputs..],
                    [tiles.len(), outputs],
                    stride(outputs),
                )
            };
            self.transform_inputs(&mut v, x, tiles);
            for cell in 0..TILE * TILE {
                let right = Right::by_rows(&v[cell * inputs..], inputs, stride(inputs));
                product(
                    &mut du[cell * inputs..],
                    Offsets::Every(outputs, stride(inputs)),
                    1.0,
                    dm(cell).transposed(),
                    right,
                );
            }
            v.fill(0.0);
            for cell in 0..TILE * TILE {
                let right = Right::by_rows(&self.kernels[cell * inputs..], inputs, stride(inputs));
                product(
                    &mut v[cell * inputs..],
                    Offsets::Every(tiles.len(), stride(inputs)),
                    1.0,
                    dm(cell),
                    right,
                );
            }
            for (index, &[to, _]) in tiles.iter().enumerate() {
                winograd_transform::<Transposed<Bt>, TILE, TILE, true>(
                    (&mut dx, to),
                    (&v, transformed(index, inputs)),
                    inputs,
                );
            }
        }
        let mut sums = Floats::zeros(outputs * window.side * self.geometry.run());
        let finish = match window.side {
            3 => winograd_transform::<Transposed<G>, 3, TILE, false>,
            _ => winograd_transform::<Transposed<G>, 5, TILE, false>,
        };
        for output in 0..outputs {
            finish(
                (&mut sums, self.kernel(output)),
                (&du, transformed(output, inputs)),
                inputs,
            );
        }
        [sums, dx]
    }
}
