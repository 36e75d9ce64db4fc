//! ε from the noise, and the noise from ε, for Gaussian sums of Poisson samples. Neighbours differ by
//! adding or removing one unit.

use fl_core::local::Releases;

use crate::{loss_distribution, renyi};

/// The least and the greatest noise multiplier that is searched.
const SEARCHED: [f64; 2] = [1e-2, 1e6];

/// The largest ε of any of `all`. Each has two upper bounds: a quick one, which also holds where the other
/// runs out of precision, and one that is nearly exact.
pub fn epsilon(z: f64, all: &[Releases], delta: f64) -> f64 {
    let mut all = Vec::from_iter(
        all.iter()
            .copied()
            .filter(|it| it.steps > 0 && it.rate > 0.0),
    );
    all.sort_by(|a, b| b.rate.total_cmp(&a.rate).then(b.steps.cmp(&a.steps)));
    all.dedup_by(|later, kept| kept.covers(*later));
    let mut bounded = Vec::from_iter(all.into_iter().map(|it| (renyi::epsilon(z, it, delta), it)));
    bounded.sort_by(|a, b| b.0.total_cmp(&a.0));
    bounded
        .into_iter()
        .fold(0.0, |most, (bound, it)| match bound > most {
            true => most.max(bound.min(loss_distribution::epsilon(z, it, delta))),
            false => most,
        })
}

/// The least noise multiplier of four digits for which the search finds [`epsilon`] within `budget`.
pub fn noise_multiplier(budget: f64, all: &[Releases], delta: f64) -> Option<f64> {
    let is_enough = |z: f64| epsilon(z, all, delta) <= budget;
    // Little noise is slow to account for, so the search starts in the middle.
    let (mut low, mut high) = (1.0, 1.0);
    while !is_enough(high) {
        (low, high) = (high, Some(2.0 * high).filter(|it| *it <= SEARCHED[1])?);
    }
    while low == high || is_enough(low) {
        if low < SEARCHED[0] {
            return Some(low);
        }
        (low, high) = (low / 2.0, low);
    }
    loop {
        match format!("{:.3e}", (low + high) / 2.0).parse().ok()? {
            middle if middle <= low || middle >= high => return Some(high),
            middle if is_enough(middle) => high = middle,
            middle => low = middle,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rate, z, the steps, δ, and the ε that dp-accounting 0.6.0 gives.
    const KNOWN: [(f64, f64, u64, f64, f64); 8] = [
        (0.04, 1.5, 2250, 1e-5, 6.76878),
        (0.001, 0.6, 3000, 1e-6, 2.5163),
        (0.01, 1.0, 1000, 1e-5, 1.82824),
        (0.1, 2.0, 200, 1e-5, 3.35966),
        (1.0, 5.0, 50, 1e-5, 6.57297),
        (1.0, 1.0, 1, 1e-3, 3.13867),
        (0.004, 0.8, 100_000, 1e-7, 15.54544),
        (0.5, 20.0, 30, 1e-6, 0.56103),
    ];

    #[test]
    fn epsilon_is_dp_accountings_and_the_noise_is_found_again_from_it() {
        for (rate, z, steps, delta, due) in KNOWN {
            let releases = [Releases::new(rate, steps)];
            let found = epsilon(z, &releases, delta);
            assert!((0.999..1.005).contains(&(found / due)), "{found} for {due}");
            assert!(renyi::epsilon(z, releases[0], delta) > due);
            let again = noise_multiplier(due, &releases, delta).unwrap();
            assert!(
                epsilon(again, &releases, delta) <= due && (again / z - 1.0).abs() < 0.005,
                "{again} for {z}"
            );
        }
    }

    /// One step's δ has a closed form: where the densities cross, their tails are normal ones.
    #[test]
    fn one_step_is_never_understated() {
        let tail = |x: f64| libm::erfc(x / 2f64.sqrt()) / 2.0;
        for rate in [1e-4, 0.02, 0.5, 0.999, 1.0] {
            for z in [0.2, 0.7, 3.0, 40.0] {
                for delta in [1e-3, 1e-6, 1e-10, 1e-30] {
                    let grown = epsilon(z, &[Releases::new(rate, 1)], delta).exp() - 1.0 + rate;
                    let x = z * z * (grown / rate).ln() + 0.5;
                    let exact = rate * tail((x - 1.0) / z) - grown * tail(x / z);
                    assert!(exact <= delta, "{exact} at {rate}, {z}, {delta}");
                }
            }
        }
    }

    #[test]
    fn of_several_clients_the_largest_counts_and_no_noise_has_no_bound() {
        let all = Vec::from_iter(
            [20, 21, 22, 50, 400]
                .map(|rows| Releases::new(10.0 / rows as f64, 40 * u64::div_ceil(rows, 10))),
        );
        let each = all.iter().map(|it| epsilon(1.2, &[*it], 1e-5));
        assert_eq!(epsilon(1.2, &all, 1e-5), each.fold(0.0, f64::max));
        assert_eq!(
            (epsilon(1.2, &[], 1e-5), epsilon(0.0, &all, 1e-5)),
            (0.0, f64::INFINITY)
        );
    }
}
