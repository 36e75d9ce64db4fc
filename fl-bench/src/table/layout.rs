//! Which tables a comparison has, and the notes under them.

use std::collections::HashMap;

use super::{Table, Text};
use crate::expected::Expected;
use crate::results::{Column, Group, Measure, Results, Row, distinct, measures_of};
use crate::statistic::Unit;
use crate::text::describe;
use crate::tuning;

const ABSENT: &str = "–";

/// With several columns, each headline measure across them; then each column in full; and
/// last any figures from elsewhere.
pub fn tables(results: &Results) -> Vec<Table> {
    let mut tables = Vec::new();
    let rows = results.columns.iter().flat_map(|column| &column.rows);
    let headlines = measures_of(rows).into_iter().filter(|it| it.is_headline);
    tables.extend(headlines.filter_map(|measure| across(results, measure)));
    for column in &results.columns {
        tables.extend(
            Group::TABLES
                .iter()
                .filter_map(|it| within(column, it.0, it.1)),
        );
        tables.extend(choices(column));
    }
    tables.extend(results.columns.iter().filter_map(beside_expected));
    tables
}

/// A paper's table: methods down, and across the columns where `measure` applies, if several.
fn across(results: &Results, measure: &Measure) -> Option<Table> {
    let applies = |column: &&Column| {
        let mut finished = column.rows.iter().filter(|row| !row.runs.is_empty());
        finished.clone().count() == 0 || finished.any(|row| row.has_measure(&measure.key))
    };
    let columns = Vec::from_iter(results.columns.iter().filter(applies));
    let by_method = columns.iter().map(|column| {
        let rows = column.rows.iter().map(|row| (&*row.cell.method, row));
        rows.collect::<HashMap<_, _>>()
    });
    let by_method = Vec::from_iter(by_method);
    let line = |method: &str| {
        let cells = columns.iter().zip(&by_method).map(|(column, rows)| {
            let Some(&row) = rows.get(method) else {
                return ABSENT.to_owned().into();
            };
            let mut cell = value(column, row, measure);
            match (trouble(row), row.runs.is_empty()) {
                (Some(trouble), true) => cell.text = trouble,
                (Some(trouble), false) => cell.text += &format!(", {trouble}"),
                (None, _) => {}
            }
            cell.text += row.flag();
            cell
        });
        Vec::from_iter([method.to_owned().into()].into_iter().chain(cells))
    };
    let names = columns.iter().map(|column| column.name.clone());
    (columns.len() > 1).then(|| Table {
        title: format!("{} accuracy, %", measure.title),
        header: ["Method".into()].into_iter().chain(names).collect(),
        names: 1,
        rows: results.methods().into_iter().map(line).collect(),
    })
}

/// One group of measures in one column, if any method has them.
fn within(column: &Column, group: Group, title: &str) -> Option<Table> {
    let mut measures = measures_of(&column.rows);
    measures.retain(|measure| measure.group == group);
    let is_main = group == Group::Accuracy;
    let rows = Vec::from_iter(column.rows.iter().filter(|row| is_main || row.has(group)));
    let troubled = rows.iter().any(|row| trouble(row).is_some());
    let line = |row: &&Row| {
        let mut cells = vec![Text::from(format!("{}{}", row.cell.method, row.flag()))];
        cells.extend(measures.iter().map(|measure| value(column, row, measure)));
        cells.extend(troubled.then(|| trouble(row).unwrap_or_default().into()));
        cells
    };
    let mut header = vec!["Method".to_owned()];
    header.extend(measures.iter().map(|measure| measure.title.clone()));
    header.extend(troubled.then(|| "Runs".into()));
    (!rows.is_empty()).then(|| Table {
        title: column.heading(title),
        header,
        names: 1,
        rows: rows.iter().map(line).collect(),
    })
}

fn choices(column: &Column) -> Option<Table> {
    let line = |row: &Row| {
        let chosen = match row.cell.chosen.is_empty() {
            true => "none finished".into(),
            false => describe(&row.cell.chosen),
        };
        let by = match row.cell.by_personal {
            true => "personal models",
            false => "global model",
        };
        let cells = [
            row.cell.method.clone(),
            chosen,
            tuning::tried(&row.cell),
            by.into(),
        ];
        Vec::from(cells.map(Text::from))
    };
    let tuned = column.rows.iter().filter(|row| !row.cell.trials.is_empty());
    let rows: Vec<_> = tuned.map(line).collect();
    (!rows.is_empty()).then(|| Table {
        title: column.heading("Tuned on the first seed's validation data"),
        header: ["Method", "Chosen", "Tried", "Judged by"]
            .map(Into::into)
            .into(),
        names: 4,
        rows,
    })
}

