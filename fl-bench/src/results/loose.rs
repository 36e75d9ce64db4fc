//! Arranging runs that no study made, by what their configs say.

use std::path::{Path, PathBuf};

use fl_core::{Error, Result};
use fl_engine::RunFolder;
use toml::{Table, Value};

use super::distinct;
use super::trace::{config_of, unfinished};
use crate::index::{Cell, Column, Entry, Index};
use crate::text::describe;

/// Runs that differ in these sections solve different problems, so they do not compete.
const PROBLEM: [&str; 4] = ["data", "partition", "tasks", "corruption"];
/// These sections change no result.
const NEUTRAL: [&str; 2] = ["checkpoint", "log"];
const ALGORITHM: &str = "algorithm.name";

/// A run's keys but for the seed, as in `local.lr`, and the run.
type Run = (Table, Entry);

/// Runs that differ in nothing but the seed make one row, named by what sets it apart.
pub fn index_of_runs(folders: &[PathBuf]) -> Result<Index> {
    let runs = folders.iter().map(|path| read(path));
    let runs = runs.collect::<Result<Vec<_>>>()?;
    let all = Vec::from_iter(&runs);
    let problem = |run: &Run| difference(run, &all, |key| PROBLEM.contains(&section(key)));
    let problems = Vec::from_iter(runs.iter().map(problem));
    let names = distinct(&problems);
    let column = |&name: &&String| {
        let members = runs.iter().zip(&problems).filter(|(_, it)| *it == name);
        let is_nameless = name.is_empty() && names.len() > 1;
        Column {
            name: if is_nameless { "Defaults" } else { name }.into(),
            target: None,
            expected: Vec::new(),
            cells: cells(&Vec::from_iter(members.map(|(run, _)| run))),
        }
    };
    Ok(Index::new(names.iter().map(column).collect(), Vec::new()))
}

fn cells(runs: &[&Run]) -> Vec<Cell> {
    let mut cells: Vec<Cell> = Vec::new();
    for run @ (keys, entry) in runs {
        let algorithm = keys.get(ALGORITHM).and_then(Value::as_str);
        let mut name = algorithm.unwrap_or_default().to_owned();
        let apart = difference(run, runs, |key| key != ALGORITHM);
        if !apart.is_empty() {
            name = format!("{name}, {apart}");
        }
        // One seed twice is not two samples, so the second gets a row of its own.
        let has_seed = |cell: &Cell| cell.runs.iter().any(|run| run.seed == entry.seed);
        if cells.iter().any(|it| it.method == name && has_seed(it)) {
            name = format!("{name} ({})", entry.folder.display());
        }
        match cells.iter_mut().find(|cell| cell.method == name) {
            Some(cell) if has_seed(cell) => {}
            Some(cell) => cell.runs.push(entry.clone()),
            None => cells.push(Cell {
                method: name,
                runs: vec![entry.clone()],
                ..Cell::default()
            }),
        }
    }
    cells
}

/// Describes those of a run's keys that `count` and that set it apart from `others`.
fn difference((keys, _): &Run, others: &[&Run], count: impl Fn(&str) -> bool) -> String {
    let mut apart = keys.clone();
    apart.retain(|key, _| count(key) && sets_apart(key, keys, others));
    describe(&apart)
}

fn section(key: &str) -> &str {
    key.split_once('.').map_or("", |(section, _)| section)
}

/// Whether another run has another value for `key`. Keys that come with a section's name do not
/// count where the name itself differs.
fn sets_apart(key: &str, ours: &Table, all: &[&Run]) -> bool {
    let name = format!("{}.name", section(key));
    let is_comparable = |theirs: &Table| key == name || theirs.get(&name) == ours.get(&name);
    all.iter()
        .any(|(theirs, _)| is_comparable(theirs) && theirs.get(key) != ours.get(key))
}

fn read(path: &Path) -> Result<Run> {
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
