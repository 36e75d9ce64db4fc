//! Convolution by Winograd's minimal filtering (Lavin and Gray, 2016), on tiles of 6×6 inputs.
//!
//! A tile d and a kernel g give the outputs Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A: 4×4 of them for a 3×3 kernel
//! and 2×2 for a 5×5 one, from 36 products rather than 144 or 100. The gradient of the
//! input is such a convolution too, with the kernels turned, and that of the kernels is the transpose of each step.
//!
//! Transformed kernels are four times the weights' size, so they are made a block at a time and never leave the cache.

use std::ops::Range;

use crate::Scratch;
use crate::conv::Geometry;
use crate::crew::{PASS, blocks, each, even_blocks, portion};
use crate::math::add;
use crate::simd::{
    Constant, LANES, Left, Right, Square, product, set_product, transpose, winograd_transform,
};

const TILE: usize = 6;
const CELLS: usize = TILE * TILE;
/// Up to about so many tiles are transformed at a time.
const GROUP: usize = 256;
/// The input and the output channels of a block of kernels.
const BLOCK: usize = 64;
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
/// For a kernel that is turned by half a circle.
struct Turned;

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

impl<const N: usize> Constant<TILE, N> for Turned {
    const MATRIX: [[f32; N]; TILE] = {
        let (mut matrix, mut row) = (<G as Constant<TILE, N>>::MATRIX, 0);
        while row < TILE {
            matrix[row].reverse();
            row += 1;
        }
        matrix
    };
}

/// Writes the transformed kernels of some input and output channels, as [`in_block`] has them.
type Expand<'a> = dyn Fn(&mut [f32], [Range<usize>; 2]) + Sync + 'a;
type Transform = fn((&mut [f32], Square), (&[f32], Square), usize);

/// The values of one transformed tile, plus a cache line so that tiles fall on different sets.
fn stride(channels: usize) -> usize {
    CELLS * channels + 2 * LANES
}

/// The transformed tile at `index`.
fn transformed(index: usize, channels: usize) -> Square {
    Square::whole(
        index * stride(channels),
        [TILE * channels, channels],
        TILE,
        stride(channels),
    )
}

/// A convolution that is cut into tiles. A band is one line of tiles, across an image.
#[derive(Clone, Copy)]
pub struct Winograd {
    rows: usize,
    inputs: usize,
    outputs: usize,
    side: usize,
    padding: usize,
    /// The height and width of the input, and of the output before any pooling.
    from: [usize; 2],
    to: [usize; 2],
}

impl Winograd {
    /// `None` if the method does not apply, or its transforms would cost more than it saves.
    pub fn new(geometry: Geometry) -> Option<Self> {
        let Geometry {
            rows,
            inputs,
            outputs,
            window,
            size: from,
            pool,
        } = geometry;
        let (side, padding, to) = (
            window.side,
            window.padding,
            geometry.output_size().map(|size| size * pool),
        );
        if window.stride != 1
            || ![3, 5].contains(&side)
            || padding >= side
            || (inputs | outputs) % LANES != 0
        {
            return None;
        }
        let this = Self {
            rows,
            inputs,
            outputs,
            side,
            padding,
            from,
            to,
        };
        // Rough costs for each pair of channels: the products, the tiles' transforms, the kernel's.
        let count = this.bands() * this.across();
        let cost = count * CELLS
            + count * 350 * (inputs + outputs) / (inputs * outputs)
            + 300 * count.div_ceil(GROUP);
        (5 * cost <= 4 * rows * to[0] * to[1] * side * side).then_some(this)
    }

    /// The side of a tile's outputs.
    fn step(&self) -> usize {
        TILE + 1 - self.side
    }

    fn bands(&self) -> usize {
        self.rows * self.to[0].div_ceil(self.step())
    }

    /// The tiles in a band.
    fn across(&self) -> usize {
        self.to[1].div_ceil(self.step())
    }

    fn groups(&self) -> impl ExactSizeIterator<Item = Range<usize>> + use<> {
        even_blocks(self.bands(), GROUP.div_ceil(self.across()))
    }

    /// The multiply-adds of so many bands.
    fn work(&self, bands: usize) -> usize {
        bands * self.across() * CELLS * self.inputs * self.outputs
    }

    /// A band's image, and its first line in the output.
    fn place(&self, band: usize) -> (usize, usize) {
        let each = self.to[0].div_ceil(self.step());
        (band / each, band % each * self.step())
    }

    /// Where a band starts in the output.
    fn start(&self, band: usize) -> usize {
        let (row, down) = self.place(band);
        (row * self.to[0] + down) * self.to[1] * self.outputs
    }

    /// A tile's outputs, from the start of its band.
    fn output(&self, band: usize, tile: usize) -> Square {
        let corner = [self.place(band).1, tile * self.step()];
        Square {
            start: corner[1] * self.outputs,
            steps: [self.to[1] * self.outputs, self.outputs],
            skipped: [0; 2],
            next: self.step() * self.outputs,
            size: [0, 1].map(|axis| self.step().min(self.to[axis] - corner[axis])),
        }
    }

