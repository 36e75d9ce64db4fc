use super::{Kernel, LANES, Lanes, dispatch, prefetch};

/// The most vectors that are summed in registers at once.
const MOST: usize = 10;

/// Lists of terms, each term a coefficient and the offset of the values that it multiplies.
#[derive(Default)]
pub struct Lists {
    /// May be longer than the terms in use.
    terms: Vec<(usize, f32)>,
    len: usize,
    /// Where each list's terms end, and the offset that its sum goes to.
    lists: Vec<(usize, usize)>,
}

impl Lists {
    pub fn clear(&mut self) {
        self.len = 0;
        self.lists.clear();
    }

    /// Adds a list, leaving out the terms whose coefficient is zero.
    #[inline(always)]
    pub fn push(&mut self, target: usize, terms: impl ExactSizeIterator<Item = (usize, f32)>) {
        let count = terms.len();
        if self.terms.len() < self.len + count {
            self.terms.resize(self.len + count, (0, 0.0));
        }
        let (free, mut kept) = (&mut self.terms[self.len..], 0);
        for (source, coefficient) in terms {
            // Writing every term and keeping some avoids a branch that cannot be predicted.
            free[kept] = (source, coefficient);
            kept += usize::from(coefficient.to_bits() << 1 != 0);
        }
        self.len += kept;
        self.lists.push((self.len, target));
    }
}

/// What the next call of [`combine`] will need, which this one fetches into the cache.
#[derive(Clone, Copy)]
pub enum Upcoming {
    Nothing,
    /// So many rows of the source, from this offset on and this far apart.
    Source {
        rows: usize,
        first: usize,
        stride: usize,
    },
    /// The sums this far before the present ones.
    Before(usize),
}

/// Where the sums of [`combine`] go: each value becomes `value + factor × sum`, plus `shift`'s.
pub struct Sums<'a> {
    pub values: &'a mut [f32],
    pub factor: f32,
    pub shift: Option<&'a [f32]>,
}

impl<'a> From<&'a mut [f32]> for Sums<'a> {
    fn from(values: &'a mut [f32]) -> Self {
        Self {
            values,
            factor: 1.0,
            shift: None,
        }
    }
}

/// The product of a sparse matrix and a dense one.
///
/// For each list and each `[from, to]` of `vectors`, it sums coefficient × the vector at
/// `source[offset + from..]` over the terms, and adds that to the vector at `target + to`.
pub fn combine(
    out: Sums<'_>,
    lists: &Lists,
    source: &[f32],
    vectors: &[[usize; 2]],
    upcoming: Upcoming,
) {
    let last_source = lists.terms[..lists.len]
        .iter()
        .fold(0, |last, term| last.max(term.0));
    let last_target = lists.lists.iter().fold(0, |last, list| last.max(list.1));
    let [from, to] = vectors
        .iter()
        .fold([0, 0], |[a, b], &[from, to]| [a.max(from), b.max(to)]);
    assert!(
        last_source + from + LANES <= source.len() && last_target + to + LANES <= out.values.len()
    );
    assert!(
        out.shift
            .is_none_or(|shift| shift.len() == out.values.len())
    );
    let (mut out, mut vectors) = (out, vectors);
    while let Some(&[from, to]) = vectors.first() {
        let is_next = |&(index, vector): &(usize, &[usize; 2])| {
            *vector == [from + index * LANES, to + index * LANES]
        };
        let adjacent = vectors
            .iter()
            .take(MOST)
            .enumerate()
            .take_while(is_next)
            .count();
        let some = Chunk {
            out: &mut out,
            lists,
            source,
            vectors,
            upcoming,
        };
        vectors = match (adjacent, vectors.len()) {
            (MOST, _) => some.of::<MOST, true>(),
            (8.., _) => some.of::<8, true>(),
            (5.., _) => some.of::<5, true>(),
            (_, 8..) => some.of::<8, false>(),
            (_, 5..) => some.of::<5, false>(),
            (_, 4) => some.of::<4, false>(),
            (_, 2..) => some.of::<2, false>(),
            _ => some.of::<1, true>(),
        };
    }
}

