use std::ops::{Deref, DerefMut};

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
        let mut floats = Self::with_capacity(values.len());
        floats.extend_from_slice(values);
        floats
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
