//! The sparse factor of [`combine`](super::combine()).

use std::ops::Range;

/// Lists of terms, each term a coefficient and the offset of the values that it multiplies.
#[derive(Default)]
pub struct Lists {
    /// May be longer than the terms in use.
    pub(super) terms: Vec<(usize, f32)>,
    /// The terms that were pushed.
    len: usize,
    /// The largest offset of those that were dealt.
    last_dealt: usize,
    /// Each list's terms, and the offset that its sum goes to.
    pub(super) lists: Vec<(Range<usize>, usize)>,
    pub(super) do_targets_overlap: bool,
}

impl Lists {
    pub fn clear(&mut self) {
        (self.len, self.last_dealt, self.do_targets_overlap) = (0, 0, false);
        self.lists.clear();
    }

    /// No term's offset is past this.
    pub(super) fn last_source(&self) -> usize {
        let pushed = self.terms[..self.len].iter();
        pushed.fold(self.last_dealt, |last, term| last.max(term.0))
    }

    fn reserve(&mut self, count: usize) {
        if self.terms.len() < self.len + count {
            self.terms.resize(self.len + count, (0, 0.0));
        }
    }

    /// Adds a list, leaving out the terms whose coefficient is zero. No other's sums may land on its own.
    #[inline(always)]
    pub fn push(&mut self, target: usize, terms: impl ExactSizeIterator<Item = (usize, f32)>) {
        assert!(!self.do_targets_overlap, "lists are either pushed or dealt");
        self.reserve(terms.len());
        let (free, mut kept) = (&mut self.terms[self.len..], 0);
        for (source, coefficient) in terms {
            // Writing every term and keeping some avoids a branch that cannot be predicted.
            free[kept] = (source, coefficient);
            kept += usize::from(is_nonzero(coefficient));
        }
        self.lists.push((self.len..self.len + kept, target));
        self.len += kept;
    }

    /// Sets a list for each of up to four `shifts` and each of `targets`, in that order. They may overlap.
    ///
    /// Each target, of one or more, has a row of `coefficients`, whose sources lie `stride` apart.
    /// For each coefficient, `chosen` has the index of its shift.
    pub fn deal(
        &mut self,
        (targets, shifts): (&[usize], &[usize]),
        (coefficients, chosen): (&[f32], &[u8]),
        stride: usize,
    ) {
        let (count, width) = (coefficients.len(), coefficients.len() / targets.len());
        self.clear();
        self.reserve(shifts.len() * count);
        self.lists.resize(shifts.len() * targets.len(), (0..0, 0));
        let mut ends = [0, 1, 2, 3].map(|shift| shift * count);
        let rows = coefficients.chunks(width).zip(chosen.chunks(width));
        for (index, (coefficients, chosen)) in rows.enumerate() {
            let starts = ends;
            for (column, (&coefficient, &shift)) in coefficients.iter().zip(chosen).enumerate() {
                let end = &mut ends[usize::from(shift & 3)];
                self.terms[*end] = (column * stride, coefficient);
                *end += usize::from(is_nonzero(coefficient));
            }
            for (at, shift) in shifts.iter().enumerate() {
                self.lists[at * targets.len() + index] =
                    (starts[at]..ends[at], targets[index] + shift);
            }
        }
        (self.last_dealt, self.do_targets_overlap) = ((width - 1) * stride, true);
    }
}

#[inline(always)]
fn is_nonzero(value: f32) -> bool {
    value.to_bits() << 1 != 0
}
