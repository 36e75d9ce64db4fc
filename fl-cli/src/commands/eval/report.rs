//! What `fl eval` prints.

use serde_json::{Map, Value};

pub fn percent(share: f64) -> String {
    format!("{:.2}%", 100.0 * share)
}

/// Results, both for reading and as JSON.
#[derive(Default)]
pub struct Report {
    pub lines: Vec<(String, String)>,
    pub fields: Map<String, Value>,
}

impl Report {
    pub fn add(&mut self, key: &str, value: impl Into<Value>, shown: String) {
        self.fields.insert(key.into(), value.into());
        self.lines.push((key.replace('_', " "), shown));
    }

    pub fn percent(&mut self, key: &str, share: f64) {
        self.add(key, share, percent(share));
    }

    pub fn finish(self, json: bool) -> String {
        if json {
            return Value::Object(self.fields).to_string();
        }
        let width = self
            .lines
            .iter()
            .map(|(label, _)| label.len())
            .max()
            .unwrap_or(0);
        let lines = (self.lines.iter()).map(|(label, value)| format!("{label:width$}  {value}"));
        lines.collect::<Vec<_>>().join("\n")
    }
}
