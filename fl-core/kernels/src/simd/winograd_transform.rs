use std::marker::PhantomData;

use super::{Kernel, LANES, Lanes, dispatch};

/// A small matrix that is known when compiling, so that its zeros and ones cost nothing.
pub trait Constant<const OUT: usize, const IN: usize> {
    const MATRIX: [[f32; IN]; OUT];
}

/// A square of cells within a slice, each cell a run of channels.
#[derive(Clone, Copy)]
pub struct Square {
    pub start: usize,
    /// How far apart cells are, down and across.
    pub steps: [usize; 2],
    /// How many cells exist, down and across. The others read as zero, and are not written.
    pub size: [usize; 2],
}

impl Square {
    fn end(&self, channels: usize) -> usize {
        self.start
            + (self.size[0] - 1) * self.steps[0]
            + (self.size[1] - 1) * self.steps[1]
            + channels
    }

    #[inline(always)]
    fn cell(&self, down: usize, across: usize) -> Option<usize> {
        (down < self.size[0] && across < self.size[1])
            .then(|| self.start + down * self.steps[0] + across * self.steps[1])
    }
}

/// For each channel, writes M X Mᵀ to the square `to`, or adds it if `ADD`. X is the square `from`.
///
/// `channels` is a multiple of [`LANES`].
pub fn winograd_transform<
    M: Constant<OUT, IN>,
    const OUT: usize,
    const IN: usize,
    const ADD: bool,
>(
    (out, to): (&mut [f32], Square),
    (source, from): (&[f32], Square),
    channels: usize,
) {
    assert!(!to.size.contains(&0) && !from.size.contains(&0) && channels.is_multiple_of(LANES));
    assert!(to.end(channels) <= out.len() && from.end(channels) <= source.len());
    dispatch(Transform::<M, OUT, IN, ADD> {
        out,
        to,
        source,
        from,
        channels,
        matrix: PhantomData,
    });
}

struct Transform<'a, M, const OUT: usize, const IN: usize, const ADD: bool> {
    out: &'a mut [f32],
    to: Square,
    source: &'a [f32],
    from: Square,
    channels: usize,
    matrix: PhantomData<M>,
}

/// Runs `$body` for each `$index` below `$count`, at most 6, as straight-line code.
macro_rules! unrolled {
    ($index:ident in $count:expr, $body:block) => {
        unrolled!($index, $count, $body, 0 1 2 3 4 5)
    };
    ($index:ident, $count:expr, $body:block, $($value:literal)*) => {
        $(if $value < $count {
            let $index: usize = std::convert::identity($value);
            $body
        })*
    };
}

#[inline(always)]
fn apply<M: Constant<OUT, IN>, L: Lanes, const OUT: usize, const IN: usize>(
    lanes: L,
    x: [L::Vector; IN],
) -> [L::Vector; OUT] {
    const { assert!(OUT <= 6 && IN <= 6) };
    let mut y = [lanes.splat(0.0); OUT];
    unrolled!(row in OUT, {
        let mut is_first = true;
        unrolled!(column in IN, {
            let (factor, x) = (M::MATRIX[row][column], x[column]);
            if factor != 0.0 {
                y[row] = match (std::mem::take(&mut is_first), factor == 1.0) {
                    (true, true) => x,
                    (true, false) => lanes.mul(lanes.splat(factor), x),
                    (false, true) => lanes.add(x, y[row]),
                    (false, false) => lanes.mul_add(lanes.splat(factor), x, y[row]),
                };
            }
        });
    });
    y
}

impl<M: Constant<OUT, IN>, const OUT: usize, const IN: usize, const ADD: bool> Kernel
    for Transform<'_, M, OUT, IN, ADD>
{
    #[inline(always)]
    fn run(self, lanes: impl Lanes) {
        let Self {
            out,
            to,
            source,
            from,
            channels,
            ..
        } = self;
        let mut half = [[lanes.splat(0.0); IN]; OUT];
        for channel in (0..channels).step_by(LANES) {
            for down in 0..IN {
                let mut line = [lanes.splat(0.0); IN];
                unrolled!(across in IN, {
                    if let Some(cell) = from.cell(down, across) {
                        // SAFETY: `winograd_transform` checked the end of the last cell.
                        line[across] = unsafe { lanes.load(source.as_ptr().add(cell + channel)) };
                    }
                });
                for (column, value) in half.iter_mut().zip(apply::<M, _, OUT, IN>(lanes, line)) {
                    column[down] = value;
                }
            }
            for (across, &column) in half.iter().enumerate() {
                let column = apply::<M, _, OUT, IN>(lanes, column);
                unrolled!(down in OUT, {
                    if let Some(cell) = to.cell(down, across) {
                        // SAFETY: as above.
                        unsafe {
                            let at = out.as_mut_ptr().add(cell + channel);
                            lanes.store(at, if ADD { lanes.add(lanes.load(at), column[down]) } else { column[down] });
                        }
                    }
                });
            }
        }
    }
}
