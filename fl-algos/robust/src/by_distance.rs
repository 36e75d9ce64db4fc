//! Rules that go by the distances between whole updates. Those are taken over the parameters.

use fl_core::{Params, Result, WeightedMean};

fn distance(a: &Params, b: &Params) -> f64 {
    (a.parameters() - b.parameters()).norm()
}

fn mean<'a>(terms: impl IntoIterator<Item = (&'a Params, f64)>) -> Result<Option<Params>> {
    let mut mean = WeightedMean::new();
    terms
        .into_iter()
        .try_for_each(|(term, weight)| mean.add(term, weight))?;
    Ok(mean.finish())
}

/// The plain mean of the `keep` terms with the least sum of squared distances to their n − `attackers` − 2 nearest.
pub fn krum(terms: &[Params], attackers: usize, keep: usize) -> Result<Option<Params>> {
    let n = terms.len();
    let mut squares = vec![Vec::with_capacity(n); n];
    for (a, b) in (0..n).flat_map(|a| (0..a).map(move |b| (a, b))) {
        let square = distance(&terms[a], &terms[b]).powi(2);
        [a, b].into_iter().for_each(|it| squares[it].push(square));
    }
    let score = |mut own: Vec<f64>| {
        own.sort_by(f64::total_cmp);
        own.iter()
            .take(n.saturating_sub(attackers + 2))
            .sum::<f64>()
    };
    let mut scored = Vec::from_iter(terms.iter().zip(squares.into_iter().map(score)));
    scored.sort_by(|a, b| a.1.total_cmp(&b.1));
    mean(scored.into_iter().take(keep).map(|(term, _)| (term, 1.0)))
}

/// Weiszfeld's `iterations` towards the point with the least weighted sum of distances to `terms`, from their mean.
pub fn geometric_median(
    terms: &[Params],
    weights: &[f64],
    iterations: usize,
) -> Result<Option<Params>> {
    const LEAST_DISTANCE: f64 = 1e-6;
    let weighted = || terms.iter().zip(weights.iter().copied());
    let mut median = mean(weighted())?;
    for _ in 0..iterations {
        let Some(last) = &median else { break };
        median = mean(
            weighted()
                .map(|(term, weight)| (term, weight / distance(term, last).max(LEAST_DISTANCE))),
        )?;
    }
    Ok(median)
}
