//! The range that a key's numbers must lie in.

use std::fmt::{self, Display};
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::ops::RangeBounds;

/// A range for every number in a key's value, such as `above(0.0).at_most(1.0)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit(Bound<f64>, Bound<f64>);

/// Numbers greater than `low`.
pub fn above(low: impl Into<f64>) -> Limit {
    Limit(Excluded(low.into()), Unbounded)
}

/// Numbers no less than `low`.
pub fn at_least(low: impl Into<f64>) -> Limit {
    Limit(Included(low.into()), Unbounded)
}

impl Limit {
    /// And less than `high`.
    #[must_use]
    pub fn below(self, high: impl Into<f64>) -> Self {
        Self(self.0, Excluded(high.into()))
    }

    /// And no greater than `high`.
    #[must_use]
    pub fn at_most(self, high: impl Into<f64>) -> Self {
        Self(self.0, Included(high.into()))
    }

    /// The first number in `value` that is out of range.
    pub(super) fn breach<'a>(&self, value: &'a toml::Value) -> Option<&'a toml::Value> {
        let number = match value {
            toml::Value::Integer(number) => *number as f64,
            toml::Value::Float(number) => *number,
            toml::Value::Array(items) => return items.iter().find_map(|item| self.breach(item)),
            _ => return None,
        };
        (!(self.0, self.1).contains(&number)).then_some(value)
    }
}

impl Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Included(low) => write!(f, "at least {low}")?,
            Excluded(low) => write!(f, "above {low}")?,
            Unbounded => {}
        }
        match self.1 {
            Included(high) => write!(f, " and at most {high}"),
            Excluded(high) => write!(f, " and below {high}"),
            Unbounded => Ok(()),
        }
    }
}
