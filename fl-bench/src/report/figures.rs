//! Which figures a comparison has.

use std::collections::{BTreeMap, HashMap};

use fl_core::{Error, Result};

use crate::figure::{Axis, Bars, Grid, LABEL, Line, Lines, Stacks};
use crate::results::{Column, Group, Point, Results, Row, measures_of};
use crate::statistic::{Statistic, Unit};
use crate::text::{shorten, slug};

pub struct Figure {
    /// The stem of its file.
    pub name: String,
    pub caption: String,
    pub svg: String,
}

/// The figures of each column.
pub fn all(results: &Results) -> Result<Vec<Vec<Figure>>> {
    let styles: HashMap<&str, usize> = results.methods().into_iter().zip(0..).collect();
    let mut names = HashMap::new();
    let of_column = |column| {
        let mut gallery = Gallery {
            column,
            styles: &styles,
            names: &mut names,
            figures: Vec::new(),
        };
        gallery.curves()?;
        gallery.variants()?;
        gallery.breakdowns()?;
        gallery.holdings()?;
        for row in &column.rows {
            gallery.tasks(row)?;
            gallery.contributions(row)?;
        }
        Ok(gallery.figures)
    };
    results.columns.iter().map(of_column).collect()
}

struct Gallery<'a> {
    column: &'a Column,
    /// Each method's place among them all.
    styles: &'a HashMap<&'a str, usize>,
    /// The names in use, each with the last number that was put after it.
    names: &'a mut HashMap<String, usize>,
    figures: Vec<Figure>,
}

/// The mean cost, and the score, at each round that all of a row's runs evaluated.
fn curve(
    row: &Row,
    x: impl Fn(&Point) -> f64,
    y: fn(&Point) -> Option<f64>,
) -> Vec<(f64, Statistic)> {
    let length = row.runs.iter().map(|run| run.points.len()).min();
    let at = |place: usize| {
        let points = || row.runs.iter().map(|run| &run.points[place]);
        let cost = Statistic::of(points().map(&x))?.mean;
        Some((cost, Statistic::of(points().filter_map(y))?))
    };
    (0..length.unwrap_or(0)).filter_map(at).collect()
}

/// A row's name in a figure, which is seen without the notes under the table.
fn name(row: &Row) -> String {
    let mut marks = row.flag().to_owned();
    if row.runs.len() < row.cell.runs.len() {
        marks = format!(" ({} of {}){marks}", row.runs.len(), row.cell.runs.len());
    }
    shorten(&row.cell.method, LABEL - marks.chars().count()) + &marks
}

