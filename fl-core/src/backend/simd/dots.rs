use super::{Kernel, LANES, Lanes, dispatch, prefetch};

/// A tile of sums, which fills the registers.
const ROWS: usize = 2;
const COLUMNS: usize = 5;

/// Sets `out[i, j]` to the inner product of row i of `left` and row j of `right`.
///
/// Rows are `depth` long, a multiple of [`LANES`]. Nothing is packed, so this beats
/// [`product`](super::product) where `left` has few rows.
pub(crate) fn dots(out: &mut [f32], left: &[f32], right: &[f32], depth: usize) {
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
    starts
}

impl Kernel for Dots<'_> {
    #[inline(always)]
    fn run(self, lanes: impl Lanes) {
        let Self {
            out,
            left,
            right,
            depth,
        } = self;
        let (rows, columns) = (left.len() / depth, right.len() / depth);
        for column in (0..columns).step_by(COLUMNS) {
            let rights = starts::<COLUMNS>(right, column, columns, depth);
            // The next rows of `right` arrive while these ones are reused.
            let mut ahead = right.as_ptr().wrapping_add((column + COLUMNS) * depth);
            for row in (0..rows).step_by(ROWS) {
                let lefts = starts::<ROWS>(left, row, rows, depth);
                let mut sums = [[lanes.splat(0.0); COLUMNS]; ROWS];
                for at in (0..depth).step_by(LANES) {
                    prefetch(ahead);
                    ahead = ahead.wrapping_add(LANES);
                    // SAFETY: `starts` checked that each row has `depth` values.
                    let left =
                        unsafe { [lanes.load(lefts[0].add(at)), lanes.load(lefts[1].add(at))] };
                    for (index, right) in rights.iter().enumerate() {
                        // SAFETY: as above.
                        let right = unsafe { lanes.load(right.add(at)) };
                        for (sums, left) in sums.iter_mut().zip(left) {
                            sums[index] = lanes.mul_add(left, right, sums[index]);
                        }
                    }
                }
                for (down, sums) in sums.into_iter().enumerate() {
                    for (across, sum) in sums.into_iter().enumerate() {
                        if row + down < rows && column + across < columns {
                            out[(row + down) * columns + column + across] = lanes.sum(sum);
                        }
                    }
                }
            }
        }
    }
}
