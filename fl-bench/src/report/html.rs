//! `report.html`: one file, with no script and nothing to fetch.

use super::Report;
use super::figures::Figure;
use crate::results::{Results, config_of, distinct};
use crate::table::{Table, Text};
use crate::text::{describe, heading, html};

pub fn page(report: &Report, figures: &[Vec<Figure>]) -> String {
    let mut body: String = report.tables.iter().map(Table::html).collect();
    let notes = report
        .notes
        .iter()
        .map(|it| format!("<li>{}</li>\n", html(it)));
    body += &format!("<ul>\n{}</ul>\n", String::from_iter(notes));
    for (column, figures) in report.results.columns.iter().zip(figures) {
        let figure = |Figure { name, caption, svg }: &Figure| {
            let caption = format!("{} <code>figures/{name}.svg</code>", html(caption));
            format!("<figure>\n{svg}<figcaption>{caption}</figcaption>\n</figure>\n")
        };
        body += &format!(
            "<h2>{}</h2>\n<section>\n{}</section>\n",
            html(&column.heading("Figures")),
            String::from_iter(figures.iter().map(figure)),
        );
    }
    body += &provenance(&report.results);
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
<h1>fl report</h1>
{body}</body>
</html>
"#
    )
}

/// What made the numbers: machines, and each method's runs and config.
fn provenance(results: &Results) -> String {
    let rows = results.columns.iter().flat_map(|column| &column.rows);
    let machines = rows.flat_map(|row| &row.runs).map(|run| {
        let (summary, machine) = (&run.summary, &run.summary.machine);
        let processor = machine.cpu.as_ref().unwrap_or(&machine.platform);
        let (version, device, workers) = (&summary.version, &summary.device, summary.workers);
        html(&format!(
            "fl {version} on {device}; {processor}; workers: {workers}"
        ))
    });
    let mut text = format!(
        "<h2>Runs</h2>\n<p>{}</p>\n",
        distinct(machines).join("<br>\n")
    );
    for column in &results.columns {
        for row in &column.rows {
            let trials = row.cell.trials.iter().map(|trial| {
                let score = trial
                    .validation_accuracy
                    .map(|it| format!("{:.2}%", it * 100.0));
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
                title: String::new(),
                header: ["Seed", "Folder", "Build", ""].map(Into::into).into(),
                names: 4,
                rows: seeds.chain(trials).map(line).collect(),
            };
            let config = row.runs.first().map(|run| config_of(&run.folder));
            let config = match config.transpose() {
                Ok(config) => config.unwrap_or_default().to_string(),
                Err(cause) => {
                    tracing::warn!("the report goes without a config: {cause}");
                    cause.to_string()
                }
            };
            text += &format!(
                "<details>\n<summary>{}</summary>\n{}<pre>{}</pre>\n</details>\n",
                html(&column.heading(&row.cell.method)),
                table.html(),
                Vec::from_iter(config.lines().map(html)).join("\n"),
            );
        }
    }
    text
}
