use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use crate::crew::{PASS, each, portion};
use crate::simd::vectorized;

/// Spare values, enough to reach the next cache line from any start.
const SLACK: usize = 15;

/// Values that start on a cache line, so that no vector load straddles two.
#[derive(Default)]
pub struct Floats {
    values: Vec<f32>,
    start: usize,
}

impl Floats {
    pub fn zeros(len: usize) -> Self {
        let mut values = vec![0.0; len + SLACK];
        let start = Self::first_aligned(&values);
        values.truncate(start + len);
        Self { values, start }
    }

    /// Takes the `len` values of `source`.
    #[inline(always)]
    pub fn collect(len: usize, source: impl Iterator<Item = f32>) -> Self {
        let mut floats = Self::with_capacity(len);
        floats.values.extend(source);
        floats
    }

    /// `f` of each pair of values, on the threads at hand.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub fn zipped([a, b]: [&[f32]; 2], f: impl Fn(f32, f32) -> f32 + Copy + Sync) -> Self {
        let (len, b, mut floats) = (a.len(), &b[..a.len()], Self::with_capacity(a.len()));
        let part = portion(len, 16, PASS * len);
        let parts = floats
            .values
            .spare_capacity_mut()
            .chunks_mut(part)
            .zip(a.chunks(part).zip(b.chunks(part)));
        each(parts, PASS * len, |(new, (a, b))| {
            vectorized(
                #[inline(always)]
                move || {
                    for (new, (&a, &b)) in new.iter_mut().zip(a.iter().zip(b)) {
                        new.write(f(a, b));
                    }
                },
            )
        });
        // SAFETY: there was room for `len` more values, and each has been written.
        unsafe { floats.values.set_len(floats.start + len) };
        floats
    }

    pub fn with_capacity(len: usize) -> Self {
        let mut values = Vec::with_capacity(len + SLACK);
        let start = Self::first_aligned(&values);
        values.resize(start, 0.0);
        Self { values, start }
    }

    #[inline]
    pub fn extend_from_slice(&mut self, values: &[f32]) {
        self.values.extend_from_slice(values);
    }

    fn first_aligned(values: &[f32]) -> usize {
        values.as_ptr().align_offset(64).min(SLACK)
    }
}

impl From<&[f32]> for Floats {
    fn from(values: &[f32]) -> Self {
        Self::zipped([values; 2], |value, _| value)
    }
}

impl Clone for Floats {
    fn clone(&self) -> Self {
        Self::from(&**self)
    }
}

impl Deref for Floats {
    type Target = [f32];

    #[inline]
    fn deref(&self) -> &[f32] {
        &self.values[self.start..]
    }
}

impl DerefMut for Floats {
    #[inline]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.values[self.start..]
    }
}

thread_local! {
    static SPARE: RefCell<Vec<Floats>> = const { RefCell::new(Vec::new()) };
}

/// The most values in a buffer that a thread keeps for reuse.
const KEPT: usize = 4 << 20;

/// Working memory, which still holds what its last user left. That spares a pass to clear it.
pub(crate) struct Scratch {
    values: Floats,
    len: usize,
}

impl Scratch {
    pub fn new(len: usize) -> Self {
        let spare = SPARE.with_borrow_mut(Vec::pop).filter(|it| it.len() >= len);
        Self {
            values: spare.unwrap_or_else(|| Floats::zeros(len)),
            len,
        }
    }

    pub fn zeros(len: usize) -> Self {
        let mut scratch = Self::new(len);
        scratch.fill(0.0);
        scratch
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.values.len() <= KEPT {
            SPARE.with_borrow_mut(|spare| spare.push(std::mem::take(&mut self.values)));
        }
    }
}

impl Deref for Scratch {
    type Target = [f32];

    #[inline]
    fn deref(&self) -> &[f32] {
        &self.values[..self.len]
    }
}

impl DerefMut for Scratch {
    #[inline]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.values[..self.len]
    }
}
