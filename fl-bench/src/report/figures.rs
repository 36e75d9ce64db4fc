//! Which figures a comparison has.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fl_core::{Error, Result};

use crate::figure::{Axis, Bars, Chart, Grid, LABEL, Line, Lines, Stacks};
use crate::results::{Column, Group, Point, Results, Row, Trace, measures_of};
use crate::split::split_grid;
use crate::statistic::{Statistic, Unit};
use crate::text::{self, Stems, shorten};

pub struct Figure {
    /// The stem of its files.
    pub name: String,
    pub caption: String,
    /// Whether the report opens on it.
    pub leads: bool,
    pub svg: String,
    pub tex: String,
    pub csv: String,
}

/// The figures of each column.
pub fn all(results: &Results) -> Result<Vec<Vec<Figure>>> {
    let styles = results
        .methods()
        .into_iter()
        .map(|it| it.0)
        .zip(0..)
        .collect();
    let mut stems = Stems::default();
    let of_column = |column| {
        let mut gallery = Gallery {
            column,
            styles: &styles,
            stems: &mut stems,
            figures: Vec::new(),
        };
        gallery.curves(results.columns.len() == 1)?;
        gallery.variants()?;
        gallery.breakdowns()?;
        gallery.sites()?;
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
    stems: &'a mut Stems,
    figures: Vec<Figure>,
}

/// The mean cost, and the score, at each round that all of a row's runs evaluated. A run's score is
/// its mean over `smooth` evaluations centred there, or over fewer so near an end.
fn curve(
    row: &Row,
    x: impl Fn(&Point) -> f64,
    y: fn(&Point) -> Option<f64>,
    smooth: usize,
) -> Vec<(f64, Statistic)> {
    let length = row
        .runs
        .iter()
        .map(|run| run.points.len())
        .min()
        .unwrap_or(0);
    let at = |place: usize| {
        let reach = (smooth / 2).min(place).min(length - 1 - place);
        let score = |run: &Trace| {
            let near = run.points[place - reach..=place + reach].iter();
            y(&run.points[place]).and(Statistic::of(near.filter_map(y)))
        };
        // A run with no privacy has no ε.
        let costs = row.runs.iter().map(|run| x(&run.points[place]));
        let cost = Statistic::of(costs.filter(|it| !it.is_nan()))?.mean;
        let scores = row.runs.iter().filter_map(score).map(|it| it.mean);
        Some((cost, Statistic::of(scores)?))
    };
    (0..length).filter_map(at).collect()
}

/// A row's name in a figure, which is seen without the notes under the table.
fn name(row: &Row) -> String {
    let mut marks = row.flag().to_owned();
    if row.runs.len() < row.cell.runs.len() {
        marks = format!(" ({} of {}){marks}", row.runs.len(), row.cell.runs.len());
    }
    shorten(row.label(), LABEL - marks.chars().count()) + &marks
}

impl Gallery<'_> {
    fn add(
        &mut self,
        name: &str,
        caption: impl Into<String>,
        chart: &dyn Chart,
    ) -> Result<&mut Figure> {
        let canvas = chart.draw();
        Ok(self.figures.push_mut(Figure {
            name: self.stems.take(&self.column.name, name),
            caption: caption.into(),
            leads: false,
            svg: canvas.svg(),
            tex: canvas.tikz(),
            csv: text::csv(chart.data())?,
        }))
    }

    /// A line for each row that has points, or nothing if none has.
    fn lines(
        &self,
        [x, y]: [&str; 2],
        axis: Axis,
        points: impl Fn(&Row) -> Vec<(f64, Statistic)>,
    ) -> Option<Lines> {
        let line = |row: &Row| Line {
            name: name(row),
            style: self.styles[&*row.cell.method],
            points: points(row),
        };
        let mut lines = Vec::from_iter(self.column.rows.iter().map(line));
        lines.retain(|line| !line.points.is_empty());
        (!lines.is_empty()).then(|| Lines {
            x: x.into(),
            y: y.into(),
            axis,
            unit: self.column.score.unit,
            x_range: None,
            y_range: None,
            lines,
        })
    }

    /// The report opens on the main table's models by rounds and, if it has room, on one more curve.
    fn curves(&mut self, has_room: bool) -> Result<()> {
        let Column {
            score,
            curves,
            rows,
            headline,
            ..
        } = self.column;
        let runs = || rows.iter().flat_map(|row| &row.runs);
        let ends = || runs().filter_map(|run| run.points.last());
        let most = ends().map(|it| it.bytes).fold(0.0, f64::max);
        let (divisor, unit) =
            Unit::Bytes.scale(curves.ranges.get("bytes").map_or(most, |it| it[1]));
        let traffic = format!("Bytes sent both ways, {unit}");
        // The key of its range, its name, its axis, and how its values are found and divided.
        type Cost<'a> = (&'a str, &'a str, &'a str, fn(&Point) -> f64, f64);
        let mut costs: Vec<Cost> = vec![
            ("rounds", "rounds", "Round", |it| it.round, 1.0),
            ("bytes", "bytes", &traffic, |it| it.bytes, divisor),
            ("seconds", "time", "Wall time, s", |it| it.seconds, 1.0),
        ];
        if ends().any(|it| it.simulated_seconds > 0.0) {
            costs.push((
                "simulated_seconds",
                "simulated time",
                "Simulated time, s",
                |it| it.simulated_seconds,
                1.0,
            ));
        }
        if ends().any(|it| it.epsilon.is_some()) {
            costs.push((
                "epsilon",
                "epsilon",
                "Privacy spent, ε",
                |it| it.epsilon.unwrap_or(f64::NAN),
                1.0,
            ));
        }
        let test = match runs().any(|run| run.has_tasks()) {
            true => score.label("Current task's test"),
            false => score.label("Test"),
        };
        let smooth = curves.smooth.unwrap_or(1);
        let is_by_personal = headline.contains("personal");
        let kinds = costs
            .iter()
            .map(|it| (false, it))
            .chain([(true, &costs[0])]);
        for (is_personal, &(key, name, x, cost, divisor)) in kinds {
            let (kind, y, value): (_, _, fn(&Point) -> _) = match is_personal {
                true => ("Personal", score.label("Personal"), |it| it.personal),
                false => ("Test", test.clone(), |it| it.test),
            };
            let axis = if key == "rounds" {
                Axis::Whole
            } else {
                Axis::Linear
            };
            let points = |row: &Row| curve(row, |it| cost(it) / divisor, value, smooth);
            let Some(mut lines) = self.lines([x, &y], axis, points) else {
                continue;
            };
            lines.x_range = curves.ranges.get(key).map(|it| it.map(|end| end / divisor));
            lines.y_range = curves.ranges.get("y").copied();
            let stem = format!(
                "{} {} by {name}",
                if is_personal { kind } else { "" },
                score.key
            );
            let mut caption = format!("{kind} {} by {name}", score.title);
            if smooth > 1 {
                caption += &format!(", as a moving average of {smooth} evaluations");
            }
            if lines.has_bands() {
                caption += "; a band is one deviation over seeds";
            }
            self.add(&stem, caption, &lines)?.leads = match key {
                "rounds" => is_personal == is_by_personal || has_room && !is_personal,
                "epsilon" => true,
                "simulated_seconds" => {
                    !is_by_personal && runs().any(|it| it.summary.staleness.is_some())
                }
                _ => has_room && key == "bytes" && !is_by_personal,
            };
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
            let score = &self.column.score;
            if let Some(lines) = self.lines([&x, &score.label("Test")], Axis::Ratio, points) {
                let caption = format!("Final {} by {family}", score.title);
                self.add(&format!("{} by {family}", score.key), caption, &lines)?;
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
                self.add(file, caption, &Stacks { x, parts, rows })?;
            }
        }
        Ok(())
    }

    fn sites(&mut self) -> Result<()> {
        /// More would not be legible.
        const MOST: usize = 100;
        let summaries = self
            .column
            .rows
            .iter()
            .flat_map(|row| &row.runs)
            .map(|run| &run.summary);
        let sites = BTreeSet::from_iter(summaries.flat_map(|it| it.sites.keys().cloned()));
        let score = &self.column.score;
        let means = |row: &Row| {
            let mean = |site: &String| {
                let scores = (row.runs.iter())
                    .filter_map(|run| score.among(run.summary.sites.get(site)?, "test"));
                Statistic::of(scores).map(|it| score.unit.plotted(it.mean))
            };
            Some((
                name(row),
                sites.iter().map(mean).collect::<Option<Vec<_>>>()?,
            ))
        };
        let (rows, values): (Vec<_>, Vec<Vec<f64>>) =
            self.column.rows.iter().filter_map(means).unzip();
        if (1..=MOST).contains(&sites.len()) && !rows.is_empty() {
            let is_percent = score.unit == Unit::Percent;
            let largest = values
                .iter()
                .flatten()
                .copied()
                .fold(f64::MIN_POSITIVE, f64::max);
            let grid = Grid {
                x: "Site".into(),
                y: "Method".into(),
                z: score.label("Test"),
                columns: sites.into_iter().collect(),
                rows,
                values,
                most: if is_percent { 100.0 } else { largest },
                decimals: if is_percent { 1 } else { 3 },
            };
            let caption = format!(
                "Final {} on each site's own rows, as a mean over seeds",
                score.title
            );
            self.add(&format!("{} by site", score.key), caption, &grid)?;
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
                    let (method, seed) = (row.label(), run.seed);
                    let caption =
                        format!("Who holds which classes, in {method}'s run with seed {seed}");
                    self.add("partition", caption, &split_grid(&holdings))?;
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
        self.add(&format!("tasks {}", row.cell.method), caption, &grid)?;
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
            y: "Total contribution".into(),
            names: (run.folder.holdings().ok().flatten()).map_or(Vec::new(), |it| it.names),
            values: run.summary.contributions.clone().into_iter().collect(),
        };
        let caption = format!(
            "{}: each client's contribution, with seed {}",
            name(row),
            run.seed
        );
        self.add(&format!("contribution {}", row.cell.method), caption, &bars)?;
        Ok(())
    }
}
