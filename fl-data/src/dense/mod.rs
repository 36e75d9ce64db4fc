//! The one path that all rows of numbers take: read, hold out, fit on the rest, and scale.

mod dataset;
mod fit;
mod samples;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use dataset::Augment;
use dataset::Store;
use fit::Fitted;
pub use fit::{Missing, Scale};
use fl_core::data::{Artifacts, Data, Dataset, Owners};
use fl_core::{Error, Result, Stream};
pub use samples::{Column, Samples};

use crate::holdout::{HeldOut, Parts, Withheld};
use crate::json;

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
    /// Appends the rows at `path`.
    fn read(&mut self, path: &Path, into: &mut Samples) -> Result<()>;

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

/// Reads `paths`, each of which must hold rows, and gives the numbers of those rows.
fn append(reader: &mut impl Reader, paths: &[PathBuf], into: &mut Samples) -> Result<Vec<u32>> {
    let start = into.len();
    for path in paths {
        let before = into.len();
        reader.read(path, into)?;
        if into.len() == before {
            return Err(Error::reading(path, "it holds no rows"));
        }
    }
    Ok((start as u32..into.len() as u32).collect())
}

impl Dense {
    /// Loads data that comes as `files`, unless `test` or `validation` say otherwise.
    pub fn load(
        &self,
        reader: &mut impl Reader,
        files: Parts<Vec<PathBuf>>,
        stream: &Stream,
    ) -> Result<Data> {
        let plan = self.held_out.plan(files)?;
        let mut samples = Samples::default();
        let rows = append(reader, &plan.files.train, &mut samples)?.len();
        let owners = std::mem::take(&mut samples.owners);
        let mut test = append(reader, &plan.files.test, &mut samples)?;
        let mut validation = append(reader, &plan.files.validation, &mut samples)?;
        reader.finish(&mut samples)?;

        let withheld = Withheld::draw(&plan, rows, stream)?;
        let train = withheld.kept();
        test.extend(&withheld.test);
        validation.extend(&withheld.validation);
        let mut artifacts = Artifacts::new();
        if !withheld.is_empty() {
            json::save(&mut artifacts, Withheld::ARTIFACT, &withheld)?;
        }

        let scale = self.scale.unwrap_or(match samples.is_image() {
            true => Scale::Unit,
            false => Scale::Standard,
        });
        let fitted = Fitted::new(&mut samples, &train, scale, reader.missing());
        let fitted = fitted.map_err(|cause| cause.at(plan.files.train[0].display()))?;
        fitted.renumber(&mut samples)?;
        json::save(&mut artifacts, Fitted::ARTIFACT, &fitted)?;
        if self.scale.is_none() && !(fitted.eight_bit && samples.is_image()) {
            let scale = scale.name();
            samples.note(format!(
                "The scale is {scale:?}, fitted on the training rows."
            ));
        }

        let owners = (owners.of_row.len() == rows).then(|| {
            let of_row = train.iter().map(|&row| owners.of_row[row as usize]);
            Owners::new(of_row.collect(), owners.names.list().into())
        });
        let (notes, class_names) = (std::mem::take(&mut samples.notes), fitted.classes.clone());
        let store = Store::new(samples, fitted, reader.augment());
        let select = |rows: Vec<u32>| (!rows.is_empty()).then(|| store.select(rows));
        let mut data = Data::new(store.select(train));
        (data.test, data.validation, data.owners) = (select(test), select(validation), owners);
        (data.class_names, data.artifacts, data.notes) = (class_names, artifacts, notes);
        Ok(data)
    }
}

/// Reads a new file, and prepares it as the run that saved `saved` prepared its own.
pub fn load_unseen(
    reader: &mut impl Reader,
    path: &Path,
    saved: &Artifacts,
) -> Result<Arc<dyn Dataset>> {
    let fitted: Fitted = json::restore(saved, Fitted::ARTIFACT)?;
    let mut samples = Samples::default();
    match fitted.eight_bit {
        true => samples.bytes(0, &fitted.shape).map(drop)?,
        false => samples.floats(0, &fitted.shape).map(drop)?,
    }
    let rows = append(reader, &[path.into()], &mut samples)?;
    reader.finish(&mut samples)?;
    if !fitted.suits(&samples) {
        let cause = "it is damaged: its features are not those of the data";
        return Err(Error::reading(Fitted::ARTIFACT.as_ref(), cause));
    }
    (fitted.renumber(&mut samples)).map_err(|cause| cause.at(path.display()))?;
    for note in &samples.notes {
        tracing::info!("{note}");
    }
    Ok(Store::new(samples, fitted, Augment::None).select(rows))
}
