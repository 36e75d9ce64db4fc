//! Keys that a study lays over its base config.

use std::path::PathBuf;

use fl_core::config::{Config, Value};

/// One key, with where it was given.
#[derive(Clone)]
pub(super) struct Assignment {
    pub key: String,
    pub value: Value,
    pub origin: String,
    /// What a path in the value is relative to.
    pub folder: PathBuf,
}

/// One key with each of the values to try. It is never empty.
pub(super) type Axis = Vec<Assignment>;

/// Keys that are set together.
#[derive(Clone, Default)]
pub(super) struct Layer(pub Vec<Assignment>);

impl Layer {
    pub fn one(key: &str, value: Value, origin: &str) -> Self {
        Self(vec![Assignment {
            key: key.into(),
            value,
            origin: origin.into(),
            folder: PathBuf::new(),
        }])
    }

    /// Every combination of the axes' values, the last axis changing fastest.
    pub fn grid(axes: &[Axis]) -> Vec<Self> {
        axes.iter().fold(vec![Self::default()], |layers, axis| {
            let extend = |layer: &Self| {
                let extended = |value| Self(layer.0.iter().chain([value]).cloned().collect());
                axis.iter().map(extended).collect::<Vec<_>>()
            };
            layers.iter().flat_map(extend).collect()
        })
    }

    /// The length of [`Self::grid`], without making it.
    pub fn grid_len(axes: &[Axis]) -> usize {
        axes.iter().map(Vec::len).fold(1, usize::saturating_mul)
    }

    pub fn apply(&self, config: &mut Config) {
        // Changing a name drops the keys of the old one, so names go first.
        let (names, others): (Vec<_>, Vec<_>) =
            self.0.iter().partition(|it| it.key.ends_with(".name"));
        for it in names.into_iter().chain(others) {
            config.set(&it.key, it.value.clone(), &it.origin, &it.folder);
        }
    }

    pub fn table(&self) -> toml::Table {
        let pairs = self.0.iter().map(|it| (it.key.clone(), it.value.clone()));
        pairs.collect()
    }
}
