use std::ops::Range;

use super::{Kernel, LANES, LINE, Lanes, Target, dispatch, prefetch, transpose};
use crate::Scratch;
use crate::crew::{blocks, each, even_blocks, portion};

/// Sums are rounded into the output after so many terms at most, so this is the same for every variant.
const DEPTH_BLOCK: usize = 256;
/// Blocks are sized so that the packed part of the right factor stays in the second cache.
const COLUMN_BLOCK: usize = 256;
const ROW_BLOCK: usize = 96;
/// The columns of a tile of wide vectors. One of narrow ones has a quarter.
const PANEL: usize = 4 * LINE;
/// With up to this many rows on the left, packing the right factor costs more than it saves.
const FEW_ROWS: usize = 64;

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

    /// Its transpose, if its many columns lie so far apart that they fall on the same few cache sets.
    fn if_crowded(self) -> Option<Right<'a>> {
        match (self.rows, self.depth) {
            (Offsets::Every(rows, 1), Offsets::Every(depth, stride))
                if depth > 128 && stride >= rows.max(512) && stride.is_multiple_of(256) =>
            {
                Some(Right::by_rows(self.values, rows, stride))
            }
            _ => None,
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

    /// Copies a block into panels of `width` columns, which start `apart`. Columns past the last are zeros.
    #[inline(always)]
    fn pack(
        &self,
        depth: Range<usize>,
        columns: Range<usize>,
        panels: &mut [f32],
        [width, apart]: [usize; 2],
        lanes: impl Lanes,
    ) {
        if !columns.len().is_multiple_of(width) {
            panels[columns.len() / width * apart..][..depth.len() * width].fill(0.0);
        }
        if self.transposed {
            for (panel, first) in panels.chunks_mut(apart).zip(columns.clone().step_by(width)) {
                for band in blocks(width.min(columns.end - first), LINE) {
                    let from = &self.values[(first + band.start) * self.stride + depth.start..];
                    // The hardware does not foresee short, strided runs.
                    for column in LINE..2 * LINE {
                        prefetch(from, column * self.stride, depth.len());
                    }
                    transpose(
                        from,
                        self.stride,
                        [band.len(), depth.len()],
                        &mut panel[band.start..],
                        width,
                    );
                }
            }
            return;
        }
        for (at, row) in depth.enumerate() {
            prefetch(
                self.values,
                (row + 8) * self.stride + columns.start,
                columns.len(),
            );
            let runs = self.values[row * self.stride..][columns.clone()].chunks(width);
            for (index, run) in runs.enumerate() {
                copy(
                    lanes,
                    &mut panels[index * apart + at * width..][..width],
                    run,
                );
            }
        }
    }
}

/// Copies `from` to the start of `to`, which is whole vectors.
#[inline(always)]
fn copy<L: Lanes>(lanes: L, to: &mut [f32], from: &[f32]) {
    for (to, from) in to.chunks_exact_mut(L::WIDTH).zip(from.chunks(L::WIDTH)) {
        // SAFETY: these are the lengths of the two chunks.
        unsafe { lanes.store(to.as_mut_ptr(), lanes.load_part(from.as_ptr(), from.len())) };
    }
}

/// Adds `factor × left × right` to the matrix whose rows lie `stride` apart in `out`.
pub fn product(out: &mut [f32], stride: usize, factor: f32, left: Left<'_>, right: Right<'_>) {
    multiply(out, stride, factor, left, right, true);
}

/// As [`product`], in place of what the matrix held.
pub fn set_product(out: &mut [f32], stride: usize, factor: f32, left: Left<'_>, right: Right<'_>) {
    assert!(left.depth.len() > 0);
    multiply(out, stride, factor, left, right, false);
}

fn multiply(
    out: &mut [f32],
    stride: usize,
    factor: f32,
    left: Left<'_>,
    right: Right<'_>,
    adds: bool,
) {
    let (rows, columns) = (left.rows.len(), right.columns);
    if rows == 0 || columns == 0 {
        return;
    }
    let (out, work) = (
        Target::new(out, [rows, columns], stride),
        rows * columns * left.depth.len(),
    );
    // Threads that split the rows each pack the same columns, so that is for tall matrices, and for
    // those far larger than `right`. A weight's gradient is one, and the optimiser then finds its
    // rows in the cache of the core that made them.
    let is_tall = rows > columns.min(2 * left.depth.len());
    let [height, width] = match is_tall || columns <= PANEL {
        true => [portion(rows, 6, work), columns],
        false => [rows, portion(columns, LINE, work)],
    };
    let across = columns.div_ceil(width);
    each(0..rows.div_ceil(height) * across, work, |part| {
        let (row, column) = (part / across * height, part % across * width);
        let part = [
            row..rows.min(row + height),
            column..columns.min(column + width),
        ];
        dispatch(Product {
            out,
            part,
            factor,
            adds,
            left,
            right,
        });
    });
}

