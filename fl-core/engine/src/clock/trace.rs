//! `network.trace`: clients' speeds, links and times online, from a file.

use std::collections::HashMap;
use std::ops::Range;

use fl_core::config::Config;
use fl_core::{ClientId, Error, Result};

use crate::{Experiment, Federation};

const COLUMNS: [&str; 6] = [
    "client",
    "speed",
    "bandwidth",
    "latency",
    "online_from",
    "online_until",
];

/// What a trace says of one client.
#[derive(Default)]
pub(super) struct Traced {
    pub speed: Option<f64>,
    pub bandwidth: Option<f64>,
    pub latency: Option<f64>,
    /// When it is online: in order, and apart. With none, the trace does not say.
    pub spans: Vec<Range<f64>>,
}

#[derive(Default)]
pub(super) struct Trace(HashMap<ClientId, Traced>);

pub(crate) fn trace_text(experiment: &Experiment) -> Result<Option<String>> {
    let text = experiment
        .network
        .trace
        .as_deref()
        .map(Config::read_text)
        .transpose();
    text.map_err(|cause| cause.at(experiment.place("network.trace")))
}

impl Trace {
    pub fn read(experiment: &Experiment, federation: &Federation) -> Result<Self> {
        let Some((path, text)) = experiment
            .network
            .trace
            .as_ref()
            .zip(trace_text(experiment)?)
        else {
            return Ok(Self::default());
        };
        let fault = |line, cause| {
            Error::input(cause)
                .at(format!("{}:{line}", path.display()))
                .at(experiment.place("network.trace"))
        };
        let mut reader = csv::ReaderBuilder::new();
        let reader = reader
            .has_headers(false)
            .flexible(true)
            .trim(csv::Trim::All)
            .from_reader(text.as_bytes());
        let names = HashMap::from_iter(federation.names().iter().map(String::as_str).zip(0..));
        let (mut trace, mut columns) = (Self::default(), None);
        for record in reader.into_records() {
            let record = record.map_err(|cause| Error::reading(path, cause))?;
            let line = record.position().map_or(0, csv::Position::line);
            let read = match &columns {
                _ if record.iter().all(str::is_empty) => Ok(()),
                None => header(&record).map(|found| columns = Some(found)),
                Some(columns) => cells(&record, columns).and_then(|cells| {
                    trace.add(
                        client(cells[0], &names, federation.population())?,
                        cells,
                        experiment.network.period_s,
                    )
                }),
            };
            read.map_err(|cause| fault(line, cause))?;
        }
        if trace.0.is_empty() {
            return Err(fault(1, "it has no rows".into()));
        }
        for spans in trace.0.values_mut().map(|it| &mut it.spans) {
            spans.sort_by(|a, b| a.start.total_cmp(&b.start));
            spans.dedup_by(|next, last| {
                (next.start <= last.end)
                    .then(|| last.end = last.end.max(next.end))
                    .is_some()
            });
        }
        Ok(trace)
    }

    fn add(
        &mut self,
        client: ClientId,
        cells: [&str; 6],
        period: Option<f64>,
    ) -> Result<(), String> {
        let number = |column: usize, least: f64| match (cells[column], cells[column].parse()) {
            ("", _) => Ok(None),
            (_, Ok(number)) if (least..=1e15).contains(&number) => Ok(Some(number)),
            (cell, _) => Err(format!(
                "{} must be a number from {least} to 1e15, found {cell:?}",
                COLUMNS[column]
            )),
        };
        let own = self.0.entry(client).or_default();
        for (column, least, known) in [
            (1, 1e-6, &mut own.speed),
            (2, 1e-6, &mut own.bandwidth),
            (3, 0.0, &mut own.latency),
        ] {
            match (*known, number(column, least)?) {
                (Some(old), Some(new)) if old != new => {
                    return Err(format!(
                        "a client has one {}, and an earlier row gave this one {old}",
                        COLUMNS[column]
                    ));
                }
                (old, new) => *known = old.or(new),
            }
        }
        let last = period.unwrap_or(f64::INFINITY);
        let span = match (number(4, 0.0)?, number(5, 0.0)?) {
            (None, None) => return Ok(()),
            (from, until) => from.unwrap_or(0.0)..until.unwrap_or(last),
        };
        if span.start.max(span.end) > last {
            return Err(format!(
                "its times go past network.period_s, which is {last}"
            ));
        } else if span.is_empty() {
            return Err("online_until must be after online_from".into());
        }
        own.spans.push(span);
        Ok(())
    }

    pub fn of(&self, client: ClientId) -> Option<&Traced> {
        self.0.get(&client)
    }

    pub fn has_spans(&self) -> bool {
        self.0.values().any(|it| !it.spans.is_empty())
    }
}

/// Which of [`COLUMNS`] each of the file's is. One with no name must stay empty.
fn header(record: &csv::StringRecord) -> Result<Vec<Option<usize>>, String> {
    let mut columns = Vec::new();
    for name in record {
        match COLUMNS.iter().position(|it| it.eq_ignore_ascii_case(name)) {
            None if !name.is_empty() => {
                return Err(format!(
                    "unknown column {name:?}; a trace has commas between any of: {}",
                    COLUMNS.join(", ")
                ));
            }
            known if known.is_some() && columns.contains(&known) => {
                return Err(format!("the column {name:?} comes twice"));
            }
            known => columns.push(known),
        }
    }
    match columns.contains(&Some(0)) && columns.iter().flatten().count() > 1 {
        true => Ok(columns),
        false => Err(format!(
            "it needs the column `client`, and one or more of: {}",
            COLUMNS[1..].join(", ")
        )),
    }
}

/// A row's cells in the order of [`COLUMNS`].
fn cells<'a>(
    record: &'a csv::StringRecord,
    columns: &[Option<usize>],
) -> Result<[&'a str; 6], String> {
    let (mut cells, named) = (
        [""; 6],
        columns
            .iter()
            .rposition(Option::is_some)
            .map_or(0, |it| it + 1),
    );
    if record.len() < named {
        return Err(format!(
            "it has {} cells, and the header has {named}",
            record.len()
        ));
    }
    for (place, cell) in record.iter().enumerate().filter(|it| !it.1.is_empty()) {
        let column = columns.get(place).copied().flatten();
        cells[column.ok_or_else(|| format!("the cell {cell:?} is under no column's name"))?] = cell;
    }
    Ok(cells)
}

/// The client of this name, or else of this number.
fn client(cell: &str, names: &HashMap<&str, usize>, population: usize) -> Result<ClientId, String> {
    let number = || cell.parse().ok().filter(|&it| it < population);
    let found = names.get(cell).copied().or_else(number).map(ClientId::new);
    found.ok_or_else(|| format!("no client has the name or number {cell:?}; the {population} clients are numbered from 0"))
}
