//! NumPy's `.npz`: a zip of arrays.

mod arrays;
mod inputs;
mod npy;
mod sensors;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrays::Arrays;
use fl_core::data::{Artifacts, Data, Dataset, Disclosure, Sites, Source};
use fl_core::{ClientId, Error, Result, Stream};
use npy::Array;

use crate::dense::{self, Augment, Dense, Reader, Samples, Summary};
use crate::files::{self, quoted};
use crate::json;
use crate::names::{Tags, canonical};
use crate::notes::Notes;
use crate::parts::{PARTS_MISSED, Part, Parts};
use crate::revision::Revision;

fl_core::choice! {
    /// Where an image's channels are.
    pub enum Channels {
        /// `[rows, channels, height, width]`, as in PyTorch.
        First = "first",
        /// `[rows, height, width, channels]`, as in Keras.
        Last = "last",
    }
}

fl_core::choice! {
    /// What a row with two or three axes is.
    pub enum Grid {
        /// A grey image, whose values share one scale.
        Image = "image",
        /// A window of readings from several sensors, which are scaled apart.
        Window = "window",
    }
}

fl_core::settings! {
    /// Arrays saved by `numpy.savez` or `numpy.savez_compressed`.
    pub struct Npz with (dense: Dense, revision: Revision) {
        /// One file, or a folder or pattern with a file for each client.
        path: Option<PathBuf> = None;
        /// The name of the array of inputs. Names such as x_train and train_images are found too,
        /// with the test and validation arrays that go with them.
        x: String = "x".into();
        /// The name of the array of labels.
        y: String = "y".into();
        /// The name of the array of clients. By default "client", if it is there.
        client: Option<String> = None;
        /// Where the channels of images are. By default last if that axis has 1, 3 or 4 entries
        /// and the first has more than 4.
        channels: Option<Channels> = None;
        /// What a row of an array with three or four axes is. By default a window if it is neither
        /// 8-bit nor augmented, and either has two axes, one at least twice as long as the other,
        /// or has neighbouring lines or columns that differ tenfold in spread or level.
        grid: Option<Grid> = None;
        /// How training images are varied.
        augment: Augment = Augment::None;
    }
}

impl Source for Npz {
    fn load(&self, stream: &Stream) -> Result<Data> {
        self.dense
            .load(&mut &*self, files::required(&self.path)?, stream)
    }

    fn load_unseen(&self, path: &Path, saved: &Artifacts) -> Result<Arc<dyn Dataset>> {
        dense::load_unseen(&mut &*self, path, saved)
    }

    fn load_for_server(&self, path: &Path, saved: &Artifacts) -> Result<Arc<dyn Dataset>> {
        dense::load_for_server(&mut &*self, path, saved)
    }

    fn sites(&self) -> Option<&dyn Sites> {
        Some(self)
    }
}

impl Sites for Npz {
    fn summarise(&self, path: &Path, client: ClientId, stream: &Stream) -> Result<Vec<u8>> {
        json::encode(&self.dense.summarise(&mut &*self, (path, client), stream)?)
    }

    fn disclosure(&self, summary: &[u8]) -> Result<Disclosure> {
        Ok(json::summary::<Summary>(summary)?.disclosure(&self.y, &[]))
    }

    fn agree(&self, summaries: &[Vec<u8>], _: &Stream) -> Result<Data> {
        self.dense.agree(&mut &*self, json::summaries(summaries)?)
    }

    fn load_site(
        &self,
        path: &Path,
        client: ClientId,
        agreed: &Artifacts,
        stream: &Stream,
    ) -> Result<Data> {
        self.dense
            .load_site(&mut &*self, (path, client), agreed, stream)
    }
}

impl Reader for &Npz {
    fn parts(&self, path: &Path, notes: &mut Notes) -> Result<Parts<Vec<PathBuf>>> {
        let mut parts = Parts::find(
            path,
            &[&["npz"]],
            (&self.revision, Parts::whole(path)),
            notes,
        )?;
        let files = files::expand(&parts.train, &["npz"], notes)?;
        for part in [Part::Validation, Part::Test] {
            // A file that cannot be opened is refused when it is read.
            let has_own = |file: &&PathBuf| {
                Arrays::open(file).is_ok_and(|it| self.has_own(&it, part, false, notes))
            };
            let own: Vec<_> = files.iter().filter(has_own).cloned().collect();
            if parts[part].is_empty()
                && !own.is_empty()
                && self.revision.corrects(PARTS_MISSED, notes)
            {
                parts[part] = own;
            }
        }
        Ok(parts)
    }

    fn read(&mut self, paths: &[PathBuf], part: Part, into: &mut Samples) -> Result<()> {
        let paths = files::expand(paths, &["npz"], &mut into.notes)?;
        for (path, name) in paths.iter().zip(files::distinct_names(&paths)) {
            let owner = (paths.len() > 1).then_some(&*name);
            let read = self.read_file(path, part, owner, into);
            read.map_err(|cause| Error::reading(path, cause))?;
            into.end_file(path)?;
        }
        Ok(())
    }

