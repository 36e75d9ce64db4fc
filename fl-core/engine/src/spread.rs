//! How the numbers in a log are spread, in memory that does not grow with the log.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Seconds;

/// How a quantity is spread. Percentiles are by nearest rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Spread {
    /// The sum.
    pub total: f64,
    /// The mean.
    pub mean: f64,
    /// The median.
    pub p50: f64,
    /// The 90th percentile.
    pub p90: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The largest.
    pub max: f64,
}

impl Spread {
    /// The spread of `values`; all zeros if there are none.
    pub fn of(mut values: Vec<f64>) -> Self {
        values.sort_unstable_by(f64::total_cmp);
        let percentile = |percent: usize| {
            let rank = (percent * values.len()).div_ceil(100);
            values.get(rank.saturating_sub(1)).copied().unwrap_or(0.0)
        };
        let total: f64 = values.iter().sum();
        Self {
            total,
            mean: total / values.len().max(1) as f64,
            p50: percentile(50),
            p90: percentile(90),
            p99: percentile(99),
            max: percentile(100),
        }
    }
}

/// The most values that are kept as they are.
const EXACT: usize = 1 << 20;
/// Past that, a value is counted without this many of its lowest bits, which leaves 4 digits.
const DROPPED_BITS: u32 = 38;

/// The values of one quantity, none of them negative.
#[derive(Default)]
struct Series {
    values: Vec<f64>,
    /// The number of earlier values that have the same leading bits, and the largest of them.
    bins: BTreeMap<u64, (usize, f64)>,
    binned_total: f64,
}

impl Series {
    fn push(&mut self, value: f64) {
        if self.values.len() == EXACT {
            self.bin();
        }
        self.values.push(value);
    }

    fn bin(&mut self) {
        for value in self.values.drain(..) {
            let bin = self
                .bins
                .entry(value.to_bits() >> DROPPED_BITS)
                .or_insert((0, value));
            *bin = (bin.0 + 1, bin.1.max(value));
            self.binned_total += value;
        }
    }

    fn spread(mut self) -> Spread {
        if self.bins.is_empty() {
            return Spread::of(self.values);
        }
        self.bin();
        let count: usize = self.bins.values().map(|bin| bin.0).sum();
        let percentile = |percent: usize| {
            let (rank, mut seen) = ((percent * count).div_ceil(100), 0);
            let bin = self.bins.values().find(|bin| {
                seen += bin.0;
                seen >= rank
            });
            bin.map_or(0.0, |bin| bin.1)
        };
        Spread {
            total: self.binned_total,
            mean: self.binned_total / count as f64,
            p50: percentile(50),
            p90: percentile(90),
            p99: percentile(99),
            max: percentile(100),
        }
    }
}

/// Values by name, on their way to a [`Spread`] each.
#[derive(Default)]
pub(crate) struct Samples(BTreeMap<String, Series>);

impl Samples {
    pub fn note(&mut self, name: &str, value: f64) {
        match self.0.get_mut(name) {
            Some(series) => series.push(value),
            None => self.0.entry(name.into()).or_default().push(value),
        }
    }

    /// Notes what a line of either log has.
    pub fn line(&mut self, down: u64, up: u64, seconds: &Seconds) {
        self.note("bytes_down", down as f64);
        self.note("bytes_up", up as f64);
        for (phase, seconds) in seconds {
            self.note(&format!("{phase}_seconds"), *seconds);
        }
    }

    pub fn spreads(self) -> BTreeMap<String, Spread> {
        let all = self.0.into_iter();
        all.map(|(name, series)| (name, series.spread())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_series_keeps_its_total_and_four_digits_of_its_percentiles() {
        let values = Vec::from_iter((0..3 * EXACT).map(|i| (i * 7919 % (3 * EXACT)) as f64));
        let mut series = Series::default();
        values.iter().for_each(|&value| series.push(value));
        assert!(series.values.len() + series.bins.len() < EXACT + EXACT / 4);
        let (found, exact) = (series.spread(), Spread::of(values));
        assert_eq!(
            (found.total, found.mean, found.max),
            (exact.total, exact.mean, exact.max)
        );
        for (found, exact) in [
            (found.p50, exact.p50),
            (found.p90, exact.p90),
            (found.p99, exact.p99),
        ] {
            assert!((found / exact - 1.0).abs() < 1e-4, "{found} for {exact}");
        }
    }
}