fn beside_expected(column: &Column) -> Option<Table> {
    let measures = measures_of(&column.rows);
    let line = |expected: &Expected| {
        let row = (column.rows.iter()).find(|row| row.cell.method == expected.method);
        let measure = measures.iter().find(|it| it.key == expected.measure);
        let (title, unit) = match measure {
            Some(it) if it.unit == Unit::Percent => (format!("{}, %", it.title), it.unit),
            Some(it) => (it.title.clone(), it.unit),
            None => (expected.measure.clone(), Unit::Plain),
        };
        let found = row
            .zip(measure)
            .map(|(row, it)| value(column, row, it).text);
        let result = [found, row.and_then(trouble)].into_iter().flatten();
        let result = Some(Vec::from_iter(result).join(", ")).filter(|it| !it.is_empty());
        let range = distinct(expected.range.map(|end| unit.show_exactly(end)));
        let cells = [
            format!("{}{}", expected.method, row.map_or("", Row::flag)),
            title,
            expected.source.clone(),
            range.join(" to "),
            result.unwrap_or(ABSENT.into()),
        ];
        Vec::from(cells.map(Text::from))
    };
    let header = ["Method", "Measure", "Source", "Its figure", "This run"];
    (!column.expected.is_empty()).then(|| Table {
        title: column.heading("Beside the expected figures"),
        header: header.map(Into::into).into(),
        names: 3,
        rows: column.expected.iter().map(line).collect(),
    })
}

fn value(column: &Column, row: &Row, measure: &Measure) -> Text {
    let Some(statistic) = row.statistic(&measure.key) else {
        let missed =
            measure.group == Group::ToTarget && !row.runs.is_empty() && !row.is_untrained();
        return String::from(if missed { "not reached" } else { ABSENT }).into();
    };
    let mut text = measure.unit.show(statistic);
    if statistic.count < row.runs.len() {
        text += &format!(" ({} of {})", statistic.count, row.runs.len());
    }
    let bold = measure.is_headline && column.is_led_by(row, &measure.key);
    Text { text, bold }
}

/// As in `1 of 3 diverged`.
fn trouble(row: &Row) -> Option<String> {
    let (seeds, diverged) = (row.cell.runs.len(), row.diverged());
    let failed = seeds - diverged - row.runs.len();
    let counts = [(diverged, "diverged"), (failed, "failed")].into_iter();
    let phrases =
        counts
            .filter(|(count, _)| *count > 0)
            .map(|(count, verb)| match count == seeds {
                true => verb.to_owned(),
                false => format!("{count} of {seeds} {verb}"),
            });
    Some(Vec::from_iter(phrases).join(", ")).filter(|text| !text.is_empty())
}

/// What a reader needs to know to trust the tables.
pub fn notes(results: &Results) -> Vec<String> {
    let rows = || results.columns.iter().flat_map(|column| &column.rows);
    let seeds = || rows().map(|row| row.cell.runs.len());
    let mut notes = vec![match (seeds().min(), seeds().max()) {
        (Some(least), Some(most)) if least < most => {
            format!("Mean ± sample deviation over {least} to {most} seeds.")
        }
        (_, Some(count @ 2..)) => format!("Mean ± sample deviation over {count} seeds."),
        _ => "One seed.".into(),
    }];
    if rows().any(|row| row.statistic("best_accuracy").is_some()) {
        notes.push("Best is the test accuracy at the round of best validation accuracy.".into());
    }
    if rows().any(|row| row.statistic("personal_accuracy").is_some()) {
        notes.push(
            "Personal is each client's own model on its held-out rows: the mean over clients, \
             then weighted by rows, then over the worst tenth."
                .into(),
        );
    }
    if rows().any(|row| row.statistic("best_personal_accuracy").is_some()) {
        notes.push(
            "Best personal is Personal at the round of best accuracy on the clients' own \
             validation rows."
                .into(),
        );
    }
    if rows().any(Row::is_untrained) {
        notes.push(format!("{ABSENT} stands for the scores of a global model that is not trained, since some or all \
             of it stays with the clients. partition.holdout tests such a method's personal \
             models, and partition.validation finds their best round."));
    }
    notes.extend(results.notes.iter().cloned());
    for column in &results.columns {
        for row in &column.rows {
            notes.extend(
                tuning::doubts(&row.cell)
                    .iter()
                    .map(|it| column.heading(it)),
            );
            notes.extend(row.runs.iter().filter_map(|run| {
                let (method, seed, summary) = (&row.cell.method, run.seed, &run.summary);
                let count = Some(summary.unscored_clients.len()).filter(|&it| it > 0)?;
                let scores = match summary.test_samples {
                    Some(samples) => format!("final scores, on {samples} test samples,"),
                    None => "final scores by client".into(),
                };
                let note = format!("{method}, seed {seed}: the {scores} lack {count} client(s).");
                Some(column.heading(&note))
            }));
            let method = &row.cell.method;
            if let Some(count) = row
                .runs
                .iter()
                .filter_map(|it| it.summary.untrained_clients)
                .max()
            {
                let note =
                    format!("{method}: up to {count} scored client(s) never trained their model.");
                notes.push(column.heading(&note));
            }
            if let Some(correction) = row.runs.iter().find_map(|it| it.correction) {
                notes.push(
                    column.heading(&format!("{method} ran before a correction: {correction}.")),
                );
            }
            let mut runs = row.cell.runs.iter();
            if let Some((seed, error)) = runs.find_map(|it| Some((it.seed, it.error.as_ref()?))) {
                notes.push(column.heading(&format!("{}, seed {seed}: {error}", row.cell.method)));
            }
        }
    }
    if rows().any(|row| row.partial_rounds() > 0) {
        notes.push(
            "‡ Some rounds were scored without some clients' rows. Such scores are left out of \
             Best, of the cost to the target and of the curves."
                .into(),
        );
    }
    if rows().any(Row::is_by_another_build) {
        notes.push(
            "† Made by another build of fl, so it may not show the code as it is now. \
             To make it again: fl compare --rerun METHOD"
                .into(),
        );
    }
    notes
}