    fn augment(&self) -> Augment {
        self.augment
    }
}

impl Npz {
    /// Whether a file has arrays for `part` beside any for training. Inputs without labels do not
    /// count, unless they are all that there is, or `may_lack_labels`.
    fn has_own(
        &self,
        arrays: &Arrays,
        part: Part,
        may_lack_labels: bool,
        notes: &mut Notes,
    ) -> bool {
        let (own, trained) = (
            arrays.find(&self.x, part),
            arrays.find(&self.x, Part::Train),
        );
        let Some(own) = own.filter(|_| own != trained) else {
            return false;
        };
        let counts =
            may_lack_labels || trained.is_none() || arrays.like(&self.y, Some(part)).is_some();
        if !counts {
            notes.warn(format!(
                "left out the array {}, as no labels are named like it.",
                quoted(own)
            ));
        }
        counts
    }

    /// The names of the arrays of inputs and of labels that `part` has in a file.
    fn names(&self, arrays: &Arrays, mut part: Part, into: &mut Samples) -> [String; 2] {
        const MISTAKE: &str = "scored a file's training arrays in place of its test or validation \
                               arrays";
        let notes = &mut into.notes;
        let is_own = self.has_own(arrays, part, into.may_lack_labels, notes);
        let shown = part.name();
        if !(is_own && self.revision.corrects(MISTAKE, notes)) {
            part = Part::Train;
        }
        let x = arrays.find(&self.x, part).unwrap_or(&self.x);
        let y = match part {
            Part::Train => arrays.find(&self.y, part),
            // Never the training labels, which may even be as many.
            _ => arrays.like(&self.y, Some(part)),
        };
        let y = y.map_or_else(
            || match part {
                Part::Train => self.y.clone(),
                _ => format!("{}_{shown}", self.y),
            },
            Into::into,
        );
        if (x, &y) != (&self.x, &self.y) && arrays.has(&y) {
            let (x, y) = (quoted(x), quoted(&y));
            notes.add(format!("The {shown} arrays are {x} and {y}."));
        }
        [x.into(), y]
    }

    fn read_file(
        &self,
        path: &Path,
        part: Part,
        owner: Option<&str>,
        into: &mut Samples,
    ) -> Result<()> {
        let mut arrays = Arrays::open(path)?;
        let [x, y] = self.names(&arrays, part, into);
        let rows = arrays.read(&x, |x| self.inputs(x, into))?;
        if into.may_lack_labels && !arrays.has(&y) {
            into.push_unlabelled(rows);
            return Ok(());
        }
        let short = !self.revision.is_first();
        arrays.read(&y, |y| match y.shape[..] {
            [count, classes @ (2..)] if count == rows => {
                into.notes
                    .add(format!("The labels are one-hot, in {classes} classes."));
                one_hot(y, classes, &mut into.labels)
            }
            _ => tags(y, rows, short, |text| into.labels.push(&canonical(text))),
        })?;
        let key = self.client.as_deref().unwrap_or("client");
        let client = arrays.find(key, Part::Train).or(self.client.as_deref());
        if let Some(client) = client.filter(|_| part == Part::Train).map(str::to_owned) {
            arrays.read(&client, |it| {
                tags(it, rows, short, |text| into.owners.push(text))
            })?;
        } else if let Some(owner) = owner {
            (0..rows).for_each(|_| into.owners.push(owner));
        }
        Ok(())
    }
}

/// Reads labels that are a 1 among zeros, each in a row of `classes`.
fn one_hot(array: &mut Array<impl Read>, classes: usize, into: &mut Tags) -> Result<()> {
    let mut values = Vec::new();
    array.floats(&mut values)?;
    inputs::transpose(&mut values, &array.shape, array.fortran, &[0, 1]);
    for (row, values) in values.chunks_exact(classes).enumerate() {
        let mut marked = values
            .iter()
            .enumerate()
            .filter(|(_, value)| **value != 0.0);
        let (Some((class, 1.0)), None) = (marked.next(), marked.next()) else {
            return Err(Error::input(format!(
                "its shape is {:?}, but row {row} is not one-hot: a row must have one class",
                array.shape
            )));
        };
        into.push(&class.to_string());
    }
    if !values.is_empty() {
        (0..classes).for_each(|class| _ = into.names.add(&class.to_string()));
    }
    Ok(())
}

/// Reads an array that has a label or a client for each of `rows` rows.
fn tags(
    array: &mut Array<impl Read>,
    rows: usize,
    short: bool,
    mut push: impl FnMut(&str),
) -> Result<()> {
    if array.shape != [rows] && array.shape != [rows, 1] {
        return Err(Error::input(format!(
            "its shape is {:?}, but it must hold one value for each of {rows} rows",
            array.shape
        )));
    }
    let (mut row, mut invalid) = (0, None);
    array.texts(short, |text| {
        match text {
            Some(text) => push(text),
            None => invalid = invalid.or(Some(row)),
        }
        row += 1;
    })?;
    invalid.map_or(Ok(()), |row| {
        Err(Error::input(format!("row {row} is not finite")))
    })
}
