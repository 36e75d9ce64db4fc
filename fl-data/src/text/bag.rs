//! Labelled text as a bag of words.

use super::words;

/// The counts in a bag of words, unless `shape` says otherwise.
pub const BUCKETS: usize = 1024;

/// Adds the words of `text` to `counts` by their hashes, which needs no vocabulary to be fitted.
pub fn count_words(text: &str, counts: &mut [u8]) {
    for word in words(&text.to_lowercase()) {
        let [a, b, c, d, ..] = *blake3::hash(word.as_bytes()).as_bytes();
        let count = &mut counts[u32::from_le_bytes([a, b, c, d]) as usize % counts.len()];
        *count = count.saturating_add(1);
    }
}
