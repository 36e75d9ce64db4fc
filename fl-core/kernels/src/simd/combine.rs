use super::{Kernel, LANES, LINE, Lanes, dispatch, prefetch};

/// The narrow vectors that go through all the lists together. Where targets overlap, that decides
/// the order of the sums, so it is the same for every variant.
const CHUNK: usize = 16;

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
    dispatch(Combine {
        out,
        lists,
        source,
        vectors,
        upcoming,
    });
}

struct Combine<'a, 'b> {
    out: Sums<'b>,
    lists: &'a Lists,
    source: &'a [f32],
    vectors: &'a [[usize; 2]],
    upcoming: Upcoming,
}

impl Kernel for Combine<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run(mut self, lanes: impl Lanes) {
        for chunk in self.vectors.chunks(CHUNK) {
            self.chunk(lanes, chunk);
        }
    }
}

impl Combine<'_, '_> {
    #[inline(always)]
    fn chunk<L: Lanes>(&mut self, lanes: L, chunk: &[[usize; 2]]) {
        let [from, to] = chunk[0];
        let is_at = |index: usize, vector: &[usize; 2]| {
            *vector == [from + index * LANES, to + index * LANES]
        };
        let is_run =
            chunk.len() == CHUNK && chunk.iter().enumerate().all(|(index, it)| is_at(index, it));
        // Neighbours pair up into wide vectors, where there are such.
        let (mut sorted, mut counts, mut rest) = ([[[0; 2]; CHUNK]; 2], [0; 2], chunk);
        while let Some(&vector) = rest.first() {
            let is_pair =
                usize::from(L::IS_WIDE && rest.get(1) == Some(&vector.map(|it| it + LANES)));
            sorted[is_pair][counts[is_pair]] = vector;
            (counts[is_pair], rest) = (counts[is_pair] + 1, &rest[1 + is_pair..]);
        }
        let (shift, mut start) = (self.out.shift.unwrap_or_default(), 0);
        for (index, &(end, target)) in self.lists.lists.iter().enumerate() {
            match self.upcoming {
                Upcoming::Nothing => {}
                Upcoming::Source {
                    rows,
                    first,
                    stride,
                } => {
                    for row in (index..rows).step_by(self.lists.lists.len()) {
                        prefetch(
                            self.source,
                            first + row * stride + from,
                            chunk.len() * LANES,
                        );
                    }
                }
                Upcoming::Before(distance) => {
                    for values in [&*self.out.values, shift] {
                        prefetch(
                            values,
                            (target + to).wrapping_sub(distance),
                            chunk.len() * LANES,
                        );
                    }
                }
            }
            let list = List {
                terms: &self.lists.terms[std::mem::replace(&mut start, end)..end],
                source: self.source.as_ptr(),
                out: self.out.values.as_mut_ptr().wrapping_add(target),
                shift: self.out.shift.map(|it| it.as_ptr().wrapping_add(target)),
                factor: self.out.factor,
            };
            if list.terms.is_empty() && list.shift.is_none() {
                continue;
            }
            // SAFETY: `combine` checked the largest offsets against all three slices.
            unsafe {
                if is_run {
                    for half in 0..LINE / L::WIDTH {
                        list.add::<L, 8, true>(lanes, &chunk[8 * half..]);
                    }
                    continue;
                }
                if L::IS_WIDE {
                    list.add_all(lanes, &sorted[1][..counts[1]]);
                }
                list.add_all(lanes.narrow(), &sorted[0][..counts[0]]);
            }
        }
    }
}

struct List<'a> {
    terms: &'a [(usize, f32)],
    source: *const f32,
    out: *mut f32,
    shift: Option<*const f32>,
    factor: f32,
}

impl List<'_> {
    #[inline(always)]
    unsafe fn add_all<L: Lanes>(&self, lanes: L, mut vectors: &[[usize; 2]]) {
        while !vectors.is_empty() {
            let done = unsafe {
                match vectors.len() {
                    8.. => self.add::<L, 8, false>(lanes, vectors),
                    5.. => self.add::<L, 5, false>(lanes, vectors),
                    4 => self.add::<L, 4, false>(lanes, vectors),
                    2.. => self.add::<L, 2, false>(lanes, vectors),
                    _ => self.add::<L, 1, true>(lanes, vectors),
                }
            };
            vectors = &vectors[done..];
        }
    }

    /// Does the first `N` vectors, and returns `N`. Their offsets are constants if they are `ADJACENT`.
    #[inline(always)]
    unsafe fn add<L: Lanes, const N: usize, const ADJACENT: bool>(
        &self,
        lanes: L,
        vectors: &[[usize; 2]],
    ) -> usize {
        let (vectors, mut sums) = (&vectors[..N], [lanes.splat(0.0); N]);
        let offset = |index: usize, side: usize| match ADJACENT {
            true => vectors[0][side] + index * L::WIDTH,
            false => vectors[index][side],
        };
        unsafe {
            for &(start, coefficient) in self.terms {
                let (row, coefficient) = (self.source.add(start), lanes.splat(coefficient));
                unrolled!(index in N, {
                    sums[index] = lanes.mul_add(coefficient, lanes.load(row.add(offset(index, 0))), sums[index]);
                });
            }
            let factor = lanes.splat(self.factor);
            unrolled!(index in N, {
                let to = offset(index, 1);
                let mut value = lanes.add(lanes.load(self.out.add(to)), lanes.mul(sums[index], factor));
                if let Some(shift) = self.shift {
                    value = lanes.add(value, lanes.load(shift.add(to)));
                }
                lanes.store(self.out.add(to), value);
            });
        }
        N
    }
}
