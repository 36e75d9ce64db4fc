//! Tables and figures for finished runs.

mod figures;
mod html;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use fl_core::{Error, Registry, Result};

use crate::index::Index;
use crate::results::{Results, index_of_runs};
use crate::study::unknown;
use crate::table::{self, Notes, Table, Tables};
use crate::{files, text};

/// Lists the stems that the last report wrote in a folder, so that the next can remove those it lacks.
const WRITTEN: &str = ".written.json";
const NEEDS: &str = "% Needs booktabs and graphicx.\n";
/// LaTeX can hold only so many floats that it has not yet placed.
const FLOATS: usize = 16;

/// What some finished runs show.
pub struct Report {
    results: Results,
}

impl Report {
    /// Reads one comparison's folder, or the folders of any finished runs. A `target` score,
    /// which for an accuracy is from 0 to 1, replaces the comparison's own.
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
        let report = Self::of_index(index, root, registry)?;
        for (target, column) in target
            .iter()
            .flat_map(|it| report.results.columns.iter().map(move |of| (it, of)))
        {
            column.score.check_target(*target)?;
        }
        Ok(report)
    }

    pub(crate) fn of_index(index: Index, root: &Path, registry: &Registry) -> Result<Self> {
        let results = Results::read(index, root, registry)?;
        Ok(Self { results })
    }

    /// Gives each method's difference from this one, paired by seed, in the main table.
    pub fn set_baseline(&mut self, method: &str) -> Result<()> {
        let known = Vec::from_iter(self.results.methods().into_iter().map(|it| it.0));
        if !known.contains(&method) {
            return Err(unknown("method", method, &known).at("--baseline"));
        }
        self.results.table.baseline = Some(method.into());
        Ok(())
    }

    /// The tables, for a terminal.
    pub fn text(&self) -> String {
        let (results, tables) = (&self.results, Tables::of(&self.results));
        // Here the main table would only repeat a column of the next.
        let is_needless = results.columns.len() == 1
            && results.table.baseline.is_none()
            && results.table.measure.is_none();
        let tables = tables.iter().skip(is_needless.into()).map(Table::terminal);
        lines(tables.chain(Notes::of(results).iter().map(|it| text::plain(it))))
    }

    /// Writes `report.html`, `table.csv`, `table.md`, `table.tex`, `tables/` and `figures/` into
    /// `folder`.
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
        let results = &self.results;
        let (tables, notes) = (Tables::of(results), Notes::of(results));
        files::write(&folder.join("table.csv"), &table::csv(results)?)?;
        let items = notes.iter().map(|it| format!("- {}", text::markdown(it)));
        let markdown = lines(tables.iter().map(Table::markdown).chain(items));
        files::write(&folder.join("table.md"), &markdown)?;

        let floats = Vec::from_iter(tables.iter().map(Table::latex));
        let comments = lines(notes.iter().map(|it| format!("% {}", text::plain(it))));
        files::write(
            &folder.join("table.tex"),
            &(latex(&floats.concat()) + &comments),
        )?;
        let each = tables
            .iter()
            .zip(&floats)
            .map(|(it, floats)| (&*it.name, [latex(floats)]));
        replace(&folder.join("tables"), ["tex"], each.collect())?;

        let figures = figures::all(results)?;
        let each = figures
            .iter()
            .flatten()
            .map(|it| (&*it.name, [&it.svg, &it.tex, &it.csv]));
        replace(
            &folder.join("figures"),
            ["svg", "tex", "csv"],
            each.collect(),
        )?;
        let page = html::page(results, &tables, &notes, &figures);
        files::write(&folder.join("report.html"), &page)
    }
}

fn lines(parts: impl Iterator<Item = String>) -> String {
    parts.map(|it| it + "\n").collect()
}

fn latex(floats: &[String]) -> String {
    let batches = Vec::from_iter(floats.chunks(FLOATS).map(|it| it.join("\n")));
    NEEDS.to_owned() + &batches.join("\\clearpage\n")
}

/// Writes a file of each kind for each stem, in place of those that the last report wrote.
fn replace<const N: usize>(
    folder: &Path,
    kinds: [&str; N],
    texts: Vec<(&str, [impl AsRef<str>; N])>,
) -> Result<()> {
    let paths = |stem: &str| kinds.map(|kind| folder.join(format!("{stem}.{kind}")));
    let earlier: Vec<String> = files::read_json(&folder.join(WRITTEN)).unwrap_or_default();
    let earlier = earlier.iter().filter(|&stem| *stem == text::slug(stem));
    for path in earlier.flat_map(|stem| paths(stem)) {
        // It is no loss if the user has already removed it.
        let _ = fs::remove_file(path);
    }
    let stems = Vec::from_iter(texts.iter().map(|it| it.0));
    files::write_json(&folder.join(WRITTEN), &stems)?;
    for (stem, texts) in &texts {
        for (path, text) in paths(stem).iter().zip(texts) {
            files::write(path, text.as_ref())?;
        }
    }
    Ok(())
}
