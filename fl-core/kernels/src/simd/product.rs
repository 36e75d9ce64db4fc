use std::cell::RefCell;
use std::ops::Range;

use super::{Kernel, LANES, Lanes, dispatch, prefetch, transpose};

/// The columns of a tile, and of each packed panel of the right factor.
const PANEL: usize = 2 * LANES;
/// Blocks are sized so that a panel stays in the first cache, and the packed block in the second.
const DEPTH_BLOCK: usize = 256;
const COLUMN_BLOCK: usize = 8 * PANEL;
const ROW_BLOCK: usize = 96;
/// A line more than is used, so that the panels do not all fall on the same cache sets.
const PANEL_LEN: usize = (DEPTH_BLOCK + 1) * PANEL;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Panel([f32; PANEL_LEN]);

thread_local! {
    static PACKED: RefCell<Vec<Panel>> =
        RefCell::new(vec![Panel([0.0; PANEL_LEN]); COLUMN_BLOCK / PANEL]);
}

/// Where each of some rows or columns starts.
#[derive(Clone, Copy)]
pub enum Offsets<'a> {
    /// So many, so far apart.
    Every(usize, usize),
    Listed(&'a [usize]),
}

impl Offsets<'_> {
    fn len(self) -> usize {
        match self {
            Self::Every(count, _) => count,
            Self::Listed(offsets) => offsets.len(),
        }
    }

    /// Writes those in `range` to the start of `into`, and returns the largest.
    #[inline(always)]
    fn fill(self, range: Range<usize>, into: &mut [usize]) -> usize {
        let into = &mut into[..range.len()];
        match self {
            Self::Every(_, stride) => into
                .iter_mut()
                .zip(range)
                .for_each(|(offset, index)| *offset = index * stride),
            Self::Listed(offsets) => into.copy_from_slice(&offsets[range]),
        }
        into.iter().copied().fold(0, usize::max)
    }
}

/// A matrix whose element (i, k) is `values[rows[i] + depth[k]]`.
///
/// The patches of an image are such a matrix, so a convolution never has to copy them out.
#[derive(Clone, Copy)]
pub struct Left<'a> {
    pub values: &'a [f32],
    pub rows: Offsets<'a>,
    pub depth: Offsets<'a>,
}

impl<'a> Left<'a> {
    pub fn new(values: &'a [f32], [rows, depth]: [usize; 2], stride: usize) -> Self {
        Self {
            values,
            rows: Offsets::Every(rows, stride),
            depth: Offsets::Every(depth, 1),
        }
    }

    pub fn transposed(self) -> Self {
        Self {
            rows: self.depth,
            depth: self.rows,
            ..self
        }
    }
}

/// A matrix of `columns` columns, whose rows lie `stride` apart; or whose columns do, if transposed.
#[derive(Clone, Copy)]
pub struct Right<'a> {
    values: &'a [f32],
    columns: usize,
    stride: usize,
    transposed: bool,
}

impl<'a> Right<'a> {
    pub fn by_rows(values: &'a [f32], columns: usize, stride: usize) -> Self {
        Self {
            values,
            columns,
            stride,
            transposed: false,
        }
    }

    pub fn by_columns(values: &'a [f32], columns: usize, stride: usize) -> Self {
        Self {
            values,
            columns,
            stride,
            transposed: true,
        }
    }

    /// Copies a block into panels. Columns past the last are zeros.
    #[inline(always)]
    fn pack(&self, depth: Range<usize>, columns: Range<usize>, panels: &mut [Panel]) {
        let (whole, rest) = (columns.len() / PANEL, columns.len() % PANEL);
        if rest > 0 {
            panels[whole].0[..depth.len() * PANEL].fill(0.0);
        }
        if self.transposed {
            for (panel, first) in panels.iter_mut().zip(columns.clone().step_by(PANEL)) {
                let from = &self.values[first * self.stride + depth.start..];
                // The hardware does not foresee short, strided runs.
                for column in PANEL..2 * PANEL {
                    prefetch(from, column * self.stride, depth.len());
                }
                transpose(
                    from,
                    self.stride,
                    [PANEL.min(columns.end - first), depth.len()],
                    &mut panel.0,
                    PANEL,
                );
            }
            return;
        }
        for (at, row) in depth.enumerate() {
            prefetch(
                self.values,
                (row + 8) * self.stride + columns.start,
                columns.len(),
            );
            let (runs, last) =
                self.values[row * self.stride..][columns.clone()].as_chunks::<PANEL>();
            for (panel, run) in panels.iter_mut().zip(runs) {
                panel.0[at * PANEL..][..PANEL].copy_from_slice(run);
            }
            if rest > 0 {
                panels[whole].0[at * PANEL..][..rest].copy_from_slice(last);
            }
        }
    }
}