    /// A tile's inputs. Those in the padding do not exist.
    fn input(&self, band: usize, tile: usize) -> Square {
        let (row, down) = self.place(band);
        let corner = [down, tile * self.step()];
        let first = corner.map(|it| it.saturating_sub(self.padding));
        Square {
            start: ((row * self.from[0] + first[0]) * self.from[1] + first[1]) * self.inputs,
            steps: [self.from[1] * self.inputs, self.inputs],
            next: self.step() * self.inputs,
            skipped: corner.map(|it| self.padding.saturating_sub(it)),
            size: [0, 1]
                .map(|axis| self.from[axis].min(corner[axis] + TILE - self.padding) - first[axis]),
        }
    }

    /// The tiles of `bands`, transformed. `square` gives a tile's place in `values`.
    fn transform(
        &self,
        bands: &Range<usize>,
        (values, channels): (&[f32], usize),
        transform: Transform,
        square: impl Fn(usize, usize) -> Square + Sync,
    ) -> Scratch {
        let band = self.across() * stride(channels);
        let mut tiles = Scratch::new(bands.len() * band);
        let work = PASS * tiles.len();
        let count = portion(bands.len(), 1, work);
        each(
            tiles
                .chunks_mut(count * band)
                .zip(bands.clone().step_by(count)),
            work,
            |(tiles, first)| {
                for (tiles, index) in tiles.chunks_mut(band).zip(first..) {
                    for tile in 0..self.across() {
                        transform(
                            (tiles, transformed(tile, channels)),
                            (values, square(index, tile)),
                            channels,
                        );
                    }
                }
            },
        );
        tiles
    }

    fn transform_inputs(&self, bands: &Range<usize>, x: &[f32]) -> Scratch {
        self.transform(
            bands,
            (x, self.inputs),
            winograd_transform::<Bt, TILE, TILE>,
            |band, tile| self.input(band, tile),
        )
    }

    /// Sets `y`, before any pooling.
    pub fn forward(&self, y: &mut [f32], x: &[f32], weights: &[f32]) {
        let (taps, side) = (self.side.pow(2), self.side);
        let transform = if side == 3 {
            winograd_transform::<G, TILE, 3>
        } else {
            winograd_transform::<G, TILE, 5>
        };
        self.convolve(y, x, &|u, [inputs, outputs]| {
            let (width, mut turned) = (outputs.len(), Scratch::new(LANES * taps * outputs.len()));
            for some in blocks(inputs.len(), LANES) {
                let from =
                    &weights[(outputs.start * self.inputs + inputs.start + some.start) * taps..];
                transpose(
                    from,
                    self.inputs * taps,
                    [width, LANES * taps],
                    &mut turned,
                    width,
                );
                for (input, turned) in some.zip(turned.chunks(taps * width)) {
                    transform(
                        (u, in_block(input, [inputs.len(), width])),
                        (turned, kernel(side, width)),
                        width,
                    );
                }
            }
        });
    }

    /// Sets the gradient of the input, from `g`, that of the output.
    pub fn to_inputs(self, dx: &mut [f32], g: &[f32], weights: &[f32]) {
        let (taps, side) = (self.side.pow(2), self.side);
        let transform = if side == 3 {
            winograd_transform::<Turned, TILE, 3>
        } else {
            winograd_transform::<Turned, TILE, 5>
        };
        let back = Self {
            inputs: self.outputs,
            outputs: self.inputs,
            padding: side - 1 - self.padding,
            from: self.to,
            to: self.from,
            ..self
        };
        back.convolve(dx, g, &|u, [outputs, inputs]| {
            let (width, mut turned) = (inputs.len(), Scratch::new(taps * inputs.len()));
            for (index, output) in outputs.clone().enumerate() {
                transpose(
                    &weights[(output * self.inputs + inputs.start) * taps..],
                    taps,
                    [width, taps],
                    &mut turned,
                    width,
                );
                transform(
                    (u, in_block(index, [outputs.len(), width])),
                    (&turned, kernel(side, width)),
                    width,
                );
            }
        });
    }

