//! A graph's two files: the table of nodes, and the list of edges.

use std::path::Path;

use fl_core::data::{Data, NodeRole};
use fl_core::{Error, Result};

use super::ColumnKey;
use super::reader::Tables;
use super::records::{Next, Sampled};
use super::sniff::{self, KnownNames};
use super::{Table, number};
use crate::decode;
use crate::dense::{self, Missing, Reader, Samples, Scale};
use crate::files::quoted;
use crate::names::Names;
use crate::notes::Notes;
use crate::parts::Part;

fl_core::settings! {
    /// The columns that only a table of nodes has.
    pub struct NodeColumns {
        /// The column of ids. By default the one named "id", or else the first.
        id: Option<ColumnKey> = None;
        /// The column that says train, validation or test. By default the one named "split", if
        /// there is one.
        split: Option<ColumnKey> = None;
    }
}

/// What a table says of its nodes, beside their inputs and labels.
#[derive(Default)]
pub struct NodeList {
    pub ids: Names,
    /// With no column for the split, every node that has a label is `Train`.
    pub roles: Vec<NodeRole>,
    pub has_split: bool,
}

impl Table {
    /// Reads every node as a training row, and fits on them all.
    pub fn load_nodes(
        &self,
        path: &Path,
        columns: &NodeColumns,
        scale: Scale,
    ) -> Result<(Data, NodeList)> {
        if self.missing == Missing::Drop {
            let cause = "a node cannot be dropped, as edges may lead to it";
            return Err(Error::input(cause).at("data.missing"));
        }
        let (mut tables, mut samples) = (Tables::new(self, None), Samples::default());
        tables.node_columns = Some(columns);
        tables.read(&[path.into()], Part::Train, &mut samples)?;
        tables.finish(&mut samples)?;
        let nodes = std::mem::take(&mut tables.seen.nodes);
        if !nodes.roles.contains(&NodeRole::Train) {
            return Err(Error::reading(path, "no node has a label to train on"));
        }
        let data = dense::prepare_all(samples, scale, self.missing);
        let data = data.map_err(|cause| cause.at(path.display()))?;
        Ok((tables.conclude(data)?, nodes))
    }

    /// Reads a pair of `ids` from each line. Edges to nodes that the table lacks are left out,
    /// unless they are so many that the two files cannot belong together.
    pub fn read_edges(
        &self,
        path: &Path,
        ids: &Names,
        notes: &mut Notes,
    ) -> Result<Vec<(u32, u32)>> {
        let plain = Self {
            encoding: self.encoding.clone(),
            ..Self::default()
        };
        let mut unknown = (0, String::new());
        let edges = edges(path, Sampled::open(path, &plain)?, ids, &mut unknown, notes)?;
        match unknown {
            (0, _) => {}
            (count, first) if count >= edges.len() => {
                let all = count + edges.len();
                return Err(Error::input(format!(
                    "{first}, and {count} of the {all} edges have such an end; is data.id right?"
                )));
            }
            (count, first) => notes.warn(format!(
                "left out {count} edge(s) to nodes that the table lacks, the first at {first}."
            )),
        }
        Ok(edges)
    }
}

/// The two columns that a header means: `source` and `target`, or else the first that have names.
fn ends(header: &[String]) -> Option<[usize; 2]> {
    let find = |name: &str| header.iter().position(|it| it.eq_ignore_ascii_case(name));
    let mut named = (0..header.len()).filter(|&column| !header[column].is_empty());
    match (find("source"), find("target")) {
        (Some(source), Some(target)) => Some([source, target]),
        _ => Some([named.next()?, named.next()?]),
    }
}

/// The edges between `ids`. The others are counted in `unknown`, with the place of the first.
fn edges(
    path: &Path,
    file: Sampled,
    ids: &Names,
    unknown: &mut (usize, String),
    notes: &mut Notes,
) -> Result<Vec<(u32, u32)>> {
    let delimiter = sniff::delimiter(&file, KnownNames::default()).byte();
    let mut records = file.records(delimiter);
    let (mut edges, mut info) = (Vec::new(), None);
    loop {
        let next = records
            .next()
            .map_err(|cause| Error::reading(path, cause))?;
        let refuse = |cause: String| {
            Error::input(cause).at(format!("{}:{}", path.display(), records.line()))
        };
        match next {
            Next::End => return Ok(edges),
            Next::Unclosed => return Err(refuse("a quote is opened and never closed".into())),
            Next::Record => {}
        }
        let cell = |column| decode::text(records.cells().nth(column).unwrap_or_default());
        if cell(0).starts_with(['#', '%']) && ids.find(&cell(0)).is_none() {
            continue;
        }
        let (fields, columns) = match info {
            Some(info) => info,
            None => {
                let cells: Vec<String> = (0..records.len()).map(|it| cell(it).into()).collect();
                let is_name =
                    |it: &String| ids.find(it).is_none() && number::parse(it.as_bytes()).is_none();
                let header = ends(&cells).filter(|_| cells.iter().all(is_name));
                notes.add(match header {
                    Some([a, b]) => format!(
                        "The edges are the columns {} and {}.",
                        quoted(&cells[a]),
                        quoted(&cells[b])
                    ),
                    None => "The edges are the first two columns, with no header.".into(),
                });
                let settled = *info.insert((cells.len().max(2), header.unwrap_or([0, 1])));
                if header.is_some() {
                    continue;
                }
                settled
            }
        };
        if records.len() != fields {
            let found = records.len();
            return Err(refuse(format!(
                "this edge has {found} fields, not {fields}"
            )));
        }
        match columns.map(|column| ids.find(&cell(column)).ok_or(column)) {
            [Ok(from), Ok(to)] => edges.push((from, to)),
            [Err(column), _] | [_, Err(column)] => {
                if unknown.0 == 0 {
                    let cause = format!("no node has the id {}", quoted(&cell(column)));
                    unknown.1 = refuse(cause).to_string();
                }
                unknown.0 += 1;
            }
        }
    }
}
