//! A number that may differ from client to client.

use std::path::Path;

use fl_core::config::{Setting, Value};
use fl_core::{ClientId, Error, Result, Stream};
use rand_distr::{Distribution, StandardNormal};
use serde::{Deserialize, Serialize};

/// Each distribution, with its keys.
const DISTRIBUTIONS: [(&str, [&str; 2]); 3] = [
    ("uniform", ["min", "max"]),
    ("log-uniform", ["min", "max"]),
    ("log-normal", ["scale", "sigma"]),
];

/// A number, a list that is repeated over the clients, or a distribution from which each has one draw.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PerClient(Kind);

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Kind {
    One(f64),
    List(Vec<f64>),
    /// The distribution's place among them all, and its two values.
    Drawn(usize, [f64; 2]),
}

impl PerClient {
    pub(super) fn of(&self, client: ClientId, draws: impl Fn() -> Stream) -> f64 {
        let stream = || draws().index(client.index());
        match self.0 {
            Kind::One(value) => value,
            Kind::List(ref values) => values[client.index() % values.len()],
            Kind::Drawn(kind, [a, b]) => match DISTRIBUTIONS[kind].0 {
                "uniform" => a + (b - a) * stream().uniform(),
                "log-uniform" => a * (b / a).powf(stream().uniform()),
                _ => a * (b * Distribution::<f64>::sample(&StandardNormal, &mut stream())).exp(),
            },
        }
    }

    /// The largest value that was given; of a log-normal distribution, its median.
    pub(super) fn largest(&self) -> f64 {
        match &self.0 {
            Kind::One(value) => *value,
            Kind::List(values) => values.iter().copied().fold(0.0, f64::max),
            Kind::Drawn(kind, [scale, _]) if DISTRIBUTIONS[*kind].0 == "log-normal" => *scale,
            Kind::Drawn(_, [_, max]) => *max,
        }
    }

    fn drawn(value: &Value, folder: &Path) -> Result<Kind> {
        let name = value.get("name").and_then(Value::as_str);
        let kind = DISTRIBUTIONS
            .iter()
            .position(|it| Some(it.0) == name)
            .ok_or_else(|| Self::mismatch(value))?;
        let (name, keys) = DISTRIBUTIONS[kind];
        let takes = || {
            Error::input(format!(
                "{name:?} takes `{}` and `{}`, found {value}",
                keys[0], keys[1]
            ))
        };
        let [a, b] = keys.map(|key| {
            let number = f64::parse(value.get(key).ok_or_else(takes)?, folder);
            number.map_err(|cause| cause.at(format!("`{key}`")))
        });
        let (a, b) = (a?, b?);
        let (is_sound, rule) = match name {
            _ if value.as_table().is_some_and(|it| it.len() > 3) => return Err(takes()),
            "uniform" => (0.0 <= a && a <= b && b <= 1e12, "0 ≤ min ≤ max ≤ 1e12"),
            "log-uniform" => (
                1e-12 <= a && a <= b && b <= 1e12,
                "1e-12 ≤ min ≤ max ≤ 1e12",
            ),
            _ => (
                (1e-12..=1e12).contains(&a) && (0.0..=10.0).contains(&b),
                "1e-12 ≤ scale ≤ 1e12, and 0 ≤ sigma ≤ 10",
            ),
        };
        is_sound
            .then_some(Kind::Drawn(kind, [a, b]))
            .ok_or_else(|| Error::input(format!("{name:?} needs {rule}, found {value}")))
    }
}

impl Setting for PerClient {
    fn expected() -> String {
        r#"a number, a list, { name = "uniform" or "log-uniform", min = 1, max = 10 } or { name = "log-normal", scale = 1, sigma = 0.5 }"#.into()
    }

    fn parse(value: &Value, folder: &Path) -> Result<Self> {
        Ok(Self(match value {
            Value::Table(_) => Self::drawn(value, folder)?,
            Value::Array(items) if items.is_empty() => {
                return Err(Error::input("give at least one number"));
            }
            Value::Array(_) => Kind::List(Vec::parse(value, folder)?),
            _ => Kind::One(f64::parse(value, folder).map_err(|_| Self::mismatch(value))?),
        }))
    }

    fn to_value(&self) -> Option<Value> {
        match &self.0 {
            Kind::One(value) => value.to_value(),
            Kind::List(values) => values.to_value(),
            Kind::Drawn(kind, values) => {
                let (name, keys) = DISTRIBUTIONS[*kind];
                let numbers = keys.into_iter().zip(values.map(Value::from));
                Some(Value::Table(
                    [("name", name.into())]
                        .into_iter()
                        .chain(numbers)
                        .map(|(key, value)| (key.into(), value))
                        .collect(),
                ))
            }
        }
    }
}