struct Product<'a> {
    out: Target,
    /// The rows and columns that this thread alone writes.
    part: [Range<usize>; 2],
    factor: f32,
    adds: bool,
    left: Left<'a>,
    right: Right<'a>,
}

impl Kernel for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn run(self, lanes: impl Lanes) {
        self.with(lanes);
    }
}

fn moved(range: Range<usize>, by: usize) -> Range<usize> {
    range.start + by..range.end + by
}

impl Product<'_> {
    #[inline(always)]
    fn with<L: Lanes>(self, lanes: L) {
        let Self {
            out,
            part: [all_rows, all_columns],
            factor,
            adds,
            left,
            right,
        } = self;
        let whole = all_columns.len().next_multiple_of(L::WIDTH);
        let (panel, block) = if L::IS_WIDE {
            (PANEL, COLUMN_BLOCK)
        } else {
            (LINE, COLUMN_BLOCK / 2)
        };
        let (panel, block) = (panel.min(whole), block.min(whole));
        let is_in_place = !right.transposed
            && whole == all_columns.len()
            && (all_rows.len() <= FEW_ROWS || right.stride == panel);
        // A line more than is used, so that the panels do not all fall on the same cache sets.
        let apart = left.depth.len().min(DEPTH_BLOCK) * panel + LINE;
        // What is read in place, and is shallow, stays in the cache however wide it is.
        let block = match is_in_place && left.depth.len() <= LINE {
            true => whole,
            false => block,
        };
        let mut packed = (!is_in_place).then(|| Scratch::new(block.div_ceil(panel) * apart));
        let mut crowded = (left.if_crowded()).map(|it| (it, Scratch::new(DEPTH_BLOCK * ROW_BLOCK)));
        let (mut steps, mut starts) = ([0; DEPTH_BLOCK], [0; ROW_BLOCK]);
        for columns in blocks(all_columns.len(), block) {
            let columns = moved(columns, all_columns.start);
            for depth in even_blocks(left.depth.len(), DEPTH_BLOCK) {
                let (panels, apart, stride) = match &mut packed {
                    Some(packed) => {
                        right.pack(
                            depth.clone(),
                            columns.clone(),
                            packed,
                            [panel, apart],
                            lanes,
                        );
                        (&packed[..], apart, panel)
                    }
                    None => {
                        let values = &right.values[..(depth.end - 1) * right.stride + columns.end];
                        (
                            &values[depth.start * right.stride + columns.start..],
                            panel,
                            right.stride,
                        )
                    }
                };
                let last_step = match crowded {
                    Some(_) => {
                        Offsets::Every(depth.len(), ROW_BLOCK).fill(0..depth.len(), &mut steps)
                    }
                    None => left.depth.fill(depth.clone(), &mut steps),
                };
                for rows in blocks(all_rows.len(), ROW_BLOCK) {
                    let rows = moved(rows, all_rows.start);
                    let (values, last_start) = match &mut crowded {
                        Some((from, to)) => {
                            from.pack(depth.clone(), rows.clone(), to, [ROW_BLOCK; 2], lanes);
                            (&to[..], left.rows.fill(0..rows.len(), &mut starts))
                        }
                        None => (left.values, left.rows.fill(rows.clone(), &mut starts)),
                    };
                    assert!(last_start + last_step < values.len());
                    for (index, own) in blocks(columns.len(), panel).enumerate() {
                        let strip = Strip {
                            left: values,
                            starts: &starts[..rows.len()],
                            steps: &steps[..depth.len()],
                            right: (panels[index * apart..].as_ptr(), stride),
                            out: Target {
                                start: out.at(rows.start, columns.start + own.start),
                                ..out
                            },
                            width: own.len(),
                            factor,
                            adds: adds || depth.start > 0,
                            fetches: index == 0 && matches!(left.depth, Offsets::Every(_, 1)),
                        };
                        // SAFETY: the assertion covers the left factor, the slices the right one, and `Target::new` the output.
                        unsafe { strip.run(lanes) };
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
    /// The panel's start, and how far apart its rows are. They are whole vectors.
    right: (*const f32, usize),
    out: Target,
    width: usize,
    factor: f32,
    adds: bool,
    /// Whether to ask for each tile's rows during the tile before.
    fetches: bool,
}

impl Strip<'_> {
    #[inline(always)]
    unsafe fn run<L: Lanes>(&self, lanes: L) {
        let mut row = 0;
        while row < self.starts.len() {
            row += match (self.width.div_ceil(L::WIDTH), self.starts.len() - row) {
                (4, ..=2) if const { L::IS_WIDE } => lanes.apart(Tile::<2, 4>(self, row)),
                (4, 3 | 4 | 7 | 8) if const { L::IS_WIDE } => lanes.apart(Tile::<4, 4>(self, row)),
                (4, _) if const { L::IS_WIDE } => lanes.apart(Tile::<6, 4>(self, row)),
                (3, _) if const { L::IS_WIDE } => lanes.apart(Tile::<8, 3>(self, row)),
                (2, _) if const { L::IS_WIDE } => lanes.apart(Tile::<8, 2>(self, row)),
                (2, ..=4 | 7 | 8) => lanes.apart(Tile::<4, 2>(self, row)),
                (2, _) => lanes.apart(Tile::<6, 2>(self, row)),
                _ if self.width > LANES => lanes.apart(Tile::<8, 1>(self, row)),
                _ => lanes.narrow().apart(Tile::<8, 1>(self, row)),
            };
        }
    }
}

/// `ROWS` by `VECTORS` sums that stay in registers, from this row of the strip on. It gives `ROWS`.
struct Tile<'a, const ROWS: usize, const VECTORS: usize>(&'a Strip<'a>, usize);

impl<const ROWS: usize, const VECTORS: usize> Kernel for Tile<'_, ROWS, VECTORS> {
    type Output = usize;

    #[inline(always)]
    fn run(self, lanes: impl Lanes) -> usize {
        // SAFETY: only `Strip::run` makes a tile.
        unsafe { self.0.tile::<_, ROWS, VECTORS>(lanes, self.1) }
    }
}

impl Strip<'_> {
    #[inline(always)]
    unsafe fn tile<L: Lanes, const ROWS: usize, const VECTORS: usize>(
        &self,
        lanes: L,
        first: usize,
    ) -> usize {
        let (starts, (mut right, stride)) = (&self.starts[first..], self.right);
        // A short tile repeats its last row, and drops those sums.
        let mut rows = [self.left.as_ptr(); ROWS];
        for (index, row) in rows.iter_mut().enumerate() {
            *row = unsafe { row.add(starts[index.min(starts.len() - 1)]) };
        }
        if self.fetches {
            for start in starts.iter().skip(ROWS).take(ROWS) {
                prefetch(
                    self.left,
                    start + self.steps[0],
                    self.steps.len().min(PANEL),
                );
            }
        }
        let mut sums = [[lanes.splat(0.0); VECTORS]; ROWS];
        for &step in self.steps {
            let mut line = [lanes.splat(0.0); VECTORS];
            for (index, vector) in line.iter_mut().enumerate() {
                *vector = unsafe { lanes.load(right.add(index * L::WIDTH)) };
            }
            right = right.wrapping_add(stride);
            for (row, sums) in rows.iter().zip(&mut sums) {
                let left = lanes.splat(unsafe { *row.add(step) });
                for (sum, &right) in sums.iter_mut().zip(&line) {
                    *sum = lanes.mul_add(left, right, *sum);
                }
            }
        }
        let (factor, last) = (
            lanes.splat(self.factor),
            self.width - (VECTORS - 1) * L::WIDTH,
        );
        unrolled!(row in ROWS, {
            if row < starts.len() {
                unrolled!(index in VECTORS, {
                    let (at, sum) = (self.out.at(first + row, index * L::WIDTH), lanes.mul(sums[row][index], factor));
                    unsafe {
                        match (index + 1 < VECTORS || last == L::WIDTH, self.adds) {
                            (true, true) => lanes.store(at, lanes.add(lanes.load(at), sum)),
                            (true, false) => lanes.store(at, sum),
                            (false, true) => lanes.store_part(at, last, lanes.add(lanes.load_part(at, last), sum)),
                            (false, false) => lanes.store_part(at, last, sum),
                        }
                    }
                });
            }
        });
        ROWS
    }
}
