//! Labelled text as a bag of words.

use super::words;

/// The counts in a bag of words, unless `shape` says otherwise.
pub const BUCKETS: usize = 1024;

/// Whether `letter` is of a script that puts no spaces between words: Thai, Lao, Burmese, Khmer,
/// Japanese or Chinese.
fn needs_no_spaces(letter: char) -> bool {
    matches!(u32::from(letter), 0xe00..=0xeff | 0x1000..=0x109f | 0x1780..=0x17ff | 0x3040..=0x30ff
        | 0x3400..=0x9fff | 0xf900..=0xfaff | 0xff66..=0xff9f | 0x20000..=0x323af)
}

/// Whether `text` is in such a script, and nobody has put spaces between its words.
pub fn is_unspaced(text: &str) -> bool {
    if text.is_ascii() {
        return false;
    }
    let runs = text
        .split_whitespace()
        .filter(|run| run.contains(needs_no_spaces));
    text.matches(needs_no_spaces).count() > 3 * runs.count()
}

/// Adds the words of `text` to `counts` by their hashes, which needs no vocabulary to be fitted.
/// With `by_letter`, each letter of a script without spaces is a word.
pub fn count_words(text: &str, by_letter: bool, counts: &mut [u8]) {
    let mut text = text.to_lowercase();
    if by_letter {
        let spaced = |it| {
            let space = needs_no_spaces(it).then_some(' ');
            [space, Some(it), space]
        };
        text = text.chars().flat_map(spaced).flatten().collect();
    }
    for word in words(&text) {
        let [a, b, c, d, ..] = *blake3::hash(word.as_bytes()).as_bytes();
        let count = &mut counts[u32::from_le_bytes([a, b, c, d]) as usize % counts.len()];
        *count = count.saturating_add(1);
    }
}
