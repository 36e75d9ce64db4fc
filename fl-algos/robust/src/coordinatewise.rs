//! The coordinate-wise median and trimmed mean (Yin et al., 2018), which a minority of clients
//! cannot move beyond the range of the others.

use fl_core::Params;
use fl_core::burn::tensor::Tensor;

/// Each value's mean over `terms`, which have the same tensors, without the ⌊`trim` · n⌋ smallest
/// and largest. At least one is always left.
pub fn trimmed_mean(terms: &[Params], trim: f64) -> Option<Params> {
    let (first, n) = (terms.first()?, terms.len());
    // 0.29 × 100 is just under 29 in floating point.
    let cut = ((trim * n as f64 + 1e-9) as usize).min((n - 1) / 2);
    if first.is_on_device() {
        return Some(first.map_tensors(|entry, _| {
            let tensor = |term: &Params| Some(term.tensor(term.layout().position(entry.name())?));
            let sorted = Tensor::stack::<2>(terms.iter().flat_map(tensor).collect(), 0).sort(0);
            sorted.narrow(0, cut, n - 2 * cut).mean_dim(0).flatten(0, 1)
        }));
    }
    let mut column = Vec::with_capacity(n);
    Some(first.map_values(|entry, means| {
        let tensors: Vec<_> = terms
            .iter()
            .flat_map(|term| term.get(entry.name()))
            .collect();
        for (place, mean) in means.iter_mut().enumerate() {
            column.clear();
            column.extend(tensors.iter().map(|values| values[place]));
            column.sort_unstable_by(f32::total_cmp);
            let kept = &column[cut..n - cut];
            *mean = (kept.iter().map(|&it| f64::from(it)).sum::<f64>() / kept.len() as f64) as f32;
        }
    }))
}
