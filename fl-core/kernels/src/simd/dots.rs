use std::hint::black_box;

use super::{Kernel, LANES, Lanes, dispatch, prefetch};

/// Sets `out[i, j]` to the inner product of row i of `left` and row j of `right`.
///
/// Rows are `depth` long, a multiple of [`LANES`]. Nothing is packed, so this beats
/// [`product`](super::product()) where `left` has few rows. Where much of `left` is whole vectors of
/// zeros, as an image's background is, those are skipped, which changes no sum.
pub fn dots(out: &mut [f32], left: &[f32], right: &[f32], depth: usize) {
    assert!(
        depth.is_multiple_of(LANES) && out.len() == (left.len() / depth) * (right.len() / depth)
    );
    dispatch(Dots {
        out,
        left,
        right,
        depth,
    });
}

struct Dots<'a> {
    out: &'a mut [f32],
    left: &'a [f32],
    right: &'a [f32],
    depth: usize,
}

/// The starts of `N` rows from `first` on. Past the last row, that row is repeated.
#[inline(always)]
fn starts<const N: usize>(
    values: &[f32],
    first: usize,
    count: usize,
    depth: usize,
) -> [*const f32; N] {
    let mut starts = [values.as_ptr(); N];
    for (index, start) in starts.iter_mut().enumerate() {
        *start = values[(first + index).min(count - 1) * depth..][..depth].as_ptr();
    }
    // Otherwise the compiler works each one out again in the innermost loop.
    black_box(starts)
}

impl Kernel for Dots<'_> {
    #[inline(always)]
    fn run(self, lanes: impl Lanes) {
        // Where each row's vectors that are not all zero start, and where each row's list ends.
        let (mut kept, mut ends, mut len) = (vec![0; self.left.len() / LANES], Vec::new(), 0);
        for row in self.left.chunks_exact(self.depth) {
            for (index, vector) in row.as_chunks::<LANES>().0.iter().enumerate() {
                kept[len] = index * LANES;
                len += usize::from(
                    bytemuck::cast::<_, [u64; 4]>(*vector)
                        .iter()
                        .fold(0, |any, bits| any | bits)
                        != 0,
                );
            }
            ends.push(len);
        }
        if 3 * len < 2 * kept.len() {
            self.sparse(lanes, &kept, &ends)
        } else {
            self.dense(lanes)
        }
    }
}

impl Dots<'_> {
    /// Two rows of `left` by five of `right` at a time.
    #[inline(always)]
    fn dense(self, lanes: impl Lanes) {
        let Self {
            out,
            left,
            right,
            depth,
        } = self;
        let (rows, columns) = (left.len() / depth, right.len() / depth);
        for column in (0..columns).step_by(5) {
            let rights = starts::<5>(right, column, columns, depth);
            // The next rows of `right` arrive while these ones are reused.
            let mut ahead = (column + 5) * depth;
            for row in (0..rows).step_by(2) {
                let [upper, lower] = starts(left, row, rows, depth);
                let mut sums = [[lanes.splat(0.0); 5]; 2];
                for at in (0..depth).step_by(LANES) {
                    prefetch(right, ahead + at, 1);
                    // SAFETY: `starts` checked that each row has `depth` values.
                    unsafe {
                        let left = [lanes.load(upper.add(at)), lanes.load(lower.add(at))];
                        for (index, right) in rights.iter().enumerate() {
                            let right = lanes.load(right.add(at));
                            sums[0][index] = lanes.mul_add(left[0], right, sums[0][index]);
                            sums[1][index] = lanes.mul_add(left[1], right, sums[1][index]);
                        }
                    }
                }
                ahead += depth;
                let ([a, b, c, d, e], [f, g, h, i, j]) = (sums[0], sums[1]);
                let totals = totals(lanes, [a, b, c, d, e, f, g, h, i, j]);
                put::<5>(&mut out[row * columns..][column..columns], &totals);
                if row + 1 < rows {
                    put::<5>(
                        &mut out[(row + 1) * columns..][column..columns],
                        &totals[5..],
                    );
                }
            }
        }
    }

    /// One row of `left` by ten of `right` at a time.
    #[inline(always)]
    fn sparse(self, lanes: impl Lanes, kept: &[usize], ends: &[usize]) {
        let Self {
            out,
            left,
            right,
            depth,
        } = self;
        let columns = right.len() / depth;
        for column in (0..columns).step_by(10) {
            let rights = starts::<10>(right, column, columns, depth);
            let mut start = 0;
            for ((left, out), &end) in left
                .chunks_exact(depth)
                .zip(out.chunks_exact_mut(columns))
                .zip(ends)
            {
                let mut sums = [lanes.splat(0.0); 10];
                for &at in &kept[std::mem::replace(&mut start, end)..end] {
                    // SAFETY: `at` is the start of a whole vector in a row of `depth` values.
                    unsafe {
                        let left = lanes.load(left.as_ptr().add(at));
                        for (sum, right) in sums.iter_mut().zip(rights) {
                            *sum = lanes.mul_add(left, lanes.load(right.add(at)), *sum);
                        }
                    }
                }
                put::<10>(&mut out[column..], &totals(lanes, sums));
            }
        }
    }
}

#[inline(always)]
fn totals<L: Lanes>(lanes: L, [a, b, c, d, e, f, g, h, i, j]: [L::Vector; 10]) -> [f32; 12] {
    bytemuck::cast([
        lanes.sums([a, b, c, d]),
        lanes.sums([e, f, g, h]),
        lanes.sums([i, j, i, j]),
    ])
}

/// Copies `N` values, or as many as fit.
#[inline(always)]
fn put<const N: usize>(to: &mut [f32], from: &[f32]) {
    match to.first_chunk_mut::<N>() {
        Some(to) => to.copy_from_slice(&from[..N]),
        None => to.copy_from_slice(&from[..to.len()]),
    }
}
