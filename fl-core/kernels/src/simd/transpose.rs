/// Sets `to[column * to_stride + row]` to `from[row * from_stride + column]`.
pub fn transpose(
    from: &[f32],
    from_stride: usize,
    [rows, columns]: [usize; 2],
    to: &mut [f32],
    to_stride: usize,
) {
    if rows == 0 || columns == 0 {
        return;
    }
    assert!(
        (rows - 1) * from_stride + columns <= from.len()
            && (columns - 1) * to_stride + rows <= to.len()
    );
    let (from, to) = (from.as_ptr(), to.as_mut_ptr());
    let at = |row: usize, column: usize| {
        // SAFETY: callers stay within `rows` and `columns`, for which the bounds were checked.
        unsafe {
            (
                from.add(row * from_stride + column),
                to.add(column * to_stride + row),
            )
        }
    };
    if rows < 4 || columns < 4 {
        for (from, to) in (0..rows).flat_map(|row| (0..columns).map(move |column| at(row, column)))
        {
            // SAFETY: as above.
            unsafe { *to = *from };
        }
        return;
    }
    // The last square of a row or column overlaps the one before it, so there is no ragged edge.
    for row in (0..rows).step_by(4) {
        for column in (0..columns).step_by(4) {
            let (from, to) = at(row.min(rows - 4), column.min(columns - 4));
            // SAFETY: the whole square is within `rows` and `columns`.
            unsafe { square(from, from_stride, to, to_stride) };
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn square(from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
    use std::arch::x86_64::{_MM_TRANSPOSE4_PS, _mm_loadu_ps, _mm_storeu_ps};
    unsafe {
        let [mut a, mut b, mut c, mut d] =
            [0, 1, 2, 3].map(|row| _mm_loadu_ps(from.add(row * from_stride)));
        _MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d);
        for (column, values) in [a, b, c, d].into_iter().enumerate() {
            _mm_storeu_ps(to.add(column * to_stride), values);
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
unsafe fn square(from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
    for column in 0..4 {
        for row in 0..4 {
            unsafe { *to.add(column * to_stride + row) = *from.add(row * from_stride + column) };
        }
    }
}
