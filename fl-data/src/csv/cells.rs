//! Turning one file's cells into numbers, categories, labels and clients.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use fl_core::data::NodeRole;
use fl_core::{Error, Result};

use super::layout::{Layout, Role};
use super::number::{self, Decimal};
use super::records::{Next, Records};
use super::sniff::Form;
use super::{NodeList, Spelling, Table};
use crate::dense::{Missing, Samples};
use crate::files::quoted;
use crate::names::{canonical, composed, loose};
use crate::{decode, limits};

/// What has been seen in all the files so far.
#[derive(Default)]
pub struct Seen {
    pub missing: usize,
    pub dropped: usize,
    /// Empty unless the rows are nodes.
    pub nodes: NodeList,
    /// Each name's first spelling, by its column and its [`loose`] form.
    spellings: HashMap<(usize, String), String>,
}

/// One file while it is read.
pub struct Cells<'a> {
    pub csv: &'a Table,
    pub path: &'a Path,
    pub form: &'a Form,
    pub layout: &'a mut Layout,
    pub seen: &'a mut Seen,
    pub into: &'a mut Samples,
    pub decimal: Decimal,
}

/// What is wrong with a cell, to follow the cell in a message.
type Checked<T> = std::result::Result<T, Cow<'static, str>>;

/// What is wrong with a name that is spelt nearly as `first` is.
pub fn respelled(first: &str) -> String {
    let first = quoted(first);
    format!("may be another spelling of {first}; set data.spelling to \"keep\" or \"merge\"")
}

