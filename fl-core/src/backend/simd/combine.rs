use super::{Kernel, LANES, Lanes, dispatch};

/// The most vectors that are summed in registers at once.
const MOST: usize = 10;

/// Lists of terms, each term a coefficient and the offset of the values that it multiplies.
#[derive(Default)]
pub(crate) struct Lists {
    /// May be longer than the terms in use.
    terms: Vec<(usize, f32)>,
    len: usize,
    /// Where each list's terms end, and the offset that its sum goes to.
    lists: Vec<(usize, usize)>,
    last_source: usize,
    last_target: usize,
}

impl Lists {
    pub(crate) fn clear(&mut self) {
        (self.len, self.last_source, self.last_target) = (0, 0, 0);
        self.lists.clear();
    }

    /// Adds a list from `count` candidate terms, leaving out those whose coefficient is zero.
    #[inline(always)]
    pub(crate) fn push(
        &mut self,
        target: usize,
        count: usize,
        term: impl Fn(usize) -> (usize, f32),
    ) {
        if self.terms.len() < self.len + count {
            self.terms.resize(self.len + count, (0, 0.0));
        }
        let (mut len, mut last_source) = (self.len, self.last_source);
        for index in 0..count {
            // Writing every term and keeping some avoids a branch that cannot be predicted.
            let (source, coefficient) = term(index);
            self.terms[len] = (source, coefficient);
            len += usize::from(coefficient.to_bits() << 1 != 0);
            last_source = last_source.max(source);
        }
        (self.len, self.last_source, self.last_target) =
            (len, last_source, self.last_target.max(target));
        self.lists.push((len, target));
    }
}

/// Where the sums of [`combine`] go: each value becomes `value + factor × sum`, plus `shift`'s.
pub(crate) struct Sums<'a> {
    pub(crate) values: &'a mut [f32],
    pub(crate) factor: f32,
    pub(crate) shift: Option<&'a [f32]>,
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
pub(crate) fn combine(out: Sums<'_>, lists: &Lists, source: &[f32], vectors: &[[usize; 2]]) {
    let fits = |&[from, to]: &[usize; 2]| {
        lists.last_source + from + LANES <= source.len()
            && lists.last_target + to + LANES <= out.values.len()
    };
    assert!(
        vectors.iter().all(fits)
            && out
                .shift
                .is_none_or(|shift| shift.len() == out.values.len())
    );
    dispatch(Combine {
        out,
        lists,
        source,
        vectors,
    });
}

struct Combine<'a> {
    out: Sums<'a>,
    lists: &'a Lists,
    source: &'a [f32],
    vectors: &'a [[usize; 2]],
}

impl Kernel for Combine<'_> {
    #[inline(always)]
    fn run(mut self, lanes: impl Lanes) {
        let mut vectors = self.vectors;
        while !vectors.is_empty() {
            vectors = match vectors.len() {
                MOST.. => self.some::<_, MOST>(lanes, vectors),
                8.. => self.some::<_, 8>(lanes, vectors),
                5.. => self.some::<_, 5>(lanes, vectors),
                3.. => self.some::<_, 3>(lanes, vectors),
                _ => self.some::<_, 1>(lanes, vectors),
            };
        }
    }
}

impl Combine<'_> {
    /// Does the first `N` vectors for every list, and returns the rest.
    #[inline(always)]
    fn some<'v, L: Lanes, const N: usize>(
        &mut self,
        lanes: L,
        vectors: &'v [[usize; 2]],
    ) -> &'v [[usize; 2]] {
        let Some((&now, later)) = vectors.split_first_chunk::<N>() else {
            return &[];
        };
        let (source, out, factor) = (
            self.source.as_ptr(),
            self.out.values.as_mut_ptr(),
            lanes.splat(self.out.factor),
        );
        let mut start = 0;
        for &(end, target) in &self.lists.lists {
            let terms = &self.lists.terms[std::mem::replace(&mut start, end)..end];
            if terms.is_empty() && self.out.shift.is_none() {
                continue;
            }
            let mut sums = [lanes.splat(0.0); N];
            // SAFETY: `combine` checked the largest offsets against all three slices.
            unsafe {
                for &(offset, coefficient) in terms {
                    let (row, coefficient) = (source.add(offset), lanes.splat(coefficient));
                    for (sum, [from, _]) in sums.iter_mut().zip(now) {
                        *sum = lanes.mul_add(coefficient, lanes.load(row.add(from)), *sum);
                    }
                }
                for (sum, [_, to]) in sums.into_iter().zip(now) {
                    let mut value =
                        lanes.add(lanes.load(out.add(target + to)), lanes.mul(sum, factor));
                    if let Some(shift) = self.out.shift {
                        value = lanes.add(value, lanes.load(shift.as_ptr().add(target + to)));
                    }
                    lanes.store(out.add(target + to), value);
                }
            }
        }
        later
    }
}
