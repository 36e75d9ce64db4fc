//! BLEU (Papineni et al., 2002).

use std::collections::HashMap;
use std::hash::Hash;

const ORDERS: usize = 4;

/// The corpus BLEU, from 0 to 1, of pairs of a candidate and its one reference.
///
/// It is the geometric mean of the clipped precisions of 1- to 4-grams, times the brevity penalty.
/// There is no smoothing, so it is 0 if no 4-gram matches. Published scores are over words, which
/// [`words`](crate::words) gives.
///
/// ```
/// let words = |text| fl_data::words(text).collect::<Vec<_>>();
/// let pair = (words("to be or not"), words("to be or not to be"));
/// assert_eq!(fl_data::bleu([pair]), (1.0f64 - 6.0 / 4.0).exp());
/// ```
pub fn bleu<T: Eq + Hash, S: AsRef<[T]>>(pairs: impl IntoIterator<Item = (S, S)>) -> f64 {
    let (mut matched, mut total, mut reference_length) = ([0u64; ORDERS], [0u64; ORDERS], 0);
    for (candidate, reference) in pairs {
        reference_length += reference.as_ref().len();
        for order in 0..ORDERS {
            let mut unused = HashMap::new();
            for gram in reference.as_ref().windows(order + 1) {
                *unused.entry(gram).or_insert(0u64) += 1;
            }
            for gram in candidate.as_ref().windows(order + 1) {
                total[order] += 1;
                if let Some(count @ 1..) = unused.get_mut(gram) {
                    *count -= 1;
                    matched[order] += 1;
                }
            }
        }
    }
    if matched.contains(&0) {
        return 0.0;
    }
    let log_precision = |order: usize| (matched[order] as f64 / total[order] as f64).ln();
    let brevity = (1.0 - reference_length as f64 / total[0] as f64).min(0.0);
    (brevity + (0..ORDERS).map(log_precision).sum::<f64>() / ORDERS as f64).exp()
}