impl Cells<'_> {
    /// Appends the rows. `located` is from [`Layout::locate`].
    pub fn read(
        mut self,
        mut records: Records<impl Read>,
        located: &[Option<usize>],
        owner: Option<&str>,
    ) -> Result<()> {
        let inputs_before = self.layout.columns.iter().scan(0, |count, (_, role)| {
            Some(std::mem::replace(
                count,
                *count + usize::from(role.is_input()),
            ))
        });
        let slots: Vec<usize> = inputs_before.collect();
        let mut row = vec![0.0; self.into.columns.len()];
        let (mut label, mut client) = (String::new(), None);
        let mut above = self.form.title + usize::from(self.form.header.is_some());
        let mut doubt = None;
        // Unless a number stands for a missing value, a cell that is a number needs no other test.
        let mut marks = self.csv.missing_values.iter();
        let quick = !marks.any(|mark| mark.bytes().any(|byte| byte.is_ascii_digit()));

        let is_graph = self.layout.find(Role::Id).is_some();

        while self.advance(&mut records, &mut above)? {
            let (mut complete, mut labelled, mut part) = (true, true, NodeRole::Train);
            for (cell, column) in records.cells().zip(located) {
                let Some(column) = *column else { continue };
                let (role, slot) = (self.layout.columns[column].1, slots[column]);
                if quick
                    && role == Role::Number
                    && let Some(number) = number::parse(cell)
                    && (!number.doubtful || self.decimal.is_certain())
                    && let Ok(value) = self.value(number)
                {
                    row[slot] = value;
                    continue;
                }
                let read = match role {
                    Role::Ignored => Ok(()),
                    Role::Client if cell.is_empty() => Err("names no client".into()),
                    Role::Client => self.text(cell).map(|text| client = Some(text.into_owned())),
                    Role::Id => self.id(cell),
                    Role::Split => self.part(cell).map(|it| part = it),
                    Role::Label if is_graph && self.csv.is_missing(cell) => {
                        labelled = false;
                        Ok(())
                    }
                    _ if self.csv.is_missing(cell) => {
                        complete = false;
                        self.missing(role).map(|()| {
                            if role.is_input() {
                                row[slot] = f32::NAN;
                            }
                        })
                    }
                    Role::Label => self.name(cell, column).map(|name| label = name),
                    _ => self.input(cell, column, slot).map(|it| row[slot] = it),
                };
                let place = || self.place(&records, column, cell);
                read.map_err(|cause| Error::input(format!("{} {cause}", place())))?;
                if doubt.is_none() && self.decimal.is_in_doubt(self.form.delimiter.byte()) {
                    doubt = Some(place());
                }
            }
            if !complete && self.csv.missing == Missing::Drop {
                self.seen.dropped += 1;
                continue;
            }
            let values = self.into.floats(1, &[row.len()]);
            (values.map_err(|cause| Error::reading(self.path, cause))?).extend(&row);
            if labelled {
                self.into.labels.push(&label);
            } else {
                // Any class will do, as the role keeps it from being used.
                self.into.labels.of_row.push(0);
                part = NodeRole::Unlabelled;
            }
            self.seen.nodes.roles.extend(is_graph.then_some(part));
            if let Some(owner) = client.as_deref().or(owner) {
                self.into.owners.push(owner);
            }
        }
        if let Some(place) = doubt.filter(|_| self.decimal.is_in_doubt(self.form.delimiter.byte()))
        {
            return Err(Error::input(format!(
                "{place} may have decimals or thousands, and no other number tells which; set \
                 data.decimal to \".\" or \",\""
            )));
        }
        if self.decimal.is_comma() {
            self.into.note("Numbers have decimal commas.");
        }
        Ok(())
    }

    /// Moves to the next row, past the records `above` the first, and checks its length.
    fn advance(&self, records: &mut Records<impl Read>, above: &mut usize) -> Result<bool> {
        loop {
            let next = records.next();
            let cause = match next.map_err(|cause| Error::reading(self.path, cause))? {
                Next::End => return Ok(false),
                Next::Unclosed => "a quote is opened and never closed".into(),
                Next::Record if *above > 0 => {
                    *above -= 1;
                    continue;
                }
                Next::Record => {
                    let Form { cells, columns, .. } = *self.form;
                    let found = records.len();
                    let is_blank_after = || records.cells().skip(columns).all(<[u8]>::is_empty);
                    if found == columns || (found == cells && is_blank_after()) {
                        return Ok(true);
                    }
                    format!("this row has {found} fields, but there are {columns} columns")
                }
            };
            let place = format!("{}:{}", self.path.display(), records.line());
            return Err(Error::input(cause).at(place));
        }
    }

    fn place(&self, records: &Records<impl Read>, column: usize, cell: &[u8]) -> String {
        let name = match self.layout.named {
            true => quoted(&self.layout.columns[column].0),
            false => format!("{column} (from 0)"),
        };
        let (path, cell) = (self.path.display(), quoted(&decode::text(cell)));
        format!("{path}:{}: column {name}: {cell}", records.line())
    }

    fn id(&mut self, cell: &[u8]) -> Checked<()> {
        let (id, next) = (self.text(cell)?, self.seen.nodes.roles.len());
        if id.is_empty() {
            Err("is no id")?;
        }
        if self.seen.nodes.ids.add(&id) as usize != next {
            Err("is the id of an earlier node too")?;
        }
        Ok(())
    }

    fn part(&mut self, cell: &[u8]) -> Checked<NodeRole> {
        self.seen.nodes.has_split = true;
        match &cell.to_ascii_lowercase()[..] {
            b"train" | b"training" => Ok(NodeRole::Train),
            b"val" | b"valid" | b"validation" => Ok(NodeRole::Validation),
            b"test" => Ok(NodeRole::Test),
            _ if self.csv.is_missing(cell) => Ok(NodeRole::Unlabelled),
            _ => Err("is not train, validation or test, nor missing")?,
        }
    }

    fn missing(&mut self, role: Role) -> Checked<()> {
        match (self.csv.missing, role) {
            (Missing::Drop, _) => {}
            (_, Role::Label) => Err(
                "is a missing label; set data.missing to \"drop\", or change data.missing_values",
            )?,
            (Missing::Error, _) => Err("is a missing value, and data.missing is \"error\"")?,
            _ => self.seen.missing += 1,
        }
        Ok(())
    }

    fn text<'c>(&mut self, cell: &'c [u8]) -> Checked<Cow<'c, str>> {
        if cell.contains(&b'\n') {
            Err("runs over several lines; close its quote, or list the column in data.ignore")?;
        }
        if cell.iter().any(|&it| it.is_ascii_control() && it != b'\t') {
            Err("holds a control character")?;
        }
        let text = decode::text(cell);
        if let Cow::Owned(_) = text {
            self.into.note(decode::LEGACY);
        }
        Ok(text)
    }

    /// A label or a category, in the one spelling that stands for it.
    fn name(&mut self, cell: &[u8], column: usize) -> Checked<String> {
        let text = self.text(cell)?;
        // A quote after a space is left in the cell by the `csv` crate.
        let bare = text.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
        let text = bare.unwrap_or(&text).trim();
        match number::parse(text.as_bytes()) {
            Some(_) if text.bytes().all(|it| it.is_ascii_digit()) => Ok(canonical(text).into()),
            Some(number) if number.value.is_finite() => Ok((number.value + 0.0).to_string()),
            _ => match self.csv.spelling {
                Some(Spelling::Keep) => Ok(composed(text)),
                Some(Spelling::Merge) => Ok(loose(text)),
                None => {
                    let (first, name) = (
                        self.seen.spellings.entry((column, loose(text))),
                        composed(text),
                    );
                    match first.or_insert_with(|| name.clone()) {
                        first if *first == name => Ok(name),
                        first => Err(respelled(first))?,
                    }
                }
            },
        }
    }

    #[inline]
    fn value(&mut self, number: number::Spelled) -> Checked<f32> {
        match self.decimal.value(number).map(|value| value as f32) {
            Some(value) if value.is_finite() => Ok(value),
            Some(_) => Err("is not finite as a 32-bit float")?,
            None => Err(
                "has another decimal mark than the rest of the file; if one of the two separates \
                 thousands, set data.decimal",
            )?,
        }
    }

    /// The number in a cell, or the number of its category. A column's first value settles which.
    fn input(&mut self, cell: &[u8], column: usize, slot: usize) -> Checked<f32> {
        const FIXES: &str = "correct it, or add to data.missing_values, data.categorical or \
                             data.ignore";
        let role = &mut self.layout.columns[column].1;
        match (*role, number::parse(cell)) {
            (Role::Unknown | Role::Number, Some(number)) => {
                *role = Role::Number;
                return self.value(number);
            }
            (Role::Number, None) => Err(format!("is not a number, as those above are; {FIXES}"))?,
            (Role::Unknown, None) => *role = Role::Text,
            _ => {}
        }
        let inferred = *role == Role::Text;
        let name = self.name(cell, column)?;
        let categories = self.into.columns[slot].categories.get_or_insert_default();
        if inferred && number::resembles(&name) {
            Err(match categories.list().first() {
                Some(first) => {
                    format!("is in a column of text, such as {}; {FIXES}", quoted(first))
                }
                None => format!("looks like an amount or a date, but is no plain number; {FIXES}"),
            })?;
        }
        match categories.add(&name) {
            id if (id as usize) < limits::CATEGORIES => Ok(id as f32),
            _ => Err(format!(
                "passes the limit of {} categories; add the column to data.ignore",
                limits::CATEGORIES
            ))?,
        }
    }
}