/// Adds `factor` times row i of `left × right` to the values at `out[out_rows[i]..]`.
///
/// Rows of the output may overlap.
pub fn product(
    out: &mut [f32],
    out_rows: Offsets<'_>,
    factor: f32,
    left: Left<'_>,
    right: Right<'_>,
) {
    assert_eq!(out_rows.len(), left.rows.len());
    PACKED.with_borrow_mut(|panels| {
        dispatch(Product {
            out,
            out_rows,
            factor,
            left,
            right,
            panels,
        })
    });
}

struct Product<'a> {
    out: &'a mut [f32],
    out_rows: Offsets<'a>,
    factor: f32,
    left: Left<'a>,
    right: Right<'a>,
    panels: &'a mut [Panel],
}

fn blocks(len: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len)
        .step_by(most)
        .map(move |start| start..len.min(start + most))
}

impl Kernel for Product<'_> {
    #[inline(always)]
    fn run(self, lanes: impl Lanes) {
        let Self {
            out,
            out_rows,
            factor,
            left,
            right,
            panels,
        } = self;
        let (mut steps, mut starts, mut targets) =
            ([0; DEPTH_BLOCK], [0; ROW_BLOCK], [0; ROW_BLOCK]);
        let depth = left.depth.len();
        let even_depth = depth.div_ceil(depth.div_ceil(DEPTH_BLOCK).max(1)).max(1);
        for columns in blocks(right.columns, COLUMN_BLOCK) {
            for depth in blocks(depth, even_depth) {
                right.pack(depth.clone(), columns.clone(), panels);
                let last_step = left.depth.fill(depth.clone(), &mut steps);
                for rows in blocks(left.rows.len(), ROW_BLOCK) {
                    let last_start = left.rows.fill(rows.clone(), &mut starts);
                    let last_target = out_rows.fill(rows.clone(), &mut targets);
                    assert!(
                        last_start + last_step < left.values.len()
                            && last_target + columns.end <= out.len()
                    );
                    for (panel, first) in panels.iter().zip(columns.clone().step_by(PANEL)) {
                        let width = PANEL.min(columns.end - first);
                        let strip = Strip {
                            left: left.values,
                            starts: &starts[..rows.len()],
                            steps: &steps[..depth.len()],
                            panel,
                            targets: &targets[..rows.len()],
                            width,
                            factor,
                        };
                        // SAFETY: the assertion above covers every start, step and target.
                        unsafe {
                            if width > LANES {
                                strip.run::<_, 6, 2>(lanes, &mut out[first..]);
                            } else {
                                strip.run::<_, 8, 1>(lanes, &mut out[first..]);
                            }
                        }
                    }
                }
            }
        }
    }
}

/// A block of rows times one panel.
struct Strip<'a> {
    left: &'a [f32],
    starts: &'a [usize],
    steps: &'a [usize],
    panel: &'a Panel,
    targets: &'a [usize],
    width: usize,
    factor: f32,
}

impl Strip<'_> {
    /// Keeps a tile of `ROWS` by `VECTORS` sums in registers.
    ///
    /// # Safety
    ///
    /// Every start plus every step must be within `left`.
    #[inline(always)]
    unsafe fn run<L: Lanes, const ROWS: usize, const VECTORS: usize>(
        &self,
        lanes: L,
        out: &mut [f32],
    ) {
        let factor = lanes.splat(self.factor);
        for (starts, targets) in self.starts.chunks(ROWS).zip(self.targets.chunks(ROWS)) {
            // A short tile repeats its last row, and drops those sums.
            let mut rows = [self.left.as_ptr(); ROWS];
            for (index, row) in rows.iter_mut().enumerate() {
                *row = unsafe { row.add(starts[index.min(starts.len() - 1)]) };
            }
            targets.iter().for_each(|&target| prefetch(out, target, 1));
            let mut sums = [[lanes.splat(0.0); VECTORS]; ROWS];
            for (&step, right) in self.steps.iter().zip(self.panel.0.as_chunks::<PANEL>().0) {
                let right: [L::Vector; 2] = bytemuck::cast(*right);
                for (row, sums) in rows.iter().zip(&mut sums) {
                    let left = lanes.splat(unsafe { *row.add(step) });
                    for (sum, right) in sums.iter_mut().zip(right) {
                        *sum = lanes.mul_add(left, right, *sum);
                    }
                }
            }
            // Lanes past the last column hold zeros, so they may be added wherever there is room.
            if targets.len() == ROWS
                && targets
                    .iter()
                    .all(|target| target + VECTORS * LANES <= out.len())
            {
                for row in 0..ROWS {
                    for (vector, &sum) in sums[row].iter().enumerate() {
                        unsafe {
                            let at = out.as_mut_ptr().add(targets[row] + vector * LANES);
                            lanes.store(at, lanes.add(lanes.load(at), lanes.mul(sum, factor)));
                        }
                    }
                }
            } else {
                let spilled = std::hint::black_box(sums);
                for (&target, sums) in targets.iter().zip(&spilled) {
                    let sums: &[f32] = bytemuck::cast_slice(sums);
                    out[target..][..self.width]
                        .iter_mut()
                        .zip(sums)
                        .for_each(|(out, sum)| *out += sum * self.factor);
                }
            }
        }
    }
}
