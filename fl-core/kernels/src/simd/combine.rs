use std::array::from_fn;

use super::{Kernel, LANES, Lanes, Lists, dispatch, prefetch};

/// The narrow vectors that go through all the lists together. Where targets overlap, that decides
/// the order of the sums, so it is then the same for every variant.
const CHUNK: usize = 16;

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
    let last_source = lists.last_source();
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
        let mut rest = self.vectors;
        while !rest.is_empty() {
            rest = &rest[self.some(lanes, rest)..];
        }
    }
}

impl Combine<'_, '_> {
    /// Takes the first few `vectors` through all the lists, and returns how many.
    #[inline(always)]
    fn some<L: Lanes>(&mut self, lanes: L, vectors: &[[usize; 2]]) -> usize {
        let (chunk, [from, to]) = (&vectors[..vectors.len().min(CHUNK)], vectors[0]);
        let is_at = |&(index, vector): &(usize, &[usize; 2])| {
            *vector == [from + index * LANES, to + index * LANES]
        };
        let adjacent = chunk.iter().enumerate().take_while(is_at).count();
        let is_free = !L::IS_WIDE && !self.lists.do_targets_overlap;
        match (adjacent, chunk.len()) {
            (CHUNK, _) if const { L::IS_WIDE } => lanes.apart(Alike::<8, true, 1>(self, chunk)),
            (CHUNK, _) => lanes.apart(Alike::<8, true, 2>(self, chunk)),
            (8.., _) if is_free => lanes.apart(Alike::<8, true, 1>(self, &chunk[..8])),
            (4.., _) if is_free && chunk.len() < 8 => {
                lanes.apart(Alike::<4, true, 1>(self, &chunk[..4]))
            }
            (_, 8..) if is_free => lanes.apart(Alike::<8, false, 1>(self, &chunk[..8])),
            (_, 5..) if is_free => lanes.apart(Alike::<5, false, 1>(self, &chunk[..5])),
            (_, CHUNK) if const { !L::IS_WIDE } => lanes.apart(Alike::<8, false, 2>(self, chunk)),
            (_, 4) if const { !L::IS_WIDE } => lanes.apart(Alike::<4, false, 1>(self, chunk)),
            _ => self.mixed(lanes, chunk),
        }
    }

    #[inline(always)]
    fn mixed<L: Lanes>(&mut self, lanes: L, chunk: &[[usize; 2]]) -> usize {
        // Neighbours pair up into wide vectors, where there are such.
        let (mut sorted, mut counts, mut rest) = ([[[0; 2]; CHUNK]; 2], [0; 2], chunk);
        while let Some(&vector) = rest.first() {
            let is_pair =
                usize::from(L::IS_WIDE && rest.get(1) == Some(&vector.map(|it| it + LANES)));
            sorted[is_pair][counts[is_pair]] = vector;
            (counts[is_pair], rest) = (counts[is_pair] + 1, &rest[1 + is_pair..]);
        }
        self.each_list(
            chunk,
            #[inline(always)]
            // SAFETY: `combine` checked the largest offsets against all three slices.
            |list| unsafe {
                if L::IS_WIDE {
                    list.add_all(lanes, &sorted[1][..counts[1]]);
                }
                list.add_all(lanes.narrow(), &sorted[0][..counts[0]]);
            },
        )
    }

    /// Calls `add` on each list that changes anything, and returns the length of `chunk`.
    #[inline(always)]
    fn each_list(&mut self, chunk: &[[usize; 2]], add: impl Fn(&List<'_>)) -> usize {
        let Self {
            lists,
            source,
            upcoming,
            ..
        } = *self;
        let (values, factor, shift) = (&mut *self.out.values, self.out.factor, self.out.shift);
        let ([from, to], len) = (chunk[0], chunk.len() * LANES);
        for (index, &(ref terms, target)) in lists.lists.iter().enumerate() {
            match upcoming {
                Upcoming::Nothing => {}
                Upcoming::Source {
                    rows,
                    first,
                    stride,
                } => {
                    let mut row = index;
                    while row < rows {
                        prefetch(source, first + row * stride + from, len);
                        row += lists.lists.len();
                    }
                }
                Upcoming::Before(distance) => {
                    for values in [&*values, shift.unwrap_or_default()] {
                        prefetch(values, (target + to).wrapping_sub(distance), len);
                    }
                }
            }
            if !terms.is_empty() || shift.is_some() {
                add(&List {
                    terms: &lists.terms[terms.clone()],
                    source: source.as_ptr(),
                    out: values.as_mut_ptr().wrapping_add(target),
                    shift: shift.map(|it| it.as_ptr().wrapping_add(target)),
                    factor,
                });
            }
        }
        chunk.len()
    }
}

/// A chunk that is `PARTS` times `N` vectors, which spares each list the choice of how to cut it.
struct Alike<'a, 'b, 'c, const N: usize, const ADJACENT: bool, const PARTS: usize>(
    &'a mut Combine<'b, 'c>,
    &'a [[usize; 2]],
);

impl<const N: usize, const ADJACENT: bool, const PARTS: usize> Kernel
    for Alike<'_, '_, '_, N, ADJACENT, PARTS>
{
    type Output = usize;

    #[inline(always)]
    fn run(self, lanes: impl Lanes) -> usize {
        let parts: [[[usize; 2]; N]; PARTS] = from_fn(|part| from_fn(|at| self.1[part * N + at]));
        self.0.each_list(
            self.1,
            #[inline(always)]
            |list| {
                unrolled!(part in PARTS, {
                    // SAFETY: `combine` checked the largest offsets against all three slices.
                    unsafe { list.add::<_, N, ADJACENT>(lanes, &parts[part]) };
                });
            },
        )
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
