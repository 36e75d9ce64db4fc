//! The one path that all rows of numbers take: read, hold out, fit on the rest, and scale.
//!
//! Rows are held out and summarised file by file, so that clients who each read only their own
//! file arrive at the same numbers as one process that reads them all.

mod dataset;
mod disclosure;
mod fit;
mod samples;
mod summary;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use dataset::Augment;
use dataset::Store;
pub use disclosure::Doubts;
use fit::Fitted;
pub use fit::{Missing, Scale};
use fl_core::data::{Artifacts, Data, Dataset, Owners, PADDING};
use fl_core::{ClientId, Error, Result, Stream};
pub use samples::{Column, Samples, Values};
pub use summary::Summary;

use crate::holdout::{HeldOut, Plan, Withheld};
use crate::names::Tags;
use crate::notes::Notes;
use crate::parts::{Part, Parts};
use crate::{json, overlap};

fl_core::settings! {
    /// The keys that all images and tables share.
    pub struct Dense with (held_out: HeldOut) {
        /// How inputs are scaled, as fitted on the training rows. By default "unit" for images
        /// and "standard" for tables.
        scale: Option<Scale> = None;
    }
}

/// A format of files.
pub trait Reader {
    /// Where each part of the data at `path` is.
    fn parts(&self, path: &Path, _notes: &mut Notes) -> Result<Parts<Vec<PathBuf>>> {
        Ok(Parts::whole(path))
    }

    /// Appends the rows at `paths`; where those hold several parts, the rows of `part`.
    fn read(&mut self, paths: &[PathBuf], part: Part, into: &mut Samples) -> Result<()>;

    /// Called once all files are read, to check or note what concerns them all.
    fn finish(&mut self, _samples: &mut Samples) -> Result<()> {
        Ok(())
    }

    /// What takes the place of missing values.
    fn missing(&self) -> Missing {
        Missing::Error
    }

    /// How training images are varied.
    fn augment(&self) -> Augment {
        Augment::None
    }
}

/// Reads `paths`, which must hold rows if there are any, and gives the numbers of those rows.
fn append(
    reader: &mut impl Reader,
    paths: &[PathBuf],
    part: Part,
    into: &mut Samples,
) -> Result<Vec<u32>> {
    let start = into.len();
    if let Some(path) = paths.first() {
        reader.read(paths, part, into)?;
        if into.len() == start {
            return Err(Error::reading(path, "it holds no rows"));
        }
    }
    Ok((start as u32..into.len() as u32).collect())
}

/// Reads the files for testing and validation, which are the last.
fn append_rest(
    reader: &mut impl Reader,
    plan: &Plan,
    into: &mut Samples,
) -> Result<Parts<Vec<u32>>> {
    let test = append(reader, &plan.files.test, Part::Test, into)?;
    let validation = append(reader, &plan.files.validation, Part::Validation, into)?;
    reader.finish(into)?;
    Ok(Parts {
        train: Vec::new(),
        validation,
        test,
    })
}

/// Makes sets of these `rows` of `samples`.
fn assemble(
    mut samples: Samples,
    fitted: Fitted,
    rows: Parts<Vec<u32>>,
    augment: Augment,
) -> Result<Data> {
    if samples.len() > 0 && !fitted.suits(&samples) {
        let cause = "it is damaged: its features are not those of the data";
        return Err(Error::reading(Fitted::ARTIFACT.as_ref(), cause));
    }
    fitted.renumber(&mut samples)?;
    let mut artifacts = Artifacts::new();
    json::save(&mut artifacts, Fitted::ARTIFACT, &fitted)?;
    let (notes, class_names) = (std::mem::take(&mut samples.notes), fitted.classes.clone());
    let store = Store::new(samples, fitted, augment);
    let select = |rows: Vec<u32>| (!rows.is_empty()).then(|| store.select(rows));
    let mut data = Data::new(store.select(rows.train));
    (data.test, data.validation) = (select(rows.test), select(rows.validation));
    (data.class_names, data.artifacts) = (class_names, artifacts);
    notes.pass_to(&mut data);
    Ok(data)
}

/// The owners of the rows `train`, if each of the `count` rows in the training files has one.
fn owners_of(tags: &Tags, count: usize, train: &[u32]) -> Option<Owners> {
    (tags.of_row.len() == count).then(|| {
        let of_row = train.iter().map(|&row| tags.of_row[row as usize]);
        Owners::new(of_row.collect(), tags.names.list().into())
    })
}

