//! Portable random streams, each derived from the seed and from what it is for.

use std::collections::HashMap;
use std::convert::Infallible;

use rand::{Rng, SeedableRng, TryRng};
use rand_chacha::ChaCha8Rng;

/// A random stream that gives the same draws on every machine.
///
/// A stream's children depend on its name alone, never on what was drawn from it, so no draw
/// depends on the order in which threads happen to run. It is also a [`rand::Rng`].
///
/// ```
/// use fl_core::Stream;
///
/// let mut shuffles = Stream::new(7).purpose("shuffle");
/// let before = shuffles.index(3).permutation(10);
/// shuffles.uniform();
/// assert_eq!(shuffles.index(3).permutation(10), before);
/// assert_ne!(shuffles.index(4).permutation(10), before);
/// ```
#[derive(Clone, Debug)]
pub struct Stream {
    key: [u8; 32],
    rng: ChaCha8Rng,
}

impl Stream {
    /// The root of all the streams of one seed.
    pub fn new(seed: u64) -> Self {
        Self::keyed(blake3::hash(&seed.to_le_bytes()))
    }

    /// The root of all the streams of a key, which may be a secret one.
    #[doc(hidden)]
    pub fn of_key(key: [u8; 32]) -> Self {
        Self::keyed(key.into())
    }

    fn keyed(hash: blake3::Hash) -> Self {
        let key = hash.into();
        let rng = ChaCha8Rng::from_seed(key);
        Self { key, rng }
    }

    fn child(&self, tag: u8, name: &[u8]) -> Self {
        let mut hasher = blake3::Hasher::new_keyed(&self.key);
        Self::keyed(hasher.update(&[tag]).update(name).finalize())
    }

    /// The child stream for a purpose, such as `"dropout"`.
    #[must_use]
    pub fn purpose(&self, purpose: &str) -> Self {
        self.child(0, purpose.as_bytes())
    }

    /// The child stream for a number, such as a round or a client.
    #[must_use]
    pub fn index(&self, index: usize) -> Self {
        self.child(1, &(index as u64).to_le_bytes())
    }

    /// A number in [0, 1).
    pub fn uniform(&mut self) -> f64 {
        (self.rng.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// A whole number below `bound`, or 0 if `bound` is 0. Its bias is under `bound` / 2⁶⁴.
    pub fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.rng.next_u64()) * bound as u128) >> 64) as usize
    }

    /// Puts `items` in a random order.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }

    /// The numbers below `count`, in a random order.
    pub fn permutation(&mut self, count: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..count).collect();
        self.shuffle(&mut order);
        order
    }

    /// Up to `count` different numbers below `bound`, in a time that does not depend on `bound`.
    pub fn sample(&mut self, bound: usize, count: usize) -> Vec<usize> {
        // The first steps of a shuffle, storing only the places that were swapped.
        let mut swapped = HashMap::new();
        (0..count.min(bound))
            .map(|first| {
                let other = first + self.below(bound - first);
                let displaced = swapped.get(&first).copied().unwrap_or(first);
                swapped.insert(other, displaced).unwrap_or(other)
            })
            .collect()
    }
}

impl TryRng for Stream {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        self.rng.try_next_u32()
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        self.rng.try_next_u64()
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        self.rng.try_fill_bytes(bytes)
    }
}
