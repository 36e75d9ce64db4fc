use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use fl_core::config::{Setting, Value};
use fl_core::prelude::*;
use serde::{Deserialize, Deserializer, Serialize};

/// A client's weight pᵢ in the mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Weighting {
    /// Its share of the cohort's samples.
    Samples,
    /// The same for all.
    Uniform,
    /// Its share of the cohort's weights, which the config lists by client.
    Listed(Weights),
}

impl Weighting {
    /// Its name in the config; `"listed"` for a list.
    pub fn name(self) -> &'static str {
        match self {
            Self::Samples => "samples",
            Self::Uniform => "uniform",
            Self::Listed(_) => "listed",
        }
    }

    /// The weight of `client`, before it is divided by the cohort's sum.
    pub fn of(self, client: &Member) -> f64 {
        match self {
            Self::Samples => client.samples() as f64,
            Self::Uniform => 1.0,
            Self::Listed(list) => {
                (list.0.get(client.id().index())).map_or(0.0, |&it| f64::from_bits(it))
            }
        }
    }
}

/// A weight for each client.
// Each distinct list is kept once, as bits, for the life of the process, so that `Weighting` is
// `Copy` and `Eq`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Weights(&'static [u64]);

impl Weights {
    fn intern(bits: Vec<u64>) -> Self {
        static LISTS: Mutex<BTreeSet<&[u64]>> = Mutex::new(BTreeSet::new());
        let mut lists = LISTS.lock().unwrap_or_else(PoisonError::into_inner);
        let list = lists.get(&bits[..]).copied().unwrap_or_else(|| bits.leak());
        lists.insert(list);
        Self(list)
    }
}

impl<'de> Deserialize<'de> for Weights {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Vec::deserialize(from).map(Self::intern)
    }
}

impl Setting for Weighting {
    fn expected() -> String {
        r#""samples" or "uniform" or a list of numbers"#.into()
    }

    fn parse(value: &Value, folder: &Path) -> Result<Self> {
        match value.as_str() {
            Some("samples") => Ok(Self::Samples),
            Some("uniform") => Ok(Self::Uniform),
            _ if value.is_array() => {
                let bits = Vec::parse(value, folder)?.into_iter().map(f64::to_bits);
                Ok(Self::Listed(Weights::intern(bits.collect())))
            }
            _ => Err(Self::mismatch(value)),
        }
    }

    fn to_value(&self) -> Option<Value> {
        match self {
            Self::Listed(list) => {
                Vec::from_iter(list.0.iter().map(|&it| f64::from_bits(it))).to_value()
            }
            _ => Some(self.name().into()),
        }
    }

    fn listed_clients(&self) -> Option<usize> {
        match self {
            Self::Listed(list) => Some(list.0.len()),
            _ => None,
        }
    }
}
