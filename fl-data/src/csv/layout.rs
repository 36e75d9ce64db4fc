//! What each column is for: settled by the first file, and found again in the others.

use std::collections::HashMap;
use std::path::Path;

use fl_core::config::{Setting, Value};
use fl_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::sniff::Form;
use super::{NodeColumns, Table};
use crate::files::{listed, quoted};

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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Label,
    Client,
    /// A node's id.
    Id,
    /// What a node's label is for.
    Split,
    Ignored,
    /// An input of which no value has been seen yet.
    Unknown,
    Number,
    /// An input that is categorical because it holds text.
    Text,
    /// An input that is categorical because the config says so.
    Categorical,
}

impl Role {
    pub fn is_input(self) -> bool {
        matches!(
            self,
            Self::Unknown | Self::Number | Self::Text | Self::Categorical
        )
    }
}

/// The columns of the first file. A run saves it, to read new files alike.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    /// Whether the names are a header's, and not indices.
    pub named: bool,
    pub columns: Vec<(String, Role)>,
}

/// What pandas calls the row numbers that it saves, before and after it reads them back.
fn is_unnamed(name: &str) -> bool {
    name.is_empty() || name.starts_with("Unnamed: ")
}

/// The position of `name`; failing that, of the one name that differs from it only in case.
fn position<'a>(names: impl Iterator<Item = &'a String> + Clone, name: &str) -> Option<usize> {
    let lower = name.to_lowercase();
    let mut alike = (names.clone().enumerate()).filter(|(_, it)| it.to_lowercase() == lower);
    let exact = names.clone().position(|it| it == name);
    exact.or_else(|| Some(alike.next()?.0).filter(|_| alike.next().is_none()))
}

fn refuse_repeats(header: &[String]) -> Result<()> {
    let mut seen = HashMap::new();
    for (index, name) in header.iter().enumerate().filter(|it| !it.1.is_empty()) {
        if let Some(first) = seen.insert(name, index) {
            let cause = format!("columns {first} and {index} are both {}", quoted(name));
            return Err(Error::input(cause));
        }
    }
    Ok(())
}

impl Layout {
    pub const ARTIFACT: &str = "columns.json";

    pub fn new(csv: &Table, nodes: Option<&NodeColumns>, form: &Form) -> Result<Self> {
        let indices = || (0..form.columns).map(|index| index.to_string()).collect();
        let names: Vec<String> = form.header.clone().unwrap_or_else(indices);
        refuse_repeats(&names)?;
        let mut layout = Self {
            named: form.header.is_some(),
            columns: names.into_iter().map(|it| (it, Role::Unknown)).collect(),
        };
        for (key, columns, role) in [
            ("label", csv.label.as_slice(), Role::Label),
            ("client", csv.client.as_slice(), Role::Client),
            ("id", nodes.map_or(&[][..], |it| it.id.as_slice()), Role::Id),
            (
                "split",
                nodes.map_or(&[][..], |it| it.split.as_slice()),
                Role::Split,
            ),
            ("ignore", &csv.ignore[..], Role::Ignored),
            ("categorical", &csv.categorical[..], Role::Categorical),
        ] {
            for column in columns {
                let assigned = layout.assign(column, role);
                assigned.map_err(|cause| cause.at(format!("data.{key}")))?;
            }
        }
        if nodes.is_some() {
            layout.fall_back(Role::Split, layout.free("split"));
            let first = layout.find(Role::Unknown);
            layout.fall_back(Role::Id, layout.free("id").or(first));
        }
        for (name, role) in &mut layout.columns {
            if *role == Role::Unknown && is_unnamed(name) {
                *role = Role::Ignored;
            }
        }
        let (client, label) = (layout.free("client"), layout.free("label"));
        layout.fall_back(Role::Client, client);
        let last = layout.columns.iter().rposition(|it| it.1 == Role::Unknown);
        layout.fall_back(Role::Label, label.or(last));
        if !layout.columns.iter().any(|it| it.1.is_input()) || layout.find(Role::Label).is_none() {
            return Err(Error::input(
                "it needs a column of inputs and one of labels",
            ));
        }
        Ok(layout)
    }

