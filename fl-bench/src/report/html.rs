//! `report.html`: one file, with no script and nothing to fetch. It opens on the main table and the
//! curves, and the rest is folded away.

use super::figures::Figure;
use crate::results::{Results, config_of, distinct};
use crate::table::{Notes, Table, Tables, Text};
use crate::text::{describe, heading, html};

fn folded(summary: &str, body: &str) -> String {
    match body {
        "" => String::new(),
        _ => format!(
            "<details>\n<summary>{}</summary>\n{body}</details>\n",
            html(summary)
        ),
    }
}

fn list(items: &[String]) -> String {
    match String::from_iter(items.iter().map(|it| format!("<li>{}</li>\n", html(it)))) {
        none if none.is_empty() => none,
        items => format!("<ul>\n{items}</ul>\n"),
    }
}

/// Things side by side, as many as the page has room for.
fn section(class: &str, items: impl IntoIterator<Item = String>) -> String {
    match String::from_iter(items) {
        none if none.is_empty() => none,
        items => format!("<section class=\"{class}\">\n{items}</section>\n"),
    }
}

fn figure(title: &str, figure: &Figure) -> String {
    format!(
        "<figure>\n<h3>{}</h3>\n{}<figcaption>{} <code>figures/{}.{{svg,tex,csv}}</code></figcaption>\n</figure>\n",
        html(title),
        figure.svg,
        html(&figure.caption),
        figure.name,
    )
}

pub fn page(results: &Results, tables: &Tables, notes: &Notes, figures: &[Vec<Figure>]) -> String {
    let (main, note) = (tables.main.html(), html(&tables.main.note));
    let main = format!("<div class=\"main\">{main}<p>{note}</p></div>\n");
    let mut curves = Vec::new();
    let mut rest = folded(
        "Other measures by setting",
        &section("tables", tables.across.iter().map(Table::html)),
    );
    for ((column, tables), figures) in results.columns.iter().zip(&tables.within).zip(figures) {
        let (leading, others): (Vec<_>, Vec<_>) = figures.iter().partition(|it| it.leads);
        curves.extend(leading.iter().map(|it| figure(&column.title(), it)));
        let tables = section("tables", tables.iter().map(Table::html));
        let figures = section("figures", others.iter().map(|it| figure("", it)));
        rest += &folded(
            &column.heading("All tables and figures"),
            &(tables + &figures),
        );
    }
    let body = [
        section("opening", [main, section("figures", curves)]),
        list(&[&notes.data_warnings[..], &notes.cautions].concat()),
        section("tables", tables.expected.iter().map(Table::html)),
        rest,
        folded("What was inferred about the data", &list(&notes.data)),
        folded("How to read the tables", &list(&notes.definitions)),
        folded("Runs and their configs", &provenance(results)),
    ]
    .concat();
    let style = include_str!("style.css");
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>fl report</title>
<style>
{style}</style>
</head>
<body>
{body}</body>
</html>
"#
    )
}

/// What made the numbers: machines, and each method's runs and config.
fn provenance(results: &Results) -> String {
    let machines = results.rows().flat_map(|row| &row.runs).map(|run| {
        let (summary, machine) = (&run.summary, &run.summary.machine);
        let processor = machine.cpu.as_ref().unwrap_or(&machine.platform);
        let (version, device, workers) = (&summary.version, &summary.device, summary.workers);
        html(&format!(
            "fl {version} on {device}; {processor}; workers: {workers}"
        ))
    });
    let mut text = format!("<p>{}</p>\n", distinct(machines).join("<br>\n"));
    for column in &results.columns {
        for row in &column.rows {
            let trials = row.cell.trials.iter().map(|trial| {
                let score = trial
                    .validation_accuracy
                    .map(|it| column.score.unit.quote(it));
                let score = score.map_or(String::new(), |it| format!("validation {it}"));
                (heading(&describe(&trial.tuned), &score), &trial.run)
            });
            let seeds = row.cell.runs.iter().map(|run| (String::new(), run));
            let line = |(trial, run): (String, &crate::index::Entry)| {
                let error = run.error.as_ref().map(ToString::to_string);
                let folder = run.folder.display().to_string();
                let note = trial + &error.unwrap_or_default();
                [run.seed.to_string(), folder, run.build.clone(), note]
                    .map(Text::from)
                    .into()
            };
            let table = Table {
                header: ["Seed", "Folder", "Build", ""].map(Into::into).into(),
                names: 4,
                rows: seeds.chain(trials).map(line).collect(),
                ..Table::default()
            };
            let config = row.runs.first().map(|run| config_of(&run.folder));
            let config = match config.transpose() {
                Ok(config) => config.unwrap_or_default().to_string(),
                Err(cause) => {
                    tracing::warn!("the report goes without a config: {cause}");
                    cause.to_string()
                }
            };
            let config = Vec::from_iter(config.lines().map(html)).join("\n");
            let body = format!("{}<pre>{config}</pre>\n", table.html());
            text += &folded(&column.heading(row.label()), &body);
        }
    }
    text
}