/// Makes all of `samples` training rows.
pub fn prepare_all(mut samples: Samples, scale: Scale, fill: Missing) -> Result<Data> {
    let train: Vec<u32> = (0..samples.len() as u32).collect();
    let mut fitted = Fitted::new(
        Summary::new(&samples, &train, scale),
        &mut samples,
        scale,
        fill,
    )?;
    if fill == Missing::Median {
        fitted.fill_with_medians(&samples, &train);
    }
    let owners = owners_of(&samples.owners, train.len(), &train);
    let rows = Parts {
        train,
        ..Parts::default()
    };
    let mut data = assemble(samples, fitted, rows, Augment::None)?;
    data.owners = owners;
    Ok(data)
}

impl Dense {
    fn scale(&self, samples: &Samples) -> Scale {
        self.scale.unwrap_or(match samples.is_image() {
            true => Scale::Unit,
            false => Scale::Standard,
        })
    }

    /// Fits on `summary`, with any classes and kinds of column that only `samples` shows.
    fn fit(&self, mut summary: Summary, samples: &mut Samples, fill: Missing) -> Result<Fitted> {
        let scale = self.scale(samples);
        summary.absorb(Summary::new(samples, &[], scale))?;
        summary.add_labels(samples);
        if self.scale.is_none() && !(summary.eight_bit && samples.is_image()) {
            let scale = scale.name();
            samples.notes.add(format!(
                "The scale is {scale:?}, fitted on the training rows."
            ));
        }
        Fitted::new(summary, samples, scale, fill)
    }

    /// Loads the data at `path`, in its own parts unless `test` or `validation` say otherwise.
    pub fn load(&self, reader: &mut impl Reader, path: &Path, stream: &Stream) -> Result<Data> {
        let mut samples = Samples::default();
        let plan = self
            .held_out
            .plan(reader.parts(path, &mut samples.notes)?)?;
        let mut data = self.follow(reader, &plan, samples, stream)?;
        overlap::warn(&mut data, &plan.apart());
        Ok(data)
    }

    /// Loads a public set, whose own `files` are known not to repeat one another.
    pub fn load_public(
        &self,
        reader: &mut impl Reader,
        files: Parts<Vec<PathBuf>>,
        stream: &Stream,
    ) -> Result<Data> {
        let plan = self.held_out.plan(files)?;
        let mut data = self.follow(reader, &plan, Samples::default(), stream)?;
        if !self.held_out.named().is_empty() {
            overlap::warn(&mut data, &plan.apart());
        }
        Ok(data)
    }

    fn follow(
        &self,
        reader: &mut impl Reader,
        plan: &Plan,
        mut samples: Samples,
        stream: &Stream,
    ) -> Result<Data> {
        let count = append(reader, &plan.files.train, Part::Train, &mut samples)?.len();
        let owners = std::mem::take(&mut samples.owners);
        let mut ends = std::mem::take(&mut samples.file_ends);
        if ends.is_empty() {
            ends.push(count);
        }
        let mut rows = append_rest(reader, plan, &mut samples)?;

        let (mut withheld, mut summary) = (Withheld::default(), None::<Summary>);
        for (file, end) in ends.into_iter().enumerate() {
            let count = end - withheld.rows as usize;
            let train = withheld.append(&Withheld::draw(plan, count, file, stream));
            let own = Summary::new(&samples, &train, self.scale(&samples));
            match &mut summary {
                Some(summary) => summary.absorb(own)?,
                None => summary = Some(own),
            }
            rows.train.extend(train);
        }
        rows.test.extend(&withheld.test);
        rows.validation.extend(&withheld.validation);

        let summary = summary.ok_or_else(|| Error::failed("no file was read"))?;
        let fitted = self.fit(summary, &mut samples, reader.missing());
        let mut fitted = fitted.map_err(|cause| cause.at(plan.files.train[0].display()))?;
        if reader.missing() == Missing::Median {
            fitted.fill_with_medians(&samples, &rows.train);
        }
        let owners = owners_of(&owners, count, &rows.train);
        let mut data = assemble(samples, fitted, rows, reader.augment())?;
        data.owners = owners;
        if !withheld.is_empty() {
            json::save(&mut data.artifacts, Withheld::ARTIFACT, &withheld)?;
        }
        Ok(data)
    }

    /// Reads the one file of `client`, and holds out its share.
    fn read_site(
        &self,
        reader: &mut impl Reader,
        (path, client): (&Path, ClientId),
        samples: &mut Samples,
        stream: &Stream,
    ) -> Result<Parts<Vec<u32>>> {
        let mut plan = self
            .held_out
            .plan(reader.parts(path, &mut samples.notes)?)?;
        // A file that a key names is the coordinator's.
        (self.held_out.named().into_iter()).for_each(|part| plan.files[part].clear());
        let count = append(reader, &plan.files.train, Part::Train, samples)?.len();
        if samples.owners.names.list().len() > 1 {
            return Err(Error::reading(path, "it must hold one client's rows alone"));
        }
        let mut rows = append_rest(reader, &plan, samples)?;
        let withheld = Withheld::draw(&plan, count, client.index(), stream);
        rows.train = withheld.kept();
        rows.validation.extend(withheld.validation);
        rows.test.extend(withheld.test);
        Ok(rows)
    }

