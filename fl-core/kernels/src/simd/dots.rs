use std::hint::black_box;
use std::ops::Range;

use super::{Kernel, LANES, LINE, Lanes, Narrow, Target, dispatch, prefetch};
use crate::crew::{blocks, each, portion};

/// Sets `out[i, j]` to the inner product of row i of `left` and row j of `right`.
///
/// Rows are `depth` long, a multiple of [`LANES`]. Nothing is packed, so this beats
/// [`product`](super::product()) where `left` has few rows.
///
/// Each product is summed in 16 lanes, so narrow vectors keep the even and the odd ones apart.
/// Where much of `left` is such vectors of zeros, as an image's background is, they skip those.
pub fn dots(out: &mut [f32], left: &[f32], right: &[f32], depth: usize) {
    let (rows, columns) = (left.len() / depth, right.len() / depth);
    assert!(depth.is_multiple_of(LANES) && out.len() == rows * columns);
    if out.is_empty() {
        return;
    }
    let (out, work) = (
        Target::new(out, [rows, columns], columns),
        rows * right.len(),
    );
    each(
        blocks(columns, portion(columns, 20, work)),
        work,
        |columns| {
            dispatch(Dots {
                out,
                columns,
                left,
                right,
                depth,
            })
        },
    );
}

struct Dots<'a> {
    out: Target,
    /// Those that this thread alone writes.
    columns: Range<usize>,
    left: &'a [f32],
    right: &'a [f32],
    depth: usize,
}

impl Kernel for Dots<'_> {
    type Output = ();

    #[inline(always)]
    fn run(self, lanes: impl Lanes) {
        self.with(lanes);
    }
}

