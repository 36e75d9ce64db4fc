//! Rows as the files hold them, before anything is fitted.

use std::path::Path;

use fl_core::data::PADDING;
use fl_core::{Error, Result};

use crate::limits;
use crate::names::{Names, Tags};
use crate::notes::Notes;

/// The numbers of all rows, one row after another.
#[derive(Debug)]
pub enum Values {
    /// Eight-bit data, which takes a quarter of the memory this way.
    Bytes(Vec<u8>),
    /// NaN stands for a missing value.
    Floats(Vec<f32>),
}

impl Default for Values {
    fn default() -> Self {
        Self::Floats(Vec::new())
    }
}

/// A column of a table.
#[derive(Debug, Default)]
pub struct Column {
    pub name: String,
    /// If it is categorical, the names that its values are the numbers of.
    pub categories: Option<Names>,
}

/// What readers append to: first the training files, then those for validation and testing.
#[derive(Debug, Default)]
pub struct Samples {
    /// The shape of a row; empty until the first is read.
    pub shape: Vec<usize>,
    /// The shape in which a model gets a row whose numbers are each scaled apart.
    pub view: Option<Vec<usize>>,
    pub values: Values,
    pub labels: Tags,
    /// Whether a row may have no label, and then has [`PADDING`].
    pub may_lack_labels: bool,
    /// Empty if the files name no clients.
    pub owners: Tags,
    /// Where the rows of each file end, if a file may be a client's.
    pub file_ends: Vec<usize>,
    /// Empty unless the rows are those of a table.
    pub columns: Vec<Column>,
    /// The value of a white pixel, if it is not 255.
    pub white: Option<u8>,
    pub notes: Notes,
}

impl Samples {
    /// No rows yet, but only those of this shape and type may follow.
    pub fn of_shape(shape: &[usize], view: &Option<Vec<usize>>, eight_bit: bool) -> Result<Self> {
        let mut samples = Self {
            view: view.clone(),
            ..Self::default()
        };
        match eight_bit {
            true => samples.bytes(0, shape).map(drop)?,
            false => samples.floats(0, shape).map(drop)?,
        }
        Ok(samples)
    }

    pub fn len(&self) -> usize {
        self.labels.of_row.len()
    }

    /// The numbers in one row.
    pub fn width(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_image(&self) -> bool {
        self.shape.len() == 3
    }

    /// The values of a table's column in these `rows` that are not missing.
    pub fn column(&self, rows: &[u32], index: usize) -> impl Iterator<Item = f32> {
        let width = self.width();
        let value = move |&row: &u32| match &self.values {
            Values::Bytes(values) => values[row as usize * width + index].into(),
            Values::Floats(values) => values[row as usize * width + index],
        };
        rows.iter().map(value).filter(|value| !value.is_nan())
    }

    /// Marks the end of a file that may be a client's, and so must not vanish for want of rows.
    pub fn end_file(&mut self, path: &Path) -> Result<()> {
        if self.file_ends.last().unwrap_or(&0) == &self.len() {
            return Err(Error::reading(path, "it holds no rows"));
        }
        self.file_ends.push(self.len());
        Ok(())
    }

    /// Turns any 8-bit pixels so far into 16-bit ones, which are held as floats.
    pub fn widen(&mut self) {
        if let Values::Bytes(bytes) = &self.values {
            self.values = Values::Floats(bytes.iter().map(|&it| f32::from(it) * 257.0).collect());
        }
    }

    /// Checks that `rows` more rows of `shape` may follow. The first rows settle shape and type.
    fn admit(&mut self, rows: usize, shape: &[usize], empty: Values) -> Result<&mut Values> {
        limits::values(self.len().saturating_add(rows), shape)?;
        if self.shape.is_empty() {
            (self.shape, self.values) = (shape.into(), empty);
        } else if self.shape != shape {
            return Err(Error::input(format!(
                "its rows have shape {shape:?}, but those before have {:?}",
                self.shape
            )));
        }
        Ok(&mut self.values)
    }

    /// Where to append `rows` rows of bytes.
    pub fn bytes(&mut self, rows: usize, shape: &[usize]) -> Result<&mut Vec<u8>> {
        match self.admit(rows, shape, Values::Bytes(Vec::new()))? {
            Values::Bytes(bytes) => Ok(bytes),
            Values::Floats(_) => Err(Error::input("it is 8-bit, but the training data is not")),
        }
    }

    /// Where to append `rows` rows of floats.
    pub fn floats(&mut self, rows: usize, shape: &[usize]) -> Result<&mut Vec<f32>> {
        match self.admit(rows, shape, Values::default())? {
            Values::Floats(floats) => Ok(floats),
            Values::Bytes(_) => Err(Error::input("the training data is 8-bit, but it is not")),
        }
    }

    /// Appends the labels of `rows` rows that have none.
    pub fn push_unlabelled(&mut self, rows: usize) {
        self.labels.of_row.resize(self.len() + rows, PADDING);
    }

    /// Appends labels of a set that has the classes below `classes`, whether or not all occur.
    pub fn push_numbered(&mut self, labels: &[u8], classes: usize) -> Result<()> {
        for class in 0..classes {
            self.labels.names.add(&class.to_string());
        }
        if let Some(row) = labels.iter().position(|&it| usize::from(it) >= classes) {
            return Err(Error::input(format!(
                "row {row} has the label {}, but there are {classes} classes",
                labels[row]
            )));
        }
        (self.labels.of_row).extend(labels.iter().map(|&label| u32::from(label)));
        Ok(())
    }
}