    /// See [`Sites::summarise`](fl_core::data::Sites::summarise).
    pub fn summarise(
        &self,
        reader: &mut impl Reader,
        site: (&Path, ClientId),
        stream: &Stream,
    ) -> Result<Summary> {
        let mut samples = Samples::default();
        let rows = self.read_site(reader, site, &mut samples, stream)?;
        let mut summary = Summary::new(&samples, &rows.train, self.scale(&samples));
        summary.add_labels(&samples);
        summary.doubts.features = disclosure::identifying_features(&samples);
        Ok(summary)
    }

    /// Whether over half of a client's rows are held out.
    pub fn holds_out_most(&self) -> Result<bool> {
        let plan = self.held_out.plan(Parts::default())?;
        Ok(plan.test + plan.validation > 0.5)
    }

    /// See [`Sites::agree`](fl_core::data::Sites::agree).
    pub fn agree(&self, reader: &mut impl Reader, summaries: Vec<Summary>) -> Result<Data> {
        if reader.missing() == Missing::Median {
            let cause = "a median needs all the rows in one place; use \"mean\"";
            return Err(Error::input(cause).at("data.missing"));
        }
        let summary = Summary::merge(summaries)?;
        let mut samples = Samples::of_shape(&summary.shape, &summary.view, summary.eight_bit)?;
        let rows = append_rest(reader, &self.held_out.plan(Parts::default())?, &mut samples)?;
        let fitted = self.fit(summary, &mut samples, reader.missing())?;
        assemble(samples, fitted, rows, reader.augment())
    }

    /// See [`Sites::load_site`](fl_core::data::Sites::load_site).
    pub fn load_site(
        &self,
        reader: &mut impl Reader,
        site: (&Path, ClientId),
        agreed: &Artifacts,
        stream: &Stream,
    ) -> Result<Data> {
        let fitted: Fitted = json::restore(agreed, Fitted::ARTIFACT)?;
        let mut samples = Samples::of_shape(&fitted.shape, &fitted.view, fitted.eight_bit)?;
        let rows = self.read_site(reader, site, &mut samples, stream)?;
        let data = assemble(samples, fitted, rows, reader.augment());
        let mut data = data.map_err(|cause| cause.at(site.0.display()))?;
        data.artifacts.clone_from(agreed);
        Ok(data)
    }
}

/// Reads a new file, and prepares it as the run that saved `saved` prepared its own.
pub fn load_unseen(
    reader: &mut impl Reader,
    path: &Path,
    saved: &Artifacts,
) -> Result<Arc<dyn Dataset>> {
    load_new(reader, path, saved, false)
}

/// As [`load_unseen`], but the rows need no labels.
pub fn load_for_server(
    reader: &mut impl Reader,
    path: &Path,
    saved: &Artifacts,
) -> Result<Arc<dyn Dataset>> {
    load_new(reader, path, saved, true)
}

fn load_new(
    reader: &mut impl Reader,
    path: &Path,
    saved: &Artifacts,
    may_lack_labels: bool,
) -> Result<Arc<dyn Dataset>> {
    let fitted: Fitted = json::restore(saved, Fitted::ARTIFACT)?;
    let mut samples = Samples::of_shape(&fitted.shape, &fitted.view, fitted.eight_bit)?;
    for class in &fitted.classes {
        samples.labels.names.add(class);
    }
    samples.may_lack_labels = may_lack_labels;
    // What is said of parts is about training on them.
    let own = reader.parts(path, &mut Notes::default())?;
    let paths = if own.test.is_empty() {
        own.train
    } else {
        samples.notes.add(format!(
            "Of {}, only the test part is read.",
            path.display()
        ));
        own.test
    };
    let rows = Parts {
        train: append(reader, &paths, Part::Test, &mut samples)?,
        ..Parts::default()
    };
    reader.finish(&mut samples)?;
    let unlabelled = samples
        .labels
        .of_row
        .iter()
        .filter(|&&it| it == PADDING)
        .count();
    if unlabelled > 0 {
        samples.notes.add(format!(
            "In {}, {unlabelled} row(s) have no label.",
            path.display()
        ));
    }
    let data = assemble(samples, fitted, rows, Augment::None);
    let data = data.map_err(|cause| cause.at(path.display()))?;
    data.report();
    Ok(data.train)
}
