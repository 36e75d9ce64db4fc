//! Arranging runs that no study made, by what their configs say.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use fl_core::{Error, Result};
use fl_engine::RunFolder;
use toml::{Table, Value};

use super::trace::{config_of, unfinished};
use crate::index::{Cell, Column, Entry, Index};
use crate::text::describe;

/// Runs that differ in these sections solve different problems, so they do not compete.
const PROBLEM: [&str; 5] = ["data", "partition", "tasks", "corruption", "attack"];
/// These sections change no result.
const NEUTRAL: [&str; 2] = ["checkpoint", "log"];
const ALGORITHM: &str = "algorithm.name";

/// A run's keys but for the seed, as in `local.lr`, and the run.
type Run = (Table, Entry);

/// Runs that differ in nothing but the seed make one row, named by what sets it apart.
pub fn index_of_runs(folders: &[PathBuf]) -> Result<Index> {
    let runs = folders.iter().map(|path| read(path));
    let runs = runs.collect::<Result<Vec<_>>>()?;
    let everywhere = Variety::of(&runs);
    let (mut problems, mut places) = (Vec::<(String, Vec<Run>)>::new(), HashMap::new());
    for run in runs {
        let name = everywhere.difference(&run.0, |key| PROBLEM.contains(&section(key)));
        let place = *places.entry(name.clone()).or_insert(problems.len());
        if place == problems.len() {
            problems.push((name, Vec::new()));
        }
        problems[place].1.push(run);
    }
    let are_several = problems.len() > 1;
    let column = |(name, runs): (String, Vec<Run>)| Column {
        name: if name.is_empty() && are_several {
            "Defaults".into()
        } else {
            name
        },
        cells: cells(runs),
        ..Column::default()
    };
    Ok(Index::new(
        problems.into_iter().map(column).collect(),
        Vec::new(),
    ))
}

fn cells(runs: Vec<Run>) -> Vec<Cell> {
    let (variety, mut cells) = (Variety::of(&runs), Vec::<Cell>::new());
    let (mut places, mut taken) = (HashMap::new(), HashSet::new());
    for (keys, entry) in runs {
        let algorithm = keys.get(ALGORITHM).and_then(Value::as_str);
        let mut name = algorithm.unwrap_or_default().to_owned();
        let apart = variety.difference(&keys, |key| key != ALGORITHM);
        if !apart.is_empty() {
            name = format!("{name}, {apart}");
        }
        // One seed twice is not two samples, so the second gets a row of its own.
        if !taken.insert((name.clone(), entry.seed)) {
            name = format!("{name} ({})", entry.folder.display());
            if !taken.insert((name.clone(), entry.seed)) {
                continue;
            }
        }
        let place = *places.entry(name.clone()).or_insert(cells.len());
        if place == cells.len() {
            cells.push(Cell {
                method: name,
                ..Cell::default()
            });
        }
        cells[place].runs.push(entry);
    }
    cells
}

fn section(key: &str) -> &str {
    key.split_once('.').map_or("", |(section, _)| section)
}

/// The runs that a key is compared among: its section, and that section's name in them. Keys that
/// come with a name set nothing apart where the name itself differs.
type Scope = (String, Option<String>);

fn scope(section: &str, keys: &Table) -> Scope {
    let name = keys.get(&format!("{section}.name"));
    (section.into(), name.map(Value::to_string))
}

/// How often each value of each key occurs in some runs.
struct Variety {
    runs: usize,
    /// The number of runs in each scope.
    sizes: HashMap<Scope, usize>,
    /// The number of those that have a key with a value.
    counts: HashMap<(Scope, String, String), usize>,
}

impl Variety {
    fn of(runs: &[Run]) -> Self {
        let (mut sizes, mut counts) = (HashMap::new(), HashMap::new());
        let all_keys = runs.iter().flat_map(|(keys, _)| keys.keys());
        let sections: HashSet<&str> = all_keys.map(|key| section(key)).collect();
        for (keys, _) in runs {
            for section in &sections {
                *sizes.entry(scope(section, keys)).or_default() += 1;
            }
            for (key, value) in keys {
                let fact = (scope(section(key), keys), key.clone(), value.to_string());
                *counts.entry(fact).or_default() += 1;
            }
        }
        let runs = runs.len();
        Self {
            runs,
            sizes,
            counts,
        }
    }

    /// Describes those of a run's keys that `count`, and in which some other run differs.
    fn difference(&self, keys: &Table, count: impl Fn(&str) -> bool) -> String {
        let sets_apart = |key: &str, value: &Value| {
            let scope = scope(section(key), keys);
            let among = match key.ends_with(".name") {
                true => self.runs,
                false => self.sizes[&scope],
            };
            self.counts[&(scope, key.to_owned(), value.to_string())] < among
        };
        let mut apart = keys.clone();
        apart.retain(|key, value| count(key) && sets_apart(key, value));
        describe(&apart)
    }
}

fn read(path: &Path) -> Result<Run> {
    let folder = RunFolder::open(path)?;
    folder.summary()?.ok_or_else(|| unfinished(&folder))?;
    let missing = || Error::reading(&path.join("run.json"), "it is missing");
    let manifest = folder.manifest()?.ok_or_else(missing)?;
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