impl Dots<'_> {
    #[inline(always)]
    fn with<L: Lanes>(&self, lanes: L) {
        if L::IS_WIDE {
            return self.dense::<L, 5, 4, 1>(lanes);
        }
        // For the even and the odd vectors of each row: where those start that are not all zero, and where that list ends.
        let (mut kept, mut len) = (vec![0; self.left.len() / LANES], 0);
        let mut ends = Vec::with_capacity(2 * self.left.len() / self.depth + 1);
        ends.push(0);
        for row in self.left.chunks_exact(self.depth) {
            for first in [0, LANES] {
                let mut at = first;
                while let Some(vector) = row.get(at..at + LANES) {
                    kept[len] = at;
                    len += usize::from(vector.iter().fold(0, |any, it| any | it.to_bits()) != 0);
                    at += LINE;
                }
                ends.push(len);
            }
        }
        match 3 * len < 2 * kept.len() {
            true => self.sparse(lanes, &kept, &ends),
            false => self.dense::<L, 2, 3, 2>(lanes),
        }
    }

    /// The starts of `N` of `rows`. Past the last, that one is repeated.
    #[inline(always)]
    fn starts<const N: usize>(&self, values: &[f32], rows: Range<usize>) -> [*const f32; N] {
        let mut starts = [values.as_ptr(); N];
        for (index, start) in starts.iter_mut().enumerate() {
            *start = values[(rows.start + index).min(rows.end - 1) * self.depth..][..self.depth]
                .as_ptr();
        }
        // Otherwise the compiler works each one out again in the innermost loop.
        black_box(starts)
    }

    /// `R` rows of `left` by `C` of `right` at a time. `PARTS` vectors make 16 lanes.
    #[inline(always)]
    fn dense<L: Lanes, const R: usize, const C: usize, const PARTS: usize>(&self, lanes: L) {
        let (rows, depth, narrow) = (self.left.len() / self.depth, self.depth, lanes.narrow());
        for column in self.columns.clone().step_by(C) {
            let rights = self.starts::<C>(self.right, column..self.columns.end);
            // The next rows of `right` arrive while these ones are reused.
            let mut ahead = (column + C) * depth;
            for row in (0..rows).step_by(R) {
                let lefts = self.starts::<R>(self.left, row..rows);
                let (mut sums, mut at) = ([[[lanes.splat(0.0); C]; R]; PARTS], 0);
                // SAFETY: `starts` checked that each row has `depth` values.
                unsafe {
                    while at + LINE <= depth {
                        if ahead < (column + 2 * C) * depth {
                            prefetch(self.right, ahead, 1);
                        }
                        unrolled!(part in PARTS, {
                            add_terms::<L, R, C, true>(lanes, &mut sums[part], (&lefts, &rights), at + part * LANES)
                        });
                        (at, ahead) = (at + LINE, ahead + LINE);
                    }
                    if at < depth {
                        add_terms::<L, R, C, false>(lanes, &mut sums[0], (&lefts, &rights), at);
                    }
                }
                let mut totals = [[narrow.splat(0.0); C]; R];
                unrolled!(r in R, {
                    unrolled!(c in C, {
                        unrolled!(part in PARTS, { totals[r][c] = narrow.add(totals[r][c], lanes.fold(sums[part][r][c])) });
                    });
                });
                unrolled!(r in R, {
                    if row + r < rows {
                        self.put(narrow, [row + r, column], &totals[r]);
                    }
                });
            }
        }
    }

    /// One row of `left` by ten of `right` at a time.
    #[inline(always)]
    fn sparse<L: Lanes>(&self, lanes: L, kept: &[usize], ends: &[usize]) {
        let narrow = lanes.narrow();
        for column in self.columns.clone().step_by(10) {
            let rights = self.starts::<10>(self.right, column..self.columns.end);
            for (row, left) in self.left.chunks_exact(self.depth).enumerate() {
                let mut totals = [narrow.splat(0.0); 10];
                for list in ends[2 * row..][..3].windows(2) {
                    let mut sums = [[lanes.splat(0.0); 10]];
                    for &at in &kept[list[0]..list[1]] {
                        // SAFETY: `at` is the start of a whole vector in a row of `depth` values.
                        unsafe {
                            add_terms::<L, 1, 10, true>(
                                lanes,
                                &mut sums,
                                (&[left.as_ptr()], &rights),
                                at,
                            )
                        };
                    }
                    for (total, &sum) in totals.iter_mut().zip(&sums[0]) {
                        *total = narrow.add(*total, lanes.fold(sum));
                    }
                }
                self.put(narrow, [row, column], &totals);
            }
        }
    }

    /// Writes the sum of the lanes of each vector, as far as this thread's columns go.
    #[inline(always)]
    fn put<L: Narrow, const N: usize>(
        &self,
        lanes: L,
        [row, column]: [usize; 2],
        vectors: &[L::Vector; N],
    ) {
        for first in (0..N).step_by(4) {
            let mut four = [vectors[first]; 4];
            unrolled!(index in 4, { four[index] = vectors[(first + index).min(N - 1)] });
            let sums = lanes.sums(four);
            unrolled!(index in 4, {
                if first + index < N && column + first + index < self.columns.end {
                    // SAFETY: `dots` checked the matrix's size, and no other thread has this column.
                    unsafe { *self.out.at(row, column + first + index) = sums[index] };
                }
            });
        }
    }
}

/// Adds the products of the vectors at `at`; of their first [`LANES`] values, unless they are `WHOLE`.
#[inline(always)]
unsafe fn add_terms<L: Lanes, const R: usize, const C: usize, const WHOLE: bool>(
    lanes: L,
    sums: &mut [[L::Vector; C]; R],
    (lefts, rights): (&[*const f32; R], &[*const f32; C]),
    at: usize,
) {
    let mut own = [lanes.splat(0.0); R];
    for (vector, left) in own.iter_mut().zip(lefts) {
        *vector = unsafe {
            if WHOLE {
                lanes.load(left.add(at))
            } else {
                lanes.load_part(left.add(at), LANES)
            }
        };
    }
    for (index, right) in rights.iter().enumerate() {
        let right = unsafe {
            if WHOLE {
                lanes.load(right.add(at))
            } else {
                lanes.load_part(right.add(at), LANES)
            }
        };
        for (sums, &left) in sums.iter_mut().zip(&own) {
            sums[index] = lanes.mul_add(left, right, sums[index]);
        }
    }
}
