//! NumPy's `.npz`: a zip of arrays.

mod npy;

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fl_core::data::{Artifacts, Data, Dataset, Sites, Source};
use fl_core::{ClientId, Error, Result, Stream};
use npy::Array;
use zip::ZipArchive;

use crate::dense::{self, Augment, Dense, Reader, Samples};
use crate::files::{self, damaged, listed, quoted};
use crate::holdout::Parts;
use crate::json;
use crate::names::canonical;

type Archive = ZipArchive<BufReader<File>>;

fl_core::choice! {
    /// Where an image's channels are.
    pub enum Channels {
        /// `[rows, channels, height, width]`, as in PyTorch.
        First = "first",
        /// `[rows, height, width, channels]`, as in Keras.
        Last = "last",
    }
}

fl_core::settings! {
    /// Arrays saved by `numpy.savez` or `numpy.savez_compressed`.
    pub struct Npz with (dense: Dense) {
        /// One file, or a folder or pattern with a file for each client.
        path: Option<PathBuf> = None;
        /// The name of the array of inputs.
        x: String = "x".into();
        /// The name of the array of labels.
        y: String = "y".into();
        /// The name of the array of clients. By default "client", if it is there.
        client: Option<String> = None;
        /// Where the channels of images are. By default last if that axis has 1, 3 or 4 entries
        /// and the first has more than 4.
        channels: Option<Channels> = None;
        /// How training images are varied.
        augment: Augment = Augment::None;
    }
}

impl Source for Npz {
    fn load(&self, stream: &Stream) -> Result<Data> {
        let files = Parts::whole(files::required(&self.path)?);
        self.dense.load(&mut &*self, files, stream)
    }

    fn load_unseen(&self, path: &Path, saved: &Artifacts) -> Result<Arc<dyn Dataset>> {
        dense::load_unseen(&mut &*self, path, saved)
    }

    fn sites(&self) -> Option<&dyn Sites> {
        Some(self)
    }
}

