//! Measures by name, as the logs and the summary have them.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// Measures by their keys, such as `test_auc`. One that is undefined is `null` in JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Metrics(BTreeMap<String, Option<f64>>);

impl Metrics {
    /// The measure with this key, if it was taken and is defined.
    pub fn get(&self, key: &str) -> Option<f64> {
        *self.0.get(key)?
    }

    /// All of them, in the order of their keys.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Option<f64>)> {
        self.0.iter().map(|(key, value)| (&**key, *value))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn set(&mut self, prefix: &str, name: &str, value: Option<f64>) {
        self.0.insert(
            format!("{prefix}_{name}"),
            value.filter(|it| it.is_finite()),
        );
    }

    pub(crate) fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }
}

/// They lie among the other fields of a record, and among any that a later release adds.
impl<'de> Deserialize<'de> for Metrics {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let measure = |(key, value): (String, Value)| {
            let is_named = ["test_", "validation_", "personal_"]
                .iter()
                .any(|it| key.starts_with(it));
            (is_named && (value.is_number() || value.is_null())).then(|| (key, value.as_f64()))
        };
        let all = BTreeMap::deserialize(deserializer)?;
        Ok(Self(all.into_iter().filter_map(measure).collect()))
    }
}