    fn names(&self) -> impl Iterator<Item = &String> + Clone {
        self.columns.iter().map(|(name, _)| name)
    }

    fn free(&self, name: &str) -> Option<usize> {
        position(self.names(), name).filter(|&index| self.columns[index].1 == Role::Unknown)
    }

    fn fall_back(&mut self, role: Role, column: Option<usize>) {
        if let (None, Some(column)) = (self.find(role), column) {
            self.columns[column].1 = role;
        }
    }

    fn assign(&mut self, key: &ColumnKey, role: Role) -> Result<()> {
        let count = self.columns.len() as i64;
        let index = match *key {
            ColumnKey::Index(index) if (-count..count).contains(&index) => {
                Ok(index.rem_euclid(count) as usize)
            }
            ColumnKey::Index(index) => Err(format!(
                "there is no column {index}; there are {count}, counted from 0"
            )),
            ColumnKey::Name(ref name) => position(self.names(), name).ok_or_else(|| {
                let others = match self.named {
                    true => format!("only {}", listed(self.names())),
                    false => "as there is no header; give its index".into(),
                };
                format!("there is no column {}, {others}", quoted(name))
            }),
        };
        let (name, held) = &mut self.columns[index.map_err(Error::input)?];
        if ![Role::Unknown, role].contains(held) {
            let cause = format!("another key names column {} too", quoted(name));
            return Err(Error::input(cause));
        }
        *held = role;
        Ok(())
    }

    /// The first column with this role.
    pub fn find(&self, role: Role) -> Option<usize> {
        self.columns.iter().position(|(_, it)| *it == role)
    }

    /// The names of the columns with one of these roles.
    pub fn having(&self, roles: &[Role]) -> impl Iterator<Item = &String> {
        let columns = self.columns.iter().filter(|(_, role)| roles.contains(role));
        columns.map(|(name, _)| name)
    }

    /// For each column of a file, the column here that it is. Headers may come in any order, and
    /// only a training file needs the client.
    pub fn locate(
        &self,
        header: Option<&[String]>,
        columns: usize,
        training: bool,
    ) -> Result<Vec<Option<usize>>> {
        let all = 0..self.columns.len();
        let needed = |&column: &usize| match self.columns[column].1 {
            Role::Client => training,
            role => role != Role::Ignored,
        };
        let Some(header) = header.filter(|_| self.named) else {
            let spare = self.find(Role::Client).filter(|_| !training);
            let without: Vec<_> = all.clone().map(Some).filter(|it| *it != spare).collect();
            return match columns {
                count if count == all.len() => Ok(all.map(Some).collect()),
                count if count == without.len() => Ok(without),
                count => Err(Error::input(format!(
                    "it has {count} columns, but the first training file has {}",
                    all.len()
                ))),
            };
        };
        refuse_repeats(header)?;
        let exact: HashMap<_, _> = self.names().zip(0..).collect();
        let (mut found, mut located) = (vec![false; all.len()], Vec::new());
        for name in header {
            let column = (exact.get(name).copied()).or_else(|| position(self.names(), name));
            let column = column.filter(|&column| !std::mem::replace(&mut found[column], true));
            if column.is_none() && !is_unnamed(name) {
                return Err(Error::input(format!(
                    "the first training file has no column {}, only {}",
                    quoted(name),
                    listed(self.names())
                )));
            }
            located.push(column);
        }
        match all.filter(needed).find(|&column| !found[column]) {
            None => Ok(located),
            Some(column) => Err(Error::input(format!(
                "it has no column {}, which the first training file has",
                quoted(&self.columns[column].0)
            ))),
        }
    }
}
