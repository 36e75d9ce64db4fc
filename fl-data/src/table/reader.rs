//! Reading any number of files, in any of the formats, as one table.

use std::ops::Range;
use std::path::{Path, PathBuf};

use fl_core::data::Data;
use fl_core::{Error, Result};

use super::cells::{Cells, Seen};
use super::layout::{Layout, Role, is_unnamed};
use super::libsvm::{self, Sparse};
use super::number::Decimal;
use super::parquet::{self, Parquet};
use super::records::Sampled;
use super::rows::{FileInfo, Row, Rows};
use super::sniff::{HEADER_MISSED, KnownNames};
use super::{ColumnKey, NodeColumns, Table, delimited, tally, workbook};
use crate::dense::{Column, Flush, Missing, Purpose, Reader, Samples};
use crate::files::{self, listed, quoted};
use crate::json;
use crate::names::{self, Names};
use crate::notes::Notes;
use crate::parts::{Part, Parts};

/// What tables' names end in. A folder's other files are left out, and so are workbooks, Parquet
/// and LIBSVM files that lie beside delimited ones, as they are often the same table again.
const EXTENSIONS: [&[&str]; 2] = [
    &["csv", "tsv", "data"],
    &[
        "parquet", "pq", "xlsx", "xlsm", "xlsb", "xls", "ods", "svm", "libsvm",
    ],
];

fn extensions(paths: &[PathBuf]) -> Result<&'static [&'static str]> {
    let mut entries = Vec::new();
    for path in paths {
        entries.extend(files::entries(path)?.unwrap_or_default());
    }
    let is_delimited = entries
        .iter()
        .any(|it| files::has_extension(it, EXTENSIONS[0]));
    Ok(EXTENSIONS[usize::from(!is_delimited)])
}

/// A file, and what its rows are for.
#[derive(Clone, Copy)]
struct File<'a> {
    path: &'a Path,
    part: Part,
    owner: Option<&'a str>,
    /// All the files of its part.
    siblings: &'a [PathBuf],
}

pub struct Tables<'a> {
    table: &'a Table,
    /// If the rows are the nodes of a graph.
    pub node_columns: Option<&'a NodeColumns>,
    /// The value of the key `shape`.
    pub shape: Option<&'a [usize]>,
    pub layout: Option<Layout>,
    /// Whether the layout was settled elsewhere: by a finished run, or among clients.
    restored: bool,
    pub seen: Seen,
    /// The first file that was read.
    pub first: Option<PathBuf>,
}

impl<'a> Tables<'a> {
    pub fn new(table: &'a Table, layout: Option<Layout>) -> Self {
        Self {
            table,
            node_columns: None,
            shape: None,
            restored: layout.is_some(),
            layout,
            seen: Seen::default(),
            first: None,
        }
    }

