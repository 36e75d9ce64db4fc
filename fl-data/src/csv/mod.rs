//! Tables as researchers save them, read in one pass.

mod cells;
mod layout;
mod nodes;
mod number;
mod records;
mod sites;
mod sniff;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cells::{Cells, Seen};
use fl_core::data::{Artifacts, Data, Dataset, Sites, Source};
use fl_core::{Error, Result, Stream};
use layout::{ColumnKey, Layout, Role};
pub use nodes::{NodeColumns, NodeList, read_edges};
use number::Decimal;
use records::Sampled;
use sniff::Form;

use crate::dense::{self, Column, Dense, Missing, Reader, Samples};
use crate::files::{self, listed, quoted};
use crate::holdout::Parts;
use crate::json;
use crate::names::Names;

fl_core::choice! {
    /// What sets fields apart.
    pub enum Delimiter {
        /// Commas.
        Comma = ",",
        /// Semicolons.
        Semicolon = ";",
        /// Tabs.
        Tab = "tab",
        /// Vertical bars.
        Bar = "|",
        /// Runs of spaces.
        Space = "space",
    }
}

impl Delimiter {
    fn byte(self) -> u8 {
        match self {
            Self::Comma => b',',
            Self::Semicolon => b';',
            Self::Tab => b'\t',
            Self::Bar => b'|',
            Self::Space => b' ',
        }
    }
}

fl_core::choice! {
    /// What sets decimals off.
    pub enum Mark {
        /// As in 1.5.
        Point = ".",
        /// As in 1,5.
        Comma = ",",
    }
}

fl_core::choice! {
    /// What becomes of labels and categories that are spelt nearly alike.
    pub enum Spelling {
        /// They stay apart.
        Keep = "keep",
        /// They become one, in lower case.
        Merge = "merge",
    }
}

fl_core::settings! {
    /// A table with a row for each sample. What is not given is inferred, and the run says what.
    pub struct Csv with (table: Table, dense: Dense) {
        /// One file, or a folder or pattern with a file for each client.
        path: Option<PathBuf> = None;
    }
}

fl_core::settings! {
    /// How a table is read.
    pub struct Table {
        /// The column of labels. By default the one named "label", or else the last.
        label: Option<ColumnKey> = None;
        /// The column of clients. By default the one named "client", if there is one.
        client: Option<ColumnKey> = None;
        /// Columns to leave out.
        ignore: Vec<ColumnKey> = Vec::new();
        /// Columns to encode one-hot even if they hold numbers. Columns of text always are.
        categorical: Vec<ColumnKey> = Vec::new();
        /// What takes the place of a missing number, or that its row is dropped, or refused.
        missing: Missing = Missing::Mean;
        /// The cells that mean a missing value, in any case.
        missing_values: Vec<String> =
            ["", "?", "NA", "N/A", "#N/A", "NaN", "null"].map(Into::into).into();
        /// What sets fields apart. Inferred by default.
        delimiter: Option<Delimiter> = None;
        /// The decimal mark; the other may then separate thousands. Inferred by default.
        decimal: Option<Mark> = None;
        /// Whether the first row names the columns. Inferred by default.
        header: Option<bool> = None;
        /// The lines above the table. Inferred by default.
        skip: Option<usize> = None;
        /// What becomes of labels or categories that differ only in case, spacing, the width of
        /// letters or a final full stop. Refused by default.
        spelling: Option<Spelling> = None;
    }
}

impl Table {
    fn is_missing(&self, cell: &[u8]) -> bool {
        (self.missing_values.iter()).any(|mark| mark.as_bytes().eq_ignore_ascii_case(cell))
    }
}

impl Source for Csv {
    fn load(&self, stream: &Stream) -> Result<Data> {
        let files = Parts::whole(files::required(&self.path)?);
        let mut tables = Tables::new(&self.table, None);
        let data = self.dense.load(&mut tables, files, stream)?;
        tables.conclude(data)
    }

    fn sites(&self) -> Option<&dyn Sites> {
        Some(self)
    }

    fn load_unseen(&self, path: &Path, saved: &Artifacts) -> Result<Arc<dyn Dataset>> {
        let layout = json::restore(saved, Layout::ARTIFACT)?;
        dense::load_unseen(&mut Tables::new(&self.table, Some(layout)), path, saved)
    }
}

/// Reads any number of files as one table.
struct Tables<'a> {
    csv: &'a Table,
    /// If the rows are the nodes of a graph.
    node_columns: Option<&'a NodeColumns>,
    layout: Option<Layout>,
    /// Whether the layout was settled elsewhere: by a finished run, or among clients.
    restored: bool,
    seen: Seen,
}

impl<'a> Tables<'a> {
    fn new(csv: &'a Table, layout: Option<Layout>) -> Self {
        Self {
            csv,
            node_columns: None,
            restored: layout.is_some(),
            layout,
            seen: Seen::default(),
        }
    }

