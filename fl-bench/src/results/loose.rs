//! Arranging runs that no study made, by what their configs say.

use std::path::{Path, PathBuf};

use fl_core::{Error, Result};
use fl_engine::RunFolder;
use toml::{Table, Value};

use super::trace::{config_of, unfinished};
use crate::index::{Cell, Column, Entry, Index};
use crate::text::describe;

/// Runs that differ in these sections solve different problems, so they do not compete.
const PROBLEM: [&str; 4] = ["data", "partition", "tasks", "corruption"];
/// These sections change no result.
const NEUTRAL: [&str; 2] = ["checkpoint", "log"];
const ALGORITHM: &str = "algorithm.name";

/// Runs that differ in nothing but the seed make one row, named by what sets it apart.
pub fn index_of_runs(folders: &[PathBuf]) -> Result<Index> {
    let runs = folders
        .iter()
        .map(|path| read(path))
        .collect::<Result<Vec<_>>>()?;
    let configs: Vec<&Table> = runs.iter().map(|(keys, _)| keys).collect();
    let mut columns: Vec<Column> = Vec::new();
    for (keys, entry) in &runs {
        let mut apart = keys.clone();
        apart.retain(|key, _| key != ALGORITHM && sets_apart(key, keys, &configs));
        let is_problem = |(key, _): &(String, Value)| PROBLEM.contains(&section(key));
        let (problem, method): (Table, Table) = apart.into_iter().partition(is_problem);
        let name = describe(&problem);
        let place = columns.iter().position(|column| column.name == name);
        let column = match place {
            Some(place) => &mut columns[place],
            None => columns.push_mut(Column {
                name,
                target: None,
                cells: Vec::new(),
            }),
        };
        let mut name = keys
            .get(ALGORITHM)
            .and_then(Value::as_str)
            .unwrap_or_default()
            .to_owned();
        if !method.is_empty() {
            name = format!("{name}, {}", describe(&method));
        }
        // One seed twice is not two samples, so the second gets a row of its own.
        let has_seed = |cell: &Cell| cell.runs.iter().any(|run| run.seed == entry.seed);
        if column
            .cells
            .iter()
            .any(|cell| cell.method == name && has_seed(cell))
        {
            name = format!("{name} ({})", entry.folder.display());
        }
        match column.cells.iter_mut().find(|cell| cell.method == name) {
            Some(cell) if has_seed(cell) => {}
            Some(cell) => cell.runs.push(entry.clone()),
            None => column.cells.push(Cell {
                method: name,
                runs: vec![entry.clone()],
                ..Cell::default()
            }),
        }
    }
    Ok(Index::new(columns, Vec::new()))
}

fn section(key: &str) -> &str {
    key.split_once('.').map_or("", |(section, _)| section)
}

/// Whether another run has another value for `key`. Keys that come with a section's name do not
/// count where the name itself differs.
fn sets_apart(key: &str, ours: &Table, all: &[&Table]) -> bool {
    let name = format!("{}.name", section(key));
    let is_comparable = |theirs: &Table| key == name || theirs.get(&name) == ours.get(&name);
    all.iter()
        .any(|theirs| is_comparable(theirs) && theirs.get(key) != ours.get(key))
}

/// A finished run, and its keys but for the seed, as in `local.lr`.
fn read(path: &Path) -> Result<(Table, Entry)> {
    let folder = RunFolder::open(path)?;
    let (Some(manifest), Some(_)) = (folder.manifest()?, folder.summary()?) else {
        return Err(unfinished(&folder));
    };
    let mut keys = Table::new();
    for (name, value) in config_of(&folder)? {
        match value {
            Value::Table(_) if NEUTRAL.contains(&&*name) => {}
            Value::Table(inner) => {
                keys.extend(
                    inner
                        .into_iter()
                        .map(|(key, value)| (format!("{name}.{key}"), value)),
                );
            }
            value => drop(keys.insert(name, value)),
        }
    }
    let seed = keys
        .remove("seed")
        .and_then(|seed| seed.as_integer()?.try_into().ok());
    let entry = Entry {
        seed: seed.ok_or_else(|| Error::reading(path, "its config has no seed"))?,
        folder: path.into(),
        build: manifest.build,
        error: None,
    };
    Ok((keys, entry))
}