impl Sites for Npz {
    fn summarise(&self, path: &Path, client: ClientId, stream: &Stream) -> Result<Vec<u8>> {
        json::encode(&self.dense.summarise(&mut &*self, (path, client), stream)?)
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
    fn read(&mut self, path: &Path, into: &mut Samples) -> Result<()> {
        let paths = files::expand(path, &["npz"], &mut into.notes)?;
        let training = into.shape.is_empty();
        for (path, name) in paths.iter().zip(files::distinct_names(&paths)) {
            let owner = (paths.len() > 1).then_some(&*name);
            let read = self.read_file(path, training, owner, into);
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
    fn read_file(
        &self,
        path: &Path,
        training: bool,
        owner: Option<&str>,
        into: &mut Samples,
    ) -> Result<()> {
        let file = BufReader::new(File::open(path).map_err(Error::input)?);
        let mut archive = ZipArchive::new(file).map_err(|cause| {
            Error::input(format!("it is no npz file, or it is cut off: {cause}"))
        })?;
        let rows = with_array(&mut archive, &self.x, |x| self.inputs(x, into))?;
        let label = |text: &str| into.labels.push(&canonical(text));
        with_array(&mut archive, &self.y, |y| tags(y, rows, label))?;
        let client = self.client.as_deref().unwrap_or("client");
        let named = archive.index_for_name(&format!("{client}.npy")).is_some();
        if training && (named || self.client.is_some()) {
            let owner = |text: &str| into.owners.push(text);
            with_array(&mut archive, client, |it| tags(it, rows, owner))?;
        } else if let Some(owner) = owner {
            (0..rows).for_each(|_| into.owners.push(owner));
        }
        Ok(())
    }

    /// Appends the inputs, with channels first, and gives the number of rows.
    fn inputs(&self, x: &mut Array<impl Read>, into: &mut Samples) -> Result<usize> {
        let stored = x.shape.clone();
        let mut axes: Vec<usize> = (0..stored.len()).collect();
        let shape = match (&stored[1..], self.channels) {
            ([], _) => vec![1],
            (&[features], _) => vec![features],
            (&[height, width], _) => vec![1, height, width],
            (&[height, width, channels], Some(Channels::Last))
            | (&[height @ (5..), width, channels @ (1 | 3 | 4)], None) => {
                into.note(format!("The images have {channels} channels, stored last."));
                axes = vec![0, 3, 1, 2];
                vec![channels, height, width]
            }
            (shape @ [_, _, _], _) => shape.into(),
            _ => {
                return Err(Error::input(format!(
                    "its shape {stored:?} has over 4 axes"
                )));
            }
        };
        let rows = stored[0];
        if x.eight_bit && shape.len() == 3 {
            let values = into.bytes(rows, &shape)?;
            let start = values.len();
            x.bytes(values)?;
            transpose(&mut values[start..], &stored, x.fortran, &axes);
            return Ok(rows);
        }
        let values = into.floats(rows, &shape)?;
        let start = values.len();
        x.floats(values)?;
        let values = &mut values[start..];
        transpose(values, &stored, x.fortran, &axes);
        match values.iter().position(|value| !value.is_finite()) {
            None => Ok(rows),
            Some(at) => Err(Error::input(format!(
                "row {}, value {} is {} as a 32-bit float; inputs must be finite",
                at / (values.len() / rows),
                at % (values.len() / rows),
                values[at]
            ))),
        }
    }
}

/// Opens the array `name` for `read`, whose errors then name it.
fn with_array<T>(
    archive: &mut Archive,
    name: &str,
    read: impl FnOnce(&mut Array<&mut dyn Read>) -> Result<T>,
) -> Result<T> {
    let Some(index) = archive.index_for_name(&format!("{name}.npy")) else {
        let names = archive.file_names().flatten();
        let names = listed(names.map(|name| name.trim_end_matches(".npy").to_owned()));
        return Err(Error::input(format!(
            "it has no array {}, only {names}; data.x, data.y and data.client name the arrays",
            quoted(name)
        )));
    };
    let open = || {
        let mut entry = archive.by_index(index).map_err(damaged)?;
        read(&mut Array::open(&mut entry as &mut dyn Read)?)
    };
    open().map_err(|cause| cause.at(format!("array {}", quoted(name))))
}

/// Reads an array that has a label or a client for each of `rows` rows.
fn tags(array: &mut Array<impl Read>, rows: usize, mut push: impl FnMut(&str)) -> Result<()> {
    if array.shape != [rows] && array.shape != [rows, 1] {
        return Err(Error::input(format!(
            "its shape is {:?}, but it must hold one value for each of {rows} rows",
            array.shape
        )));
    }
    let (mut row, mut invalid) = (0, None);
    array.texts(|text| {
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

/// Rearranges an array of shape `stored` into C order, with its axes in the order `axes`.
fn transpose<T: Copy>(values: &mut [T], stored: &[usize], fortran: bool, axes: &[usize]) {
    if !fortran && axes.is_sorted() {
        return;
    }
    let stride = |axis: usize| -> usize {
        match fortran {
            true => stored[..axis].iter().product(),
            false => stored[axis + 1..].iter().product(),
        }
    };
    let mut offsets = vec![0];
    for &axis in &axes[1..] {
        let steps = |start: usize| (0..stored[axis]).map(move |at| start + at * stride(axis));
        offsets = offsets.into_iter().flat_map(steps).collect();
    }
    // In C order a row's values stay within it, so only a row need be copied at a time.
    let whole = if fortran { values.to_vec() } else { Vec::new() };
    for (index, row) in values.chunks_exact_mut(offsets.len()).enumerate() {
        let own = row.to_vec();
        let source = if fortran { &whole[index..] } else { &own };
        (row.iter_mut().zip(&offsets)).for_each(|(value, &at)| *value = source[at]);
    }
}