    fn convolve(&self, mut y: &mut [f32], x: &[f32], expand: &Expand) {
        let finish = match self.side {
            3 => winograd_transform::<Transposed<A>, 4, TILE>,
            _ => winograd_transform::<Transposed<A>, 2, TILE>,
        };
        let groups = self
            .groups()
            .map(|bands| (self.take(&mut y, &bands), bands));
        each(groups, self.work(self.bands()), |(mut y, bands)| {
            let (v, count) = (
                self.transform_inputs(&bands, x),
                bands.len() * self.across(),
            );
            let (width, work) = (BLOCK.min(self.outputs), self.work(bands.len()));
            let mut m = Scratch::new(self.outputs.div_ceil(width) * count * stride(width));
            each(
                m.chunks_mut(count * stride(width))
                    .zip(blocks(self.outputs, width)),
                work,
                |(m, outputs)| {
                    let mut u = Scratch::new(CELLS * cell_len([BLOCK.min(self.inputs), width]));
                    for inputs in blocks(self.inputs, BLOCK) {
                        expand(&mut u, [inputs.clone(), outputs.clone()]);
                        let multiply = if inputs.start == 0 {
                            set_product
                        } else {
                            product
                        };
                        for (cell, u) in u
                            .chunks(cell_len([inputs.len(), outputs.len()]))
                            .take(CELLS)
                            .enumerate()
                        {
                            let left = Left::new(
                                &v[cell * self.inputs + inputs.start..],
                                [count, inputs.len()],
                                stride(self.inputs),
                            );
                            multiply(
                                &mut m[cell * width..],
                                stride(width),
                                1.0,
                                left,
                                Right::by_rows(u, outputs.len(), outputs.len()),
                            );
                        }
                    }
                },
            );
            let parts = blocks(bands.len(), portion(bands.len(), 1, PASS * m.len()));
            let parts = parts
                .map(|it| bands.start + it.start..bands.start + it.end)
                .map(|own| (self.take(&mut y, &own), own));
            each(parts, PASS * m.len(), |(y, own)| {
                for (band, tile) in own
                    .clone()
                    .flat_map(|band| (0..self.across()).map(move |tile| (band, tile)))
                {
                    let (y, index) = (
                        &mut y[self.start(band) - self.start(own.start)..],
                        (band - bands.start) * self.across() + tile,
                    );
                    for (m, outputs) in m
                        .chunks(count * stride(width))
                        .zip(blocks(self.outputs, width))
                    {
                        finish(
                            (&mut y[outputs.start..], self.output(band, tile)),
                            (m, transformed(index, width)),
                            outputs.len(),
                        );
                    }
                }
            });
        });
    }

    /// Takes the outputs of `bands` from the front of `y`.
    fn take<'a>(&self, y: &mut &'a mut [f32], bands: &Range<usize>) -> &'a mut [f32] {
        let len = self.start(bands.end) - self.start(bands.start);
        y.split_off_mut(..len).expect("the output has every band")
    }

    /// Adds to the gradient of the weights, from `g`, that of the output.
    pub fn to_weights(self, gradient: &mut [f32], g: &[f32], x: &[f32]) {
        let (
            Self {
                inputs,
                outputs,
                side,
                ..
            },
            taps,
        ) = (self, self.side.pow(2));
        let [begin, finish]: [Transform; 2] = match side {
            3 => [
                winograd_transform::<A, TILE, 4>,
                winograd_transform::<Transposed<G>, 3, TILE>,
            ],
            _ => [
                winograd_transform::<A, TILE, 2>,
                winograd_transform::<Transposed<G>, 5, TILE>,
            ],
        };
        for bands in self.groups() {
            let square = |band, tile| {
                let square = self.output(band, tile);
                Square {
                    start: self.start(band) + square.start,
                    ..square
                }
            };
            let (v, dm) = (
                self.transform_inputs(&bands, x),
                self.transform(&bands, (g, outputs), begin, square),
            );
            let (count, work) = (bands.len() * self.across(), self.work(bands.len()));
            let height = BLOCK.min(portion(outputs, LANES, work));
            each(
                gradient
                    .chunks_mut(height * inputs * taps)
                    .zip(blocks(outputs, height)),
                work,
                |(gradient, own)| {
                    let most = BLOCK.min(inputs);
                    let mut du = Scratch::new(CELLS * cell_len([own.len(), most]));
                    let (mut sums, mut turned) =
                        (Scratch::new(taps * most), Scratch::new(taps * most));
                    for some in blocks(inputs, BLOCK) {
                        let size @ [_, width] = [own.len(), some.len()];
                        for (cell, du) in du.chunks_mut(cell_len(size)).take(CELLS).enumerate() {
                            let left = Left::new(
                                &dm[cell * outputs + own.start..],
                                [count, own.len()],
                                stride(outputs),
                            );
                            set_product(
                                du,
                                width,
                                1.0,
                                left.transposed(),
                                Right::by_rows(
                                    &v[cell * inputs + some.start..],
                                    width,
                                    stride(inputs),
                                ),
                            );
                        }
                        for (output, gradient) in gradient.chunks_mut(inputs * taps).enumerate() {
                            finish(
                                (&mut sums, kernel(side, width)),
                                (&du, in_block(output, size)),
                                width,
                            );
                            transpose(&sums, width, [taps, width], &mut turned, taps);
                            add(&mut gradient[some.start * taps..some.end * taps], &turned);
                        }
                    }
                },
            );
        }
    }
}

/// The values of one cell of a block of kernels, which is a matrix of this size, plus a cache line.
fn cell_len([rows, columns]: [usize; 2]) -> usize {
    rows * columns + 2 * LANES
}

/// One row of the matrices of such a block.
fn in_block(row: usize, size: [usize; 2]) -> Square {
    Square::whole(
        row * size[1],
        [TILE * cell_len(size), cell_len(size)],
        TILE,
        size[1],
    )
}

/// One kernel, with so many channels in each tap.
fn kernel(side: usize, channels: usize) -> Square {
    Square::whole(0, [side * channels, channels], side, 0)
}
