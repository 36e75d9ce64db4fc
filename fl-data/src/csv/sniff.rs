//! Inferring a file's delimiter, title and header from its first lines.

use std::collections::BTreeMap;

use fl_core::{Error, Result};

use super::records::Sampled;
use super::{Delimiter, Table, number};
use crate::files::quoted;

type Row = Vec<String>;

/// How one file is laid out.
pub struct Form {
    pub delimiter: Delimiter,
    /// The records above the header or the first row.
    pub title: usize,
    pub header: Option<Row>,
    /// The cells in a record, with any that a delimiter at the end of each line adds.
    pub cells: usize,
    /// The columns, without those.
    pub columns: usize,
}

/// How many rows have the most common number of cells above one, and that number.
fn commonest(rows: &[Row]) -> (usize, usize) {
    let mut counts = BTreeMap::new();
    for row in rows.iter().filter(|row| row.len() > 1) {
        *counts.entry(row.len()).or_insert(0) += 1;
    }
    let counts = counts.into_iter().map(|(cells, count)| (count, cells));
    counts.max().unwrap_or_default()
}

/// The delimiter that gives the most rows one length. Commas lose ties, as they may be decimal,
/// and spaces count only where nothing else does, as text has them.
pub fn delimiter(file: &Sampled) -> Delimiter {
    use Delimiter::{Bar, Comma, Semicolon, Space, Tab};
    let score = |delimiter: &Delimiter| {
        let rows = file.preview(delimiter.byte());
        let (agreeing, most) = (commonest(&rows).0, rows.len() / 2);
        (agreeing > most, *delimiter != Space, agreeing)
    };
    let best = [Space, Comma, Bar, Semicolon, Tab]
        .into_iter()
        .max_by_key(score);
    best.filter(|best| score(best).2 > 0).unwrap_or(Comma)
}

fn is_number(cell: &str) -> bool {
    number::parse(cell.as_bytes()).is_some()
}

/// The cells up to the last that is not empty.
fn used(row: &[String]) -> usize {
    row.iter()
        .rposition(|cell| !cell.is_empty())
        .map_or(0, |last| last + 1)
}

/// A name for each of `columns` columns, from the first of `rows`, which mostly have `cells` cells.
fn names(rows: &[Row], cells: usize, columns: usize) -> Result<Row> {
    let mut names = rows[0].clone();
    // NumPy's `savetxt` writes the header as a comment.
    if let Some(name) = names[0].strip_prefix("# ") {
        names[0] = name.into();
    }
    let count = used(&names);
    if count != columns && names.len() != cells {
        // R's `write.table` gives no name to its first column, which numbers the rows.
        let numbered =
            (rows[1..].iter().zip(1..)).all(|(row, n): (_, usize)| row[0] == n.to_string());
        if !numbered || count + 1 != columns {
            return Err(Error::input(format!(
                "its header has {count} names, but its rows have {columns} fields; if that line \
                 is a title, set data.skip"
            )));
        }
        names.insert(0, String::new());
    }
    names.resize(columns, String::new());
    Ok(names)
}

impl Table {
    /// `label` is the name of the label's column, if that is known.
    pub(super) fn form(&self, file: &Sampled, label: Option<&str>) -> Result<Form> {
        let delimiter = self.delimiter.unwrap_or_else(|| delimiter(file));
        let rows = file.preview(delimiter.byte());
        let (_, cells) = commonest(&rows);
        if cells == 0 {
            return Err(Error::input(match rows.is_empty() {
                true => "it holds no rows",
                false => {
                    "it has one column, but needs inputs and a label; is data.delimiter right?"
                }
            }));
        }
        let filled = |row: &Row| row.iter().filter(|cell| !cell.is_empty()).count();
        let fullest = rows
            .iter()
            .filter(|row| row.len() == cells)
            .map(filled)
            .max();
        let is_full = |row: &Row| row.len() == cells && 2 * filled(row) > fullest.unwrap_or(0);
        let mut title = match self.skip {
            Some(_) => 0,
            None => rows.iter().position(is_full).unwrap_or(0),
        };
        let inferred = self.has_header(&rows[title..], label);
        let mut has_header = match self.header {
            Some(true) if title > 0 => inferred.unwrap_or(true),
            Some(given) => given,
            None => inferred?,
        };
        if !has_header {
            // With no header to end the title, a short row that has numbers may be data.
            let is_words = |row: &&Row| !row.iter().any(|cell| is_number(cell));
            title = rows[..title].iter().take_while(is_words).count();
            // And a last row of several words may be a header of the wrong length.
            if title > 0 && self.header.unwrap_or(filled(&rows[title - 1]) > 1) {
                (has_header, title) = (true, title - 1);
            }
        }
        let columns = rows[title..]
            .iter()
            .map(|row| used(row))
            .max()
            .unwrap_or(0)
            .min(cells);
        let header = has_header
            .then(|| names(&rows[title..], cells, columns))
            .transpose()?;
        Ok(Form {
            delimiter,
            title,
            header,
            cells,
            columns,
        })
    }

    /// Whether the first of `rows` holds names: text over columns of numbers.
    fn has_header(&self, rows: &[Row], label: Option<&str>) -> Result<bool> {
        let (first, rest) = (&rows[0], &rows[1..]);
        let present = |cell: &&String| !self.is_missing(cell.as_bytes());
        let below = |column| (rest.iter().filter_map(move |row| row.get(column))).filter(present);
        let is_numeric = |column: usize| {
            2 * below(column).filter(|cell| is_number(cell)).count() > below(column).count()
        };
        let tops = (first.iter().enumerate()).filter(|(at, cell)| present(cell) && is_numeric(*at));
        let (numbers, names): (Vec<_>, Vec<_>) = tops.map(|it| it.1).partition(|it| is_number(it));
        // pandas names columns 0, 1, 2 and so on, unless it is told otherwise.
        let counts =
            |from: usize| (numbers.iter().zip(from..)).all(|(it, n)| **it == n.to_string());
        let names_label = label.is_some_and(|it| !is_number(it) && first.contains(&it.into()));
        let ambiguous = |cause: String| {
            Err(Error::input(format!(
                "its first row may be a header or data, as {cause}; set data.header"
            )))
        };
        match (&numbers[..], &names[..]) {
            _ if names_label => Ok(true),
            ([], []) => {
                let recurs = |(at, top): (usize, &String)| below(at).any(|cell| cell == top);
                let is_text = !first.iter().any(|cell| is_number(cell));
                Ok(is_text && !first.iter().enumerate().any(recurs))
            }
            ([], _) => Ok(true),
            ([_, _, ..], _) if first.last() == names.last().copied() && counts(0) => Ok(true),
            ([number, ..], [name, ..]) => ambiguous(format!(
                "it has both {} and {} over columns of numbers",
                quoted(number),
                quoted(name)
            )),
            ([_, _, _, ..], []) if counts(0) => ambiguous("it counts 0, 1, 2".into()),
            (_, []) => Ok(false),
        }
    }
}