impl Gallery<'_> {
    fn add(&mut self, name: &str, caption: impl Into<String>, svg: String) {
        // Names that differ can have one slug.
        let stem = slug(&format!("{} {name}", shorten(&self.column.name, 36)));
        let stem = stem[..stem.len().min(72)]
            .trim_end_matches(['-', '.'])
            .to_owned();
        let mut name = stem.clone();
        while self.names.contains_key(&name) {
            let number = self.names.entry(stem.clone()).or_insert(1);
            *number += 1;
            name = format!("{stem}-{number}");
        }
        self.names.insert(name.clone(), 1);
        self.figures.push(Figure {
            name,
            caption: caption.into(),
            svg,
        });
    }

    /// A line for each row that has points, or nothing if none has.
    fn lines(
        &self,
        [x, y]: [&str; 2],
        axis: Axis,
        points: impl Fn(&Row) -> Vec<(f64, Statistic)>,
    ) -> Result<Option<String>> {
        let line = |row: &Row| Line {
            name: name(row),
            style: self.styles[&*row.cell.method],
            points: points(row),
        };
        let mut lines = Vec::from_iter(self.column.rows.iter().map(line));
        lines.retain(|line| !line.points.is_empty());
        let figure = Lines {
            x: x.into(),
            y: y.into(),
            axis,
            lines,
        };
        (!figure.lines.is_empty()).then(|| figure.svg()).transpose()
    }

    fn curves(&mut self) -> Result<()> {
        let runs = || self.column.rows.iter().flat_map(|row| &row.runs);
        let ends = || runs().filter_map(|run| run.points.last());
        let (divisor, unit) = Unit::Bytes.scale(ends().map(|it| it.bytes).fold(0.0, f64::max));
        let traffic = format!("Bytes sent both ways, {unit}");
        type Cost<'a> = &'a dyn Fn(&Point) -> f64;
        let mut costs: Vec<(&str, &str, Axis, Cost)> = Vec::new();
        let bytes = |it: &Point| it.bytes / divisor;
        costs.push(("rounds", "Round", Axis::Whole, &|it| it.round));
        costs.push(("bytes", &traffic, Axis::Linear, &bytes));
        costs.push(("time", "Wall time, s", Axis::Linear, &|it| it.seconds));
        if ends().any(|it| it.simulated_seconds > 0.0) {
            let seconds = &|it: &Point| it.simulated_seconds;
            costs.push(("simulated time", "Simulated time, s", Axis::Linear, seconds));
        }
        let y = match runs().any(|run| run.has_tasks()) {
            true => "Test accuracy on the current task, %",
            false => "Test accuracy, %",
        };
        for (name, x, axis, cost) in costs {
            let points = |row: &Row| curve(row, cost, |it| it.test_accuracy);
            if let Some(svg) = self.lines([x, y], axis, points)? {
                let caption = format!("Accuracy by {name}; a band is one deviation over seeds");
                self.add(&format!("accuracy by {name}"), caption, svg);
            }
        }
        let points = |row: &Row| curve(row, |it| it.round, |it| it.personal_accuracy);
        if let Some(svg) = self.lines(["Round", "Personal accuracy, %"], Axis::Whole, points)? {
            let caption = "Each client's own model on its held-out rows, as a mean over clients";
            self.add("personal accuracy by rounds", caption, svg);
        }
        Ok(())
    }

    /// Variants named as `width_0.5` is make a line for each method.
    fn variants(&mut self) -> Result<()> {
        let mut families: BTreeMap<&str, Vec<(f64, &str)>> = BTreeMap::new();
        for measure in measures_of(&self.column.rows) {
            if measure.group == Group::Variants
                && let Some((family, number)) = measure.title.rsplit_once('_')
                && let Some(number) = number
                    .parse()
                    .ok()
                    .filter(|it: &f64| it.is_normal() && *it > 0.0)
            {
                families
                    .entry(family)
                    .or_default()
                    .push((number, &measure.key));
            }
        }
        for (family, mut members) in families {
            members.sort_by(|a, b| a.0.total_cmp(&b.0));
            let points = |row: &Row| {
                let point = |&(x, key): &(f64, &str)| Some((x, row.statistic(key)?));
                members.iter().filter_map(point).collect()
            };
            let mut x = family.to_owned();
            if let Some(first) = x.get_mut(..1) {
                first.make_ascii_uppercase();
            }
            if let Some(svg) = self.lines([&x, "Test accuracy, %"], Axis::Ratio, points)? {
                let caption = format!("Final accuracy by {family}");
                self.add(&format!("accuracy by {family}"), caption, svg);
            }
        }
        Ok(())
    }

    fn breakdowns(&mut self) -> Result<()> {
        let time = "Where the time goes, summed over workers and without waiting";
        for (group, unit, x, file, caption) in [
            (Group::Phases, Unit::Seconds, "Time", "time by phase", time),
            (
                Group::Kinds,
                Unit::Bytes,
                "Bytes sent",
                "bytes by kind",
                "What is sent",
            ),
        ] {
            let mut parts = measures_of(&self.column.rows);
            parts.retain(|measure| measure.group == group);
            parts.sort_by_key(|measure| &measure.title);
            let stack = |row: &Row| {
                let mean = |key| row.statistic(key).map_or(0.0, |it| it.mean);
                (
                    name(row),
                    Vec::from_iter(parts.iter().map(|it| mean(&it.key))),
                )
            };
            let finished = self.column.rows.iter().filter(|row| !row.runs.is_empty());
            let mut rows = Vec::from_iter(finished.map(stack));
            let totals = rows.iter().map(|(_, values)| values.iter().sum());
            let (divisor, suffix) = unit.scale(totals.fold(0.0, f64::max));
            rows.iter_mut()
                .flat_map(|row| &mut row.1)
                .for_each(|value| *value /= divisor);
            let parts = Vec::from_iter(parts.iter().map(|it| it.title.clone()));
            if !parts.is_empty() {
                let x = format!("{x}, {suffix}");
                self.add(file, caption, Stacks { x, parts, rows }.svg()?);
            }
        }
        Ok(())
    }

    fn holdings(&mut self) -> Result<()> {
        let rows = self.column.rows.iter();
        for (row, run) in rows.flat_map(|row| row.runs.iter().map(move |run| (row, run))) {
            let missing =
                || Error::reading(&run.folder.path().join("holdings.json"), "it is missing");
            match run.folder.holdings().and_then(|it| it.ok_or_else(missing)) {
                Ok(holdings) => {
                    let (method, seed) = (&row.cell.method, run.seed);
                    let caption =
                        format!("Who holds which classes, in {method}'s run with seed {seed}");
                    self.add("partition", caption, crate::split_svg(&holdings)?);
                    break;
                }
                Err(cause) => tracing::warn!("the report goes without one run's split: {cause}"),
            }
        }
        Ok(())
    }

    fn tasks(&mut self, row: &Row) -> Result<()> {
        let continual = row
            .runs
            .iter()
            .filter_map(|run| run.summary.continual.as_ref());
        let matrices = Vec::from_iter(continual.map(|it| &it.accuracy_matrix));
        let Some(tasks) = matrices.first().map(|matrix| matrix.len()) else {
            return Ok(());
        };
        let mean = |after: usize, on: usize| {
            let cells = matrices
                .iter()
                .filter_map(|it| it.get(after)?.get(on).copied());
            Statistic::of(cells).map_or(0.0, |it| it.mean * 100.0)
        };
        let numbers = Vec::from_iter((0..tasks).map(|task| task.to_string()));
        let grid = Grid {
            x: "Tested on task".into(),
            y: "After task".into(),
            z: "Accuracy, %".into(),
            columns: numbers.clone(),
            rows: numbers,
            values: (0..tasks)
                .map(|i| (0..=i).map(|j| mean(i, j)).collect())
                .collect(),
            most: 100.0,
            decimals: 1,
        };
        let caption = format!("{}: accuracy on each task so far", name(row));
        self.add(&format!("tasks {}", row.cell.method), caption, grid.svg()?);
        Ok(())
    }

    /// Of one seed, since another seed's client 3 holds other rows.
    fn contributions(&mut self, row: &Row) -> Result<()> {
        let Some(run) = row
            .runs
            .first()
            .filter(|run| !run.summary.contributions.is_empty())
        else {
            return Ok(());
        };
        let bars = Bars {
            x: "Client".into(),
            y: "Contribution, summed over rounds".into(),
            values: run.summary.contributions.clone().into_iter().collect(),
        };
        let caption = format!(
            "{}: each client's contribution, with seed {}",
            name(row),
            run.seed
        );
        self.add(
            &format!("contribution {}", row.cell.method),
            caption,
            bars.svg()?,
        );
        Ok(())
    }
}