    /// Saves and notes what each column turned out to be.
    pub fn conclude(self, mut data: Data) -> Result<Data> {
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
            ("Bag-of-words", &[Role::Words]),
            ("Ignored", &[Role::Ignored]),
        ] {
            let columns = listed(layout.having(roles));
            data.notes.extend(match layout.having(roles).count() {
                0 => None,
                1 => Some(format!("{what} column: {columns}.")),
                _ => Some(format!("{what} columns: {columns}.")),
            });
        }
        if data.train.schema().has_classes() {
            data.notes
                .push(format!("Classes: {}.", listed(&data.class_names)));
        }
        Ok(data)
    }

    fn known_names(&self) -> KnownNames<'_> {
        let Some(layout) = &self.layout else {
            let label = match self.table.label.as_ref().and_then(|it| it.0.first()) {
                Some(ColumnKey::Name(name)) => name,
                _ => "label",
            };
            return KnownNames {
                label: Some(label),
                only_input: None,
            };
        };
        let mut inputs = layout.columns.iter().filter(|(_, role)| role.is_input());
        let only_input = inputs.next().filter(|_| inputs.next().is_none());
        KnownNames {
            label: layout.having(&[Role::Label]).next().map(String::as_str),
            only_input: only_input.map(|(name, _)| name.as_str()),
        }
    }

    /// The header and the first row of a delimited file or a workbook, where they can be found.
    pub fn top(&self, path: &Path) -> Option<(Option<Row>, Option<Row>)> {
        let (table, known, notes) = (self.table, self.known_names(), &mut Notes::default());
        let start = files::start(path).ok().filter(|it| !parquet::detect(it))?;
        let info = if workbook::detect(&start) {
            workbook::open(table, (path, Part::Train), known, notes)
                .ok()?
                .0
        } else {
            let text = Sampled::open(path, table).ok()?;
            delimited::open(table, (path, text), known, notes).ok()?.0
        };
        Some((info.header, info.preview.into_iter().next()))
    }

    fn read_files(
        &mut self,
        paths: &[PathBuf],
        part: Part,
        into: &mut Samples,
        mut flush: Option<&mut Flush>,
    ) -> Result<()> {
        let paths = files::expand(paths, extensions(paths)?, &mut into.notes)?;
        let names = files::distinct_names(&paths);
        for (path, name) in paths.iter().zip(&names) {
            let file = File {
                path,
                part,
                owner: (paths.len() > 1).then_some(name),
                siblings: &paths,
            };
            self.first.get_or_insert_with(|| path.clone());
            self.read_file(file, into, flush.as_deref_mut())?;
            into.end_file(path)?;
        }
        let named = (self.layout.as_ref()).is_some_and(|it| it.find(Role::Client).is_some());
        if part == Part::Train && !named && paths.len() > 1 {
            into.notes
                .add(format!("Each file is a client: {}.", listed(names)));
        }
        Ok(())
    }

    /// Reads a file in the format that its content shows.
    fn read_file(
        &mut self,
        file: File,
        into: &mut Samples,
        flush: Option<&mut Flush>,
    ) -> Result<()> {
        let (table, path, start) = (self.table, file.path, files::start(file.path)?);
        if parquet::detect(&start) {
            into.notes.add("Read a Parquet file.");
            return self.read_rows(file, Parquet::open(path)?, into, flush);
        } else if workbook::detect(&start) {
            let sheet = workbook::open(
                table,
                (path, file.part),
                self.known_names(),
                &mut into.notes,
            )?;
            return self.read_rows(file, sheet, into, flush);
        }
        let text = Sampled::open(path, table)?;
        if libsvm::detect(table, path, &text) {
            let sparse = Sparse::read(path, text)?;
            let indices = self.sparse_indices(&sparse, file)?;
            let rows = sparse.with_columns(indices, &mut into.notes)?;
            return self.read_rows(file, rows, into, flush);
        }
        let rows = delimited::open(table, (path, text), self.known_names(), &mut into.notes)?;
        self.read_rows(file, rows, into, flush)
    }

    /// The columns of LIBSVM files: all that the training files have, or as many as `shape` says.
    fn sparse_indices(&self, sparse: &Sparse, file: File) -> Result<Range<usize>> {
        if let Some(layout) = &self.layout {
            let first = layout.columns.iter().any(|(name, _)| name == "0");
            return Ok(usize::from(!first)..layout.columns.len() - usize::from(first));
        }
        let mut span = sparse.span();
        for path in &file.siblings[1..] {
            let other = Sparse::read(path, Sampled::open(path, self.table)?)?.span();
            span = span.start.min(other.start)..span.end.max(other.end);
        }
        let given = self
            .shape
            .unwrap_or_default()
            .iter()
            .copied()
            .reduce(usize::saturating_mul);
        Ok(span.start..span.end.max(span.start.saturating_add(given.unwrap_or(0))))
    }

    fn read_rows(
        &mut self,
        file: File,
        (mut info, rows): (FileInfo, impl Rows),
        into: &mut Samples,
        flush: Option<&mut Flush>,
    ) -> Result<()> {
        let (table, within) = (self.table, |cause| Error::reading(file.path, cause));
        let layout = match &mut self.layout {
            Some(layout) => layout,
            none => {
                let layout = Layout::new(table, self.node_columns, &info, &mut into.notes);
                none.insert(layout.map_err(within)?)
            }
        };
        let shape = layout.shape(self.shape, table.missing).map_err(within)?;
        if into.columns.is_empty() && shape.len() == 1 && !layout.is_bag() {
            for (name, role) in &layout.columns {
                into.columns.extend((0..role.inputs()).map(|_| Column {
                    name: name.clone(),
                    categories: matches!(role, Role::Text | Role::Categorical).then(Names::default),
                }));
            }
        }
        name_targets(layout, into)?;
        let header = info.header.take();
        let located = layout.locate(header.as_deref(), info.columns, file.part, into.purpose);
        let (located, is_headed) = (located.map_err(within)?, layout.named);
        let others = (header.iter().flatten().zip(&located))
            .filter(|it| it.1.is_none() && !is_unnamed(it.0));
        let others = listed(others.map(|it| it.0));
        if into.purpose == Purpose::Prediction && !others.is_empty() {
            into.notes.add(format!(
                "Left out {others}, which the model was not trained on."
            ));
        }
        (self.seen.tallies).resize_with(layout.columns.len(), Default::default);
        let (before, classes) = (into.len(), into.labels.names.list().len());
        let cells = Cells {
            table,
            path: file.path,
            part: file.part,
            info: &info,
            layout,
            seen: &mut self.seen,
            into,
            decimal: Decimal::new(table.decimal.map(|mark| mark.name().as_bytes()[0])),
        };
        let is_whole = cells.read(rows, (&located, &shape), file.owner, flush)?;
        if is_whole && !is_headed && table.header.is_none() {
            self.check_first_row(into, before, classes)
                .map_err(within)?;
        }
        Ok(())
    }

    /// Refuses a first row of numbers whose label is a word that no other row has. The file's rows
    /// start at `first`, and `known` classes came before it.
    fn check_first_row(&self, samples: &mut Samples, first: usize, known: usize) -> Result<()> {
        let (classes, labels) = (samples.labels.names.list(), &samples.labels.of_row[first..]);
        let Some((&label, rest)) = labels.split_first() else {
            return Ok(());
        };
        let Some(name) = classes
            .get(label as usize)
            .filter(|_| label as usize >= known)
        else {
            return Ok(());
        };
        let is_alone = rest.len() >= 5 * classes.len() && !rest.contains(&label);
        if is_alone
            && names::value(name).is_none()
            && self
                .table
                .compat
                .corrects(HEADER_MISSED, &mut samples.notes)
        {
            return Err(Error::input(format!(
                "its first row may be a header or data, as no other row has its label, {}; set \
                 data.header",
                quoted(name)
            )));
        }
        Ok(())
    }
}