    /// Saves and notes what each column turned out to be.
    fn conclude(self, mut data: Data) -> Result<Data> {
        let mut layout = self
            .layout
            .ok_or_else(|| Error::failed("no table was read"))?;
        for (_, role) in &mut layout.columns {
            if *role == Role::Unknown {
                *role = Role::Number;
            }
        }
        json::save(&mut data.artifacts, Layout::ARTIFACT, &layout)?;
        for (what, roles) in [
            ("Label", &[Role::Label][..]),
            ("Client", &[Role::Client]),
            ("Id", &[Role::Id]),
            ("Split", &[Role::Split]),
            ("Numeric", &[Role::Number]),
            ("One-hot", &[Role::Text, Role::Categorical]),
            ("Ignored", &[Role::Ignored]),
        ] {
            let columns = listed(layout.having(roles));
            data.notes.extend(match layout.having(roles).count() {
                0 => None,
                1 => Some(format!("{what} column: {columns}.")),
                _ => Some(format!("{what} columns: {columns}.")),
            });
        }
        data.notes
            .push(format!("Classes: {}.", listed(&data.class_names)));
        Ok(data)
    }

    fn label_name(&self) -> Option<&str> {
        match (&self.layout, &self.csv.label) {
            (Some(layout), _) => layout.having(&[Role::Label]).next().map(String::as_str),
            (None, Some(ColumnKey::Name(name))) => Some(name),
            (None, _) => Some("label"),
        }
    }

    fn read_file(
        &mut self,
        path: &Path,
        training: bool,
        owner: Option<&str>,
        into: &mut Samples,
    ) -> Result<()> {
        let csv = self.csv;
        let within = |cause| Error::reading(path, cause);
        let file = Sampled::open(path, csv.skip.unwrap_or(0))?;
        let form = csv.form(&file, self.label_name()).map_err(within)?;
        into.note(describe(&form, file.is_utf16()));
        let layout = match &mut self.layout {
            Some(layout) => layout,
            none => none.insert(Layout::new(csv, self.node_columns, &form).map_err(within)?),
        };
        if into.columns.is_empty() {
            let inputs = layout.columns.iter().filter(|(_, role)| role.is_input());
            into.columns.extend(inputs.map(|(name, role)| Column {
                name: name.clone(),
                categories: matches!(role, Role::Text | Role::Categorical).then(Names::default),
            }));
        }
        let located = layout.locate(form.header.as_deref(), form.columns, training);
        let located = located.map_err(within)?;
        let cells = Cells {
            csv,
            path,
            form: &form,
            layout,
            seen: &mut self.seen,
            into,
            decimal: Decimal::new(csv.decimal.map(|mark| mark.name().as_bytes()[0])),
        };
        cells.read(file.records(form.delimiter.byte()), &located, owner)
    }
}

fn describe(form: &Form, utf16: bool) -> String {
    let encoding = if utf16 { "UTF-16 " } else { "" };
    let header = if form.header.is_some() { "a" } else { "no" };
    let title = match form.title {
        0 => String::new(),
        rows => format!(", below a title of {rows} row(s)"),
    };
    let delimiter = form.delimiter.name();
    format!("Read a {encoding}table with the delimiter {delimiter:?} and {header} header{title}.")
}

impl Reader for Tables<'_> {
    fn read(&mut self, path: &Path, into: &mut Samples) -> Result<()> {
        let training = self.layout.is_none();
        let paths = files::expand(path, &["csv", "tsv", "data"], &mut into.notes)?;
        let names = files::distinct_names(&paths);
        for (path, name) in paths.iter().zip(&names) {
            self.read_file(path, training, (paths.len() > 1).then_some(name), into)?;
            into.end_file(path)?;
        }
        let named = (self.layout.as_ref()).is_some_and(|it| it.find(Role::Client).is_some());
        if training && !named && paths.len() > 1 {
            into.note(format!("Each file is a client: {}.", listed(names)));
        }
        Ok(())
    }

    fn finish(&mut self, samples: &mut Samples) -> Result<()> {
        let Seen {
            missing, dropped, ..
        } = self.seen;
        if missing > 0 {
            samples.note(format!(
                "Filled {missing} missing value(s) by the policy {:?}, from the training rows.",
                self.csv.missing.name()
            ));
        }
        if dropped > 0 {
            samples.note(format!("Dropped {dropped} row(s) with missing values."));
        }
        let Some(layout) = self.layout.as_ref().filter(|_| !self.restored) else {
            return Ok(());
        };
        let inputs = layout.columns.iter().filter(|it| it.1.is_input());
        for ((name, role), column) in inputs.zip(&samples.columns) {
            let count = column.categories.as_ref().map_or(0, |it| it.list().len());
            if *role == Role::Text && count > 20.max(samples.len() / 2) {
                return Err(Error::input(format!(
                    "column {} has {count} different texts in {} rows, as names and ids do; add \
                     it to data.ignore or data.categorical",
                    quoted(name),
                    samples.len()
                )));
            }
        }
        Ok(())
    }

    fn missing(&self) -> Missing {
        self.csv.missing
    }
}
