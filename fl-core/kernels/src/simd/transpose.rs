use super::{Kernel, LANES, Lanes, Narrow, dispatch};

/// Sets `to[column * to_stride + row]` to `from[row * from_stride + column]`.
pub fn transpose(
    from: &[f32],
    from_stride: usize,
    [rows, columns]: [usize; 2],
    to: &mut [f32],
    to_stride: usize,
) {
    if rows < LANES || columns < LANES {
        for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column)))
        {
            to[column * to_stride + row] = from[row * from_stride + column];
        }
        return;
    }
    assert!(
        (rows - 1) * from_stride + columns <= from.len()
            && (columns - 1) * to_stride + rows <= to.len()
    );
    dispatch(Squares {
        from,
        to,
        strides: [from_stride, to_stride],
        size: [rows, columns],
    });
}

struct Squares<'a> {
    from: &'a [f32],
    to: &'a mut [f32],
    strides: [usize; 2],
    size: [usize; 2],
}

impl Kernel for Squares<'_> {
    type Output = ();

    #[inline(always)]
    fn run(self, lanes: impl Lanes) {
        let (lanes, [from_stride, to_stride], [rows, columns]) =
            (lanes.narrow(), self.strides, self.size);
        // The last square of a row or column overlaps the one before it, so there is no ragged edge.
        for row in (0..rows).step_by(LANES) {
            for column in (0..columns).step_by(LANES) {
                let (row, column) = (row.min(rows - LANES), column.min(columns - LANES));
                let mut square = [lanes.splat(0.0); LANES];
                // SAFETY: the whole square is within `rows` and `columns`, for which the bounds were checked.
                unsafe {
                    let from = self.from.as_ptr().add(row * from_stride + column);
                    for (index, line) in square.iter_mut().enumerate() {
                        *line = lanes.load(from.add(index * from_stride));
                    }
                    let to = self.to.as_mut_ptr().add(column * to_stride + row);
                    for (index, &line) in lanes.transposed(square).iter().enumerate() {
                        lanes.store(to.add(index * to_stride), line);
                    }
                }
            }
        }
    }
}