/// The first few vectors, for every list.
struct Chunk<'a, 'b, 'v> {
    out: &'a mut Sums<'b>,
    lists: &'a Lists,
    source: &'a [f32],
    vectors: &'v [[usize; 2]],
    upcoming: Upcoming,
}

impl<'v> Chunk<'_, '_, 'v> {
    /// Does `N` vectors, and returns the rest. Offsets are constants if they are `ADJACENT`.
    fn of<const N: usize, const ADJACENT: bool>(self) -> &'v [[usize; 2]] {
        let rest = &self.vectors[N..];
        match self.out.shift {
            Some(_) => dispatch(Fixed::<N, ADJACENT, true>(self)),
            None => dispatch(Fixed::<N, ADJACENT, false>(self)),
        }
        rest
    }
}

struct Fixed<'a, 'b, 'v, const N: usize, const ADJACENT: bool, const SHIFTED: bool>(
    Chunk<'a, 'b, 'v>,
);

impl<const N: usize, const ADJACENT: bool, const SHIFTED: bool> Kernel
    for Fixed<'_, '_, '_, N, ADJACENT, SHIFTED>
{
    #[inline(always)]
    fn run(self, lanes: impl Lanes) {
        let Chunk {
            out,
            lists,
            source,
            vectors,
            upcoming,
        } = self.0;
        let [from, to] = vectors[0];
        let mut offsets = [[0; 2]; N];
        for (index, (offsets, vector)) in offsets.iter_mut().zip(&vectors[..N]).enumerate() {
            *offsets = if ADJACENT {
                [index * LANES; 2]
            } else {
                [vector[0].wrapping_sub(from), vector[1].wrapping_sub(to)]
            };
        }
        let (factor, shift) = (lanes.splat(out.factor), out.shift.unwrap_or_default());
        let (terms, mut start) = (&lists.terms[..], 0);
        for (index, &(end, target)) in lists.lists.iter().enumerate() {
            match upcoming {
                Upcoming::Nothing => {}
                Upcoming::Source {
                    rows,
                    first,
                    stride,
                } => {
                    let mut row = index;
                    while row < rows {
                        prefetch(source, first + row * stride + from, N * LANES);
                        row += lists.lists.len();
                    }
                }
                Upcoming::Before(distance) => {
                    prefetch(out.values, (target + to).wrapping_sub(distance), N * LANES);
                    prefetch(shift, (target + to).wrapping_sub(distance), N * LANES);
                }
            }
            let source = source.as_ptr().wrapping_add(from);
            let shift = shift.as_ptr().wrapping_add(target + to);
            let out = out.values.as_mut_ptr().wrapping_add(target + to);
            let terms = &terms[std::mem::replace(&mut start, end)..end];
            if terms.is_empty() && !SHIFTED {
                continue;
            }
            let mut sums = [lanes.splat(0.0); N];
            // SAFETY: `combine` checked the largest offsets against all three slices.
            unsafe {
                for &(offset, coefficient) in terms {
                    let (row, coefficient) = (source.add(offset), lanes.splat(coefficient));
                    for (sum, [from, _]) in sums.iter_mut().zip(offsets) {
                        *sum = lanes.mul_add(coefficient, lanes.load(row.wrapping_add(from)), *sum);
                    }
                }
                for (sum, [_, to]) in sums.into_iter().zip(offsets) {
                    let mut value =
                        lanes.add(lanes.load(out.wrapping_add(to)), lanes.mul(sum, factor));
                    if SHIFTED {
                        value = lanes.add(value, lanes.load(shift.wrapping_add(to)));
                    }
                    lanes.store(out.wrapping_add(to), value);
                }
            }
        }
    }
}
