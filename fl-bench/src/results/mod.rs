//! A comparison's runs, read back and measured.

mod loose;
mod measure;
mod trace;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use fl_core::{ErrorKind, Registry, Result};

pub use loose::index_of_runs;
pub use measure::{Group, Measure};
pub use trace::{Point, Trace, config_of};

use crate::expected::Expected;
use crate::index::{self, Entry, Index};
use crate::statistic::Statistic;

/// A target that is not given is this share of the best method's validation accuracy.
const TARGET_SHARE: f64 = 0.95;

pub struct Results {
    pub columns: Vec<Column>,
    pub notes: Vec<String>,
}

pub struct Column {
    pub name: String,
    pub target: Option<f64>,
    pub rows: Vec<Row>,
    pub expected: Vec<Expected>,
    /// For each measure, the least and the most that a row has over all its seeds.
    ranges: HashMap<String, (f64, f64)>,
}

/// One method in one column.
pub struct Row {
    pub cell: index::Cell,
    /// The runs that finished.
    pub runs: Vec<Trace>,
    /// Every measure that any of them has.
    measures: Vec<Measure>,
    statistics: HashMap<String, Statistic>,
}

impl Results {
    /// Reads the runs of `index`, whose folders are relative to `root`.
    pub fn read(index: Index, root: &Path, registry: &Registry) -> Result<Self> {
        let (mut columns, mut notes, mut has_default) = (Vec::new(), index.notes, false);
        for index::Column {
            name,
            target,
            cells,
            expected,
        } in index.columns
        {
            let rows = cells
                .into_iter()
                .map(|cell| Row::read(cell, root, registry));
            let mut rows = rows.collect::<Result<Vec<_>>>()?;
            let default = default_target(&rows).filter(|_| target.is_none());
            has_default |= default.is_some();
            let target = target.or(default);
            rows.iter_mut().for_each(|row| row.measure(target));
            columns.push(Column {
                ranges: ranges(&rows),
                name,
                target,
                rows,
                expected,
            });
        }
        if has_default {
            notes.push(format!(
                "The target is {}% of the best mean validation accuracy, rounded down; \
                 --target sets another.",
                TARGET_SHARE * 100.0
            ));
        }
        Ok(Self { columns, notes })
    }

    /// Every method, in the order in which they first appear.
    pub fn methods(&self) -> Vec<&str> {
        let rows = self.columns.iter().flat_map(|column| &column.rows);
        distinct(rows.map(|row| &*row.cell.method))
    }
}

impl Column {
    pub fn heading(&self, text: &str) -> String {
        crate::text::heading(&self.name, text)
    }

    /// Whether no row has more of the measure than `row`, and some row has less.
    pub fn is_led_by(&self, row: &Row, key: &str) -> bool {
        let range = self.ranges.get(key).filter(|(least, most)| least < most);
        range.is_some_and(|&(_, most)| row.whole_mean(key) == Some(most))
    }
}

fn ranges(rows: &[Row]) -> HashMap<String, (f64, f64)> {
    let mut ranges = HashMap::new();
    for row in rows {
        for key in row.statistics.keys() {
            if let Some(mean) = row.whole_mean(key) {
                let (least, most) = ranges.entry(key.clone()).or_insert((mean, mean));
                (*least, *most) = (mean.min(*least), mean.max(*most));
            }
        }
    }
    ranges
}

fn default_target(rows: &[Row]) -> Option<f64> {
    let validation = |row: &Row| {
        let runs = row.runs.iter().filter(|run| !run.has_tasks());
        Statistic::of(runs.filter_map(|run| run.best_round()?.validation_accuracy))
    };
    let means = rows.iter().filter_map(validation).map(|it| it.mean);
    let target = (means.reduce(f64::max)? * TARGET_SHARE * 100.0).floor() / 100.0;
    (target > 0.0).then_some(target)
}

impl Row {
    fn read(cell: index::Cell, root: &Path, registry: &Registry) -> Result<Self> {
        let runs = cell
            .runs
            .iter()
            .map(|entry| Trace::of_entry(entry, root, registry));
        Ok(Self {
            runs: runs.filter_map(Result::transpose).collect::<Result<_>>()?,
            measures: Vec::new(),
            statistics: HashMap::new(),
            cell,
        })
    }

    fn measure(&mut self, target: Option<f64>) {
        let mut values: HashMap<String, Vec<f64>> = HashMap::new();
        for (measure, value) in self.runs.iter().flat_map(|run| measure::all(run, target)) {
            let known = values.entry(measure.key.clone()).or_default();
            self.measures.extend(known.is_empty().then_some(measure));
            known.push(value);
        }
        let statistics = values
            .into_iter()
            .filter_map(|(key, all)| Some((key, Statistic::of(all)?)));
        self.statistics = statistics.collect();
    }

    /// A measure over the runs that have it.
    pub fn statistic(&self, key: &str) -> Option<Statistic> {
        self.statistics.get(key).copied()
    }

    /// A mean over only the seeds that went well, or only some clients' rows, does not compete.
    fn whole_mean(&self, key: &str) -> Option<f64> {
        let whole = self
            .statistic(key)
            .filter(|it| it.count == self.cell.runs.len() && !self.ends_partial());
        whole.map(|it| it.mean)
    }

    pub fn has(&self, group: Group) -> bool {
        self.measures.iter().any(|it| it.group == group)
    }

    /// Whether it has the measure, if only as a dash.
    pub fn has_measure(&self, key: &str) -> bool {
        self.measures.iter().any(|it| it.key == key)
    }

    /// Whether its method trains no global model.
    pub fn is_untrained(&self) -> bool {
        self.runs.first().is_some_and(|run| run.is_untrained)
    }

    pub fn diverged(&self) -> usize {
        let errors = self.cell.runs.iter().filter_map(|run| run.error.as_ref());
        errors.filter(|it| it.kind() == ErrorKind::Diverged).count()
    }

    /// Whether another build made any run that this row, or its tuning, rests on.
    pub fn is_by_another_build(&self) -> bool {
        self.cell.entries().any(Entry::is_by_another_build)
    }

    /// The rounds of all its runs that were scored without some clients.
    pub fn partial_rounds(&self) -> usize {
        self.runs.iter().map(|run| run.partial_rounds).sum()
    }

    /// Whether the last round of any run is among those.
    pub fn ends_partial(&self) -> bool {
        (self.runs.iter()).any(|run| !run.summary.unscored_clients.is_empty())
    }

    /// What follows the row's name, or its number, wherever that is shown.
    pub fn flag(&self) -> &'static str {
        match (self.is_by_another_build(), self.partial_rounds() > 0) {
            (true, true) => " †‡",
            (true, false) => " †",
            (false, true) => " ‡",
            (false, false) => "",
        }
    }
}

/// Each measure that any of `rows` has.
pub fn measures_of<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Vec<&'a Measure> {
    let measures = rows.into_iter().flat_map(|row| &row.measures);
    let (mut measures, mut seen) = (Vec::from_iter(measures), HashSet::new());
    measures.retain(|measure| seen.insert(&measure.key));
    measures.sort_by_key(|measure| measure.group);
    measures
}

/// `items` without repeats, in order.
pub fn distinct<T: Clone + Eq + std::hash::Hash>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    let items = items.into_iter();
    items.filter(|item| seen.insert(item.clone())).collect()
}
