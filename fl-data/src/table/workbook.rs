//! A sheet of an Excel or OpenDocument workbook, through `calamine`.

use std::io::{Cursor, Read};
use std::path::Path;

use calamine::{Data, Range, Reader, SheetType, SheetVisible};
use fl_core::{Error, Result};

use super::Table;
use super::records::SAMPLE_LINES;
use super::rows::{Cell, Form, Row, Rows};
use crate::files::{self, listed, quoted};
use crate::limits;
use crate::notes::Notes;

/// Whether a file starts as a zip archive or an older Office file does.
pub fn suits(start: &[u8]) -> bool {
    start.starts_with(b"PK\x03\x04") || start.starts_with(b"\xd0\xcf\x11\xe0")
}

pub struct Sheet {
    place: String,
    cells: Range<Data>,
    /// The rows of `cells` that are still to come, and the one at hand.
    rows: std::vec::IntoIter<usize>,
    row: usize,
    columns: usize,
}

/// The sheet of this name, or else the first that can be seen and has room for a table.
fn find(path: &Path, wanted: Option<&str>, notes: &mut Notes) -> Result<(String, Range<Data>)> {
    let mut bytes = Vec::new();
    let mut file = files::open(path)?.take(limits::WORKBOOK as u64 + 1);
    file.read_to_end(&mut bytes).map_err(files::damaged)?;
    if bytes.len() > limits::WORKBOOK {
        let cause = format!(
            "it passes the limit of {} bytes for a workbook",
            limits::WORKBOOK
        );
        return Err(Error::input(cause));
    }
    let mut book = calamine::open_workbook_auto_from_rs(Cursor::new(&bytes[..])).map_err(|_| {
        Error::input(
            "it is a zip archive or an Office file, but no workbook, or one that is damaged or \
             has a password; unpack or export it",
        )
    })?;
    let mut sheets = book.sheets_metadata().to_vec();
    sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
    let names = listed(sheets.iter().map(|sheet| &sheet.name));
    for sheet in &sheets {
        if wanted.map_or(sheet.visible == SheetVisible::Visible, |it| {
            it == sheet.name
        }) {
            let cells = book.worksheet_range(&sheet.name).map_err(files::damaged)?;
            if wanted.is_none() && cells.width() < 2 {
                continue;
            } else if wanted.is_none() && sheets.len() > 1 {
                notes.add(format!(
                    "The sheets are {names}; data.sheet chooses among them."
                ));
            }
            return Ok((sheet.name.clone(), cells));
        }
    }
    Err(Error::input(match wanted {
        Some(name) => format!(
            "data.sheet: there is no sheet {}, only {names}",
            quoted(name)
        ),
        None => "it holds no rows, or only sheets of one column".into(),
    }))
}

/// Turns what is neither a number nor text into the text that a sheet shows for it.
fn spell(cell: &mut Data) {
    *cell = Data::String(match &*cell {
        Data::Bool(value) => value.to_string().to_uppercase(),
        Data::DateTime(time) => {
            let (year, month, day, hour, minute, second, _) = time.to_ymd_hms_milli();
            format!("{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
        }
        Data::DateTimeIso(_) | Data::DurationIso(_) | Data::Error(_) => cell.to_string(),
        _ => return,
    });
}

fn cell(data: &Data) -> Cell<'_> {
    match data {
        Data::Float(number) => Cell::Number(*number),
        Data::Int(number) => Cell::Whole(*number),
        Data::String(text) => Cell::Text(text.trim().as_bytes()),
        _ => Cell::Text(b""),
    }
}

fn is_blank(cells: &[Data]) -> bool {
    cells.iter().all(|it| matches!(cell(it), Cell::Text(b"")))
}

/// Opens the sheet, and infers its title and header as for delimited text.
pub fn open(
    table: &Table,
    path: &Path,
    label: Option<&str>,
    notes: &mut Notes,
) -> Result<(Form, Sheet)> {
    let found = files::without_panic(|| find(path, table.sheet.as_deref(), notes));
    let (name, mut cells) = found.map_err(|cause| Error::reading(path, cause))?;
    let (height, width) = cells.get_size();
    (0..height * width).for_each(|at| spell(&mut cells[(at / width, at % width)]));
    let blank_above = cells.start().map_or(0, |(row, _)| row as usize);
    let first = table.skip.unwrap_or(0).saturating_sub(blank_above);
    let mut rows: Vec<usize> = (first..height)
        .filter(|&row| !is_blank(&cells[row]))
        .collect();

    let text =
        |&row: &usize| -> Row { cells[row].iter().map(|it| cell(it).text().into()).collect() };
    let mut preview: Vec<Row> = rows.iter().take(SAMPLE_LINES).map(text).collect();
    let place = format!("{}: sheet {}", path.display(), quoted(&name));
    let top = table.top(&preview, label, "data.sheet", notes);
    let top = top.map_err(|cause| cause.at(&place))?;
    notes.add(format!(
        "Read the sheet {}, with {}.",
        quoted(&name),
        top.describe()
    ));
    let sheet = Sheet {
        place,
        cells,
        rows: rows.split_off(top.above()).into_iter(),
        row: 0,
        columns: top.columns,
    };
    let form = Form {
        preview: preview.split_off(top.above()),
        header: top.header,
        columns: top.columns,
        delimiter: None,
    };
    Ok((form, sheet))
}

impl Rows for Sheet {
    fn advance(&mut self) -> Result<bool> {
        let Some(row) = self.rows.next() else {
            return Ok(false);
        };
        self.row = row;
        if !is_blank(&self.cells[row][self.columns..]) {
            let cause = format!("this row has cells beyond the {} columns", self.columns);
            return Err(Error::input(cause).at(self.place()));
        }
        Ok(true)
    }

    fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        self.cells[self.row].iter().map(cell)
    }

    fn place(&self) -> String {
        let first = self.cells.start().map_or(0, |(row, _)| row as usize);
        format!("{}, row {}", self.place, first + self.row + 1)
    }
}
