//! Columns as keys name them.

use std::path::Path;

use fl_core::config::{Setting, Value};
use fl_core::{Error, Result};
use serde::{Deserialize, Serialize};

/// A column as a key names it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ColumnKey {
    Name(String),
    /// From 0, or back from the last column if it is negative.
    Index(i64),
}

impl Setting for ColumnKey {
    fn expected() -> String {
        "a column's name in quotes, or its index".into()
    }

    fn parse(value: &Value, _: &Path) -> Result<Self> {
        match value {
            Value::String(name) => Ok(Self::Name(name.clone())),
            Value::Integer(index) => Ok(Self::Index(*index)),
            _ => Err(Self::mismatch(value)),
        }
    }

    fn to_value(&self) -> Option<Value> {
        Some(match self {
            Self::Name(name) => name.as_str().into(),
            Self::Index(index) => (*index).into(),
        })
    }
}

/// One or more columns of labels, in the order of the head's outputs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LabelKey(pub Vec<ColumnKey>);

impl Setting for LabelKey {
    fn expected() -> String {
        format!("{}, or a list of them", ColumnKey::expected())
    }

    fn parse(value: &Value, folder: &Path) -> Result<Self> {
        match value {
            Value::Array(items) if items.is_empty() => Err(Error::input("the list is empty")),
            Value::Array(_) => Vec::parse(value, folder).map(Self),
            _ => ColumnKey::parse(value, folder).map(|it| Self(vec![it])),
        }
    }

    fn to_value(&self) -> Option<Value> {
        match &self.0[..] {
            [one] => one.to_value(),
            _ => self.0.to_value(),
        }
    }
}
