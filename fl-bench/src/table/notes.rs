//! What a reader needs to know to trust the tables.

use fl_engine::Summary;

use super::Table;
use super::cell::ABSENT;
use crate::index::DataNotes;
use crate::results::{Column, Results, Row, TARGET_SHARE, Trace, config_of, distinct};
use crate::statistic::CONFIDENCE;
use crate::text::heading;
use crate::{latex, tuning};

const STALE: &str = "† Made by another build of fl than the rest.";
const PARTIAL: &str = "‡ Some rounds were scored without some clients' rows.";
const UNDEFINED: &str =
    "§ The score is undefined on some clients' rows or for some seeds, which are left out.";

pub struct Notes {
    /// What the tables' words mean, and how the runs were set up.
    pub definitions: Vec<String>,
    /// What is amiss in these runs.
    pub cautions: Vec<String>,
    /// What the readers inferred about the data, and their warnings. A terminal has seen both
    /// while the runs were made.
    pub data: Vec<String>,
    pub data_warnings: Vec<String>,
}

impl Notes {
    pub fn of(results: &Results) -> Self {
        Self {
            definitions: definitions(results),
            cautions: cautions(results),
            data: once(results, |it| &it.notes),
            data_warnings: once(results, |it| &it.warnings),
        }
    }

    /// Those that go under the tables.
    pub fn iter(&self) -> impl Iterator<Item = &String> {
        self.definitions.iter().chain(&self.cautions)
    }
}

/// Each sentence on the data once, after the columns that it holds for unless that is all.
fn once(results: &Results, sentences: fn(&DataNotes) -> &Vec<String>) -> Vec<String> {
    let columns = || results.columns.iter();
    let line = |sentence: &String| {
        let has_it = |column: &&Column| sentences(&column.data).contains(sentence);
        let place = |column: &Column| {
            let mut group = columns().filter(|it| it.label[0] == column.label[0]);
            match group.all(|it| has_it(&it)) {
                true => column.label[0].clone(),
                false => column.title(),
            }
        };
        match columns().all(|it| has_it(&it)) {
            true => sentence.clone(),
            false => heading(
                &distinct(columns().filter(has_it).map(place)).join("; "),
                sentence,
            ),
        }
    };
    let all = distinct(columns().flat_map(|it| sentences(&it.data)));
    all.into_iter().map(line).collect()
}

fn seeds(results: &Results) -> (usize, usize) {
    let counts = || results.rows().map(|row| row.cell.runs.len());
    (counts().min().unwrap_or(0), counts().max().unwrap_or(0))
}

pub fn spread(results: &Results) -> String {
    match seeds(results) {
        (_, ..2) => "One seed.".into(),
        (least, most) if least < most => {
            format!("Mean ± sample standard deviation over {least} to {most} seeds.")
        }
        (_, count) => format!("Mean ± sample standard deviation over {count} seeds."),
    }
}

pub fn differences(results: &Results) -> Option<String> {
    let baseline = results.table.baseline.as_ref()?;
    let row = results.rows().find(|row| row.cell.method == *baseline);
    let (name, percent) = (row.map_or(&**baseline, Row::label), CONFIDENCE * 100.0);
    Some(match seeds(results) {
        (_, ..2) => format!("Δ is the difference from {name}."),
        _ => format!(
            "Δ is the mean difference from {name}, paired by seed, with its {percent}% confidence \
             interval (Student's t)."
        ),
    })
}

/// The guarantee of the runs that have one.
pub fn privacy(results: &Results) -> Option<String> {
    let is_private = |row: &&Row| row.runs.iter().any(|run| run.summary.epsilon.is_some());
    let rows = Vec::from_iter(results.rows().filter(is_private));
    let range = |name: &str, value: fn(&Summary) -> Option<f64>, show: fn(f64) -> String| {
        let values = || (rows.iter().flat_map(|row| &row.runs)).filter_map(|it| value(&it.summary));
        let (least, most) = (values().reduce(f64::min)?, values().reduce(f64::max)?);
        Some(match [least, most].map(show) {
            [least, most] if least == most => format!("{name} = {most}"),
            [least, most] => format!("{name} from {least} to {most}"),
        })
    };
    // ε is rounded up and δ is exact, so that they are still a bound.
    let epsilon = range(
        "ε",
        |it| it.epsilon,
        |it| format!("{}", (it * 100.0).ceil() / 100.0),
    )?;
    let delta = range("δ", |it| it.privacy.as_ref()?.delta, |it| format!("{it:e}"))?;
    let mechanism = |row: &&Row| {
        let config = config_of(&row.runs.first()?.folder).ok()?;
        Some(config.get("privacy")?.get("name")?.as_str()?.to_owned())
    };
    let mechanisms = distinct(rows.iter().filter_map(mechanism)).join(", ");
    let tuning = match rows.iter().any(|row| !row.cell.trials.is_empty()) {
        true => ", not counting the tuning",
        false => "",
    };
    Some(format!(
        "The differentially private runs ({mechanisms}) have {epsilon} and {delta}{tuning}."
    ))
}