/// Gives `samples` a target for each column of labels, unless they are classes.
fn name_targets(layout: &Layout, samples: &mut Samples) -> Result<()> {
    let names = Vec::from_iter(
        layout
            .labels()
            .into_iter()
            .map(|it| layout.columns[it].0.clone()),
    );
    match (samples.labelling.labels.are_classes(), names.len()) {
        (true, count @ 2..) => Err(Error::input(format!(
            "data.label: it names {count} columns, but a row has one class; set objective.name to \
             \"multi-label\" or \"regression\""
        ))),
        (false, count) if ![0, count].contains(&samples.target_names.len()) => Err(Error::reading(
            Layout::ARTIFACT.as_ref(),
            "it is damaged: its labels are not the run's",
        )),
        (false, _) => {
            samples.target_names = names;
            Ok(())
        }
        (true, _) => Ok(()),
    }
}

impl Reader for Tables<'_> {
    fn parts(&self, path: &Path, notes: &mut Notes) -> Result<Parts<Vec<PathBuf>>> {
        let first = (&self.table.compat, Parts::whole(path));
        let mut parts = Parts::find(path, &EXTENSIONS, first, notes)?;
        if self.table.sheet.is_none() && parts.test.is_empty() && parts.validation.is_empty() {
            for file in files::expand(&parts.train, extensions(&parts.train)?, notes)? {
                for part in workbook::held_out(&file) {
                    parts[part].push(file.clone());
                }
            }
        }
        Ok(parts)
    }

    fn read(&mut self, paths: &[PathBuf], part: Part, into: &mut Samples) -> Result<()> {
        self.read_files(paths, part, into, None)
    }

    fn read_in_chunks(
        &mut self,
        paths: &[PathBuf],
        into: &mut Samples,
        flush: &mut Flush,
    ) -> Result<()> {
        self.read_files(paths, Part::Test, into, Some(flush))
    }

    fn finish(&mut self, samples: &mut Samples) -> Result<()> {
        let Some(layout) = &mut self.layout else {
            return Ok(());
        };
        tally::check_columns(layout, &self.seen.tallies, samples, self.restored)?;
        let (seen, policy) = (&self.seen, self.table.missing.name());
        if seen.infinite > 0 {
            let count = seen.infinite;
            samples
                .notes
                .add(format!("{count} infinite value(s) count as missing."));
        }
        if seen.missing > 0 {
            samples.notes.add(format!(
                "Filled {} missing value(s) by the policy {policy:?}, from the training rows.",
                seen.missing
            ));
        }
        if seen.dropped > 0 {
            let count = seen.dropped;
            samples
                .notes
                .add(format!("Dropped {count} row(s) with missing values."));
        }
        let is_plain = self.shape.is_none() && self.node_columns.is_none() && !self.restored;
        let is_square = layout.inputs() == 28 * 28 && layout.is_numeric();
        if is_plain && is_square && !self.table.compat.is_first_release() {
            samples.view = Some(vec![1, 28, 28]);
            samples.notes.add(
                "Rows of 784 numbers are images of 28 by 28, with each pixel scaled apart; \
                 data.shape = [1, 28, 28] scales them together.",
            );
        }
        Ok(())
    }

    fn missing(&self) -> Missing {
        self.table.missing
    }
}
