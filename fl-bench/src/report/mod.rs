//! Tables and figures for finished runs.

mod figures;
mod html;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use fl_core::{Error, Registry, Result};

use crate::index::Index;
use crate::results::{Results, index_of_runs};
use crate::table::{self, Table};
use crate::{files, text};

/// Lists the figures that the last report wrote, so that the next can remove those it lacks.
const WRITTEN: &str = "figures/.written.json";

/// What some finished runs show.
pub struct Report {
    results: Results,
    tables: Vec<Table>,
    notes: Vec<String>,
}

impl Report {
    /// Reads one comparison's folder, or the folders of any finished runs. A `target` accuracy,
    /// from 0 to 1, replaces the comparison's own.
    pub fn read(folders: &[PathBuf], target: Option<f64>) -> Result<Self> {
        Self::read_with(folders, target, &Registry::default())
    }

    /// As [`read`](Self::read). Runs of the first release do not record whether their global model
    /// was trained, so their algorithms in `registry` are asked.
    pub fn read_with(
        folders: &[PathBuf],
        target: Option<f64>,
        registry: &Registry,
    ) -> Result<Self> {
        let (mut index, root) = match folders.iter().find(|folder| Index::belongs_in(folder)) {
            None => (index_of_runs(folders)?, Path::new("")),
            Some(folder) if folders.len() == 1 => (Index::load(folder)?, &**folder),
            Some(folder) => {
                let cause = "this is a whole comparison; report on it alone, or name its runs";
                return Err(Error::input(cause).at(folder.display()));
            }
        };
        for column in &mut index.columns {
            column.target = target.or(column.target);
        }
        Self::of_index(index, root, registry)
    }

    pub(crate) fn of_index(index: Index, root: &Path, registry: &Registry) -> Result<Self> {
        let results = Results::read(index, root, registry)?;
        Ok(Self {
            tables: table::tables(&results),
            notes: table::notes(&results),
            results,
        })
    }

    /// The tables, then each note as `note` writes it.
    fn document(&self, table: fn(&Table) -> String, note: fn(&str) -> String) -> String {
        let tables = self.tables.iter().map(|it| table(it) + "\n");
        tables
            .chain(self.notes.iter().map(|it| note(it) + "\n"))
            .collect()
    }

    /// The tables, for a terminal.
    pub fn text(&self) -> String {
        self.document(Table::terminal, text::plain)
    }

    /// Writes `report.html`, `table.csv`, `table.md`, `table.tex` and `figures/` into `folder`.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let _lock = Self::lock(folder)?;
        self.write_files(folder)
    }

    /// Waits until no other process is writing a report into `folder`, and keeps them out while
    /// the file is open.
    pub(crate) fn lock(folder: &Path) -> Result<File> {
        let file = files::lock_file(&folder.join("figures/.lock"))?;
        // Some cluster file systems have no locks, and reports must still work there.
        let _ = file.lock();
        Ok(file)
    }

    pub(crate) fn write_files(&self, folder: &Path) -> Result<()> {
        let markdown = self.document(Table::markdown, |it| format!("- {}", text::markdown(it)));
        let latex = self.document(Table::latex, |it| format!("% {}", text::plain(it)));
        files::write(&folder.join("table.csv"), &table::csv(&self.results)?)?;
        files::write(&folder.join("table.md"), &markdown)?;
        files::write(
            &folder.join("table.tex"),
            &format!("% Needs booktabs.\n{latex}"),
        )?;

        let figures = figures::all(&self.results)?;
        let names: Vec<&str> = figures.iter().flatten().map(|it| &*it.name).collect();
        let path = |name: &str| folder.join(format!("figures/{name}.svg"));
        let earlier: Vec<String> = files::read_json(&folder.join(WRITTEN)).unwrap_or_default();
        for name in earlier.iter().filter(|&name| *name == text::slug(name)) {
            // It is no loss if the user has already removed it.
            let _ = fs::remove_file(path(name));
        }
        files::write_json(&folder.join(WRITTEN), &names)?;
        for figure in figures.iter().flatten() {
            files::write(&path(&figure.name), &figure.svg)?;
        }
        files::write(&folder.join("report.html"), &html::page(self, &figures))
    }
}
