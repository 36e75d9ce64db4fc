//! A number over seeds, and how it is written.

/// The mean and sample deviation of some numbers.
#[derive(Clone, Copy)]
pub struct Statistic {
    pub mean: f64,
    /// One number has none.
    pub deviation: Option<f64>,
    pub count: usize,
}

impl Statistic {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let values: Vec<f64> = values.into_iter().filter(|it| it.is_finite()).collect();
        let count = values.len();
        // Taken about the first value, so that equal values deviate by exactly 0.
        let first = *values.first()?;
        let mean = first + values.iter().map(|it| it - first).sum::<f64>() / count as f64;
        let squares: f64 = values.iter().map(|it| (it - mean).powi(2)).sum();
        Some(Self {
            mean,
            deviation: (count > 1).then(|| (squares / (count - 1) as f64).sqrt()),
            count,
        })
    }
}

/// What a number counts.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    /// A share of 1, shown in percent.
    Percent,
    Rounds,
    Bytes,
    Seconds,
    Plain,
}

impl Unit {
    /// What to divide numbers near `size` by, and the name of the unit that they are then in.
    pub fn scale(self, size: f64) -> (f64, &'static str) {
        match self {
            Self::Percent => (0.01, ""),
            Self::Rounds | Self::Plain => (1.0, ""),
            Self::Seconds => (1.0, "s"),
            Self::Bytes => [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")]
                .into_iter()
                .find(|(divisor, _)| size >= *divisor)
                .unwrap_or((1.0, "B")),
        }
    }

    /// A number with the digits that it was given with, as in `93.3` for 0.933.
    pub fn show_exactly(self, value: f64) -> String {
        let (divisor, suffix) = self.scale(value);
        format!("{} {suffix}", (value / divisor) as f32)
            .trim()
            .into()
    }

    /// As in `91.20 ± 0.35` or `4.78 MB`. Only an accuracy shows a deviation too small to read.
    pub fn show(self, statistic: Statistic) -> String {
        let (divisor, suffix) = self.scale(statistic.mean);
        let mean = statistic.mean / divisor;
        let deviation = statistic.deviation.map(|deviation| deviation / divisor);
        let deviation = deviation.filter(|&it| it > mean.abs() * 5e-4 || self == Self::Percent);
        let decimals = match self {
            Self::Percent => 2,
            Self::Rounds => usize::from(deviation.is_some()),
            _ if mean == 0.0 => 0,
            // Three significant digits.
            _ => (2.0 - mean.abs().log10().floor()).max(0.0) as usize,
        };
        let number = |value: f64| match decimals > 7 || mean.abs() >= 1e9 {
            true => format!("{value:.2e}"),
            false => format!("{value:.decimals$}"),
        };
        let spread = deviation.map_or(String::new(), |it| format!(" ± {}", number(it)));
        format!("{}{spread} {suffix}", number(mean)).trim().into()
    }
}