/// What the marks in `table` mean, for a caption that is read without the other notes.
pub fn marks(table: &Table) -> String {
    let cells = || table.rows.iter().flatten();
    let is_used = |note: &&str| cells().any(|it| note.starts_with(|mark| it.text.contains(mark)));
    String::from_iter(
        [STALE, PARTIAL, UNDEFINED]
            .into_iter()
            .filter(is_used)
            .flat_map(|it| [" ", it]),
    )
}

fn definitions(results: &Results) -> Vec<String> {
    let mut notes = Vec::from_iter([spread(results)].into_iter().chain(differences(results)));
    notes.extend(privacy(results));
    for Column { score, rows, .. } in &results.columns {
        let title = &score.title;
        let has = |kind| {
            rows.iter()
                .any(|it| it.statistic(&score.key_of(kind)).is_some())
        };
        if has("best") {
            notes.push(format!(
                "Best is the test {title} at the round of best validation {title}."
            ));
        }
        if has("personal") {
            let further = match results
                .rows()
                .any(|row| row.has_measure("personal_weighted"))
            {
                true => ", then weighted by rows, then over the worst tenth",
                false => "",
            };
            notes.push(format!(
                "Personal is each client's own model on its held-out rows: the mean over clients{further}."
            ));
        }
        if has("best_personal") {
            notes.push(format!(
                "Best personal is Personal at the round of best {title} on the clients' own \
                 validation rows."
            ));
        }
    }
    if results.rows().any(Row::is_untrained) {
        notes.push(format!(
            "{ABSENT} stands for the scores of a global model that is not trained, since some or \
             all of it stays with the clients. partition.holdout tests such a method's personal \
             models, and partition.validation finds their best round."
        ));
    }
    if let Some(column) = results
        .columns
        .first()
        .filter(|_| results.has_default_target)
    {
        let (percent, title) = (TARGET_SHARE * 100.0, &column.score.title);
        notes.push(format!(
            "The target is {percent}% of the best mean validation {title}, rounded down; --target \
             sets another."
        ));
    }
    distinct(notes)
}

fn cautions(results: &Results) -> Vec<String> {
    let mut notes = results.notes.clone();
    for column in &results.columns {
        if column.headline().is_none() && column.rows.iter().any(|it| !it.runs.is_empty()) {
            let note = format!(
                "No run has {}, which table.measure can replace.",
                column.headline
            );
            notes.push(column.heading(&note));
        }
        for row in &column.rows {
            notes.extend(
                tuning::warnings(&row.cell)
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
            for note in distinct(row.runs.iter().flat_map(Trace::undefined)) {
                let seeds = row
                    .runs
                    .iter()
                    .filter(|run| run.summary.notes.contains(note));
                let seeds = Vec::from_iter(seeds.map(|run| run.seed.to_string())).join(", ");
                notes.push(column.heading(&format!("{method}, seed(s) {seeds}: {note}.")));
            }
            if row.runs.iter().any(|run| run.summary.stopped_early) {
                let rounds =
                    Vec::from_iter(row.runs.iter().map(|run| run.summary.rounds.to_string()));
                notes.push(column.heading(&format!(
                    "{method} stopped early: its runs had {} rounds. Final is each one's last model and \
                     not its best, and a curve ends with the shortest.",
                    rounds.join(", ")
                )));
            }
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
    if results.rows().any(|row| row.partial_rounds() > 0) {
        notes.push(format!(
            "{PARTIAL} Such scores are left out of Best, of the cost to the target and of the curves."
        ));
    }
    if results.rows().any(|row| row.flag().contains('§')) {
        notes.push(UNDEFINED.into());
    }
    if results.rows().any(|row| row.is_stale) {
        notes.push(format!(
            "{STALE} It may not show the same code. To make it again: fl compare --rerun METHOD"
        ));
    }
    let labels = results.columns.iter().map(Column::title);
    let labels = labels.chain(results.methods().into_iter().map(|it| it.1.to_owned()));
    let unset = |label: &String| label.chars().any(|c| latex::transliteration(c).is_some());
    let unset = distinct(labels.filter(unset));
    if !unset.is_empty() {
        notes.push(format!(
            "pdflatex lacks some characters of {}, so the .tex files spell them in Latin letters. \
             A study's [labels] can give other names.",
            unset.join("; ")
        ));
    }
    notes
}
