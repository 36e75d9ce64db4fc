//! An array of inputs as rows: vectors, images, or windows of sensors' readings.

use std::io::Read;

use fl_core::{Error, Result};

use super::npy::Array;
use super::{Augment, Channels, Grid, Npz};
use crate::dense::Samples;

impl Npz {
    /// Whether rows of `height` by `width` are windows, whose values are then each scaled apart.
    /// That is right whichever of the two axes the sensors lie on.
    fn is_window(&self, [height, width]: [usize; 2], eight_bit: bool, into: &mut Samples) -> bool {
        const MISTAKE: &str = "gave all the sensors of a window one scale, as if it were an image";
        if let Some(grid) = self.grid {
            return grid == Grid::Window;
        } else if eight_bit || self.augment != Augment::None {
            return false;
        }
        let is_narrow = height.max(width) >= 2 * height.min(width);
        let is_window = is_narrow && self.revision.corrects(MISTAKE, &mut into.notes);
        into.notes.add(match is_window {
            true => "The rows are windows of sensors, each scaled apart; see data.grid.",
            false => "The rows are grey images, with one scale; for sensors, see data.grid.",
        });
        is_window
    }

    /// Appends the inputs, with channels first, and gives the number of rows.
    pub(super) fn inputs(&self, x: &mut Array<impl Read>, into: &mut Samples) -> Result<usize> {
        let stored = x.shape.clone();
        let mut axes: Vec<usize> = (0..stored.len()).collect();
        let shape = match (&stored[1..], self.channels) {
            ([], _) => vec![1],
            (&[features], _) => vec![features],
            (&[height, width], _) if self.is_window([height, width], x.eight_bit, into) => {
                into.view = Some(vec![1, height, width]);
                vec![height * width]
            }
            (&[height, width], _) => vec![1, height, width],
            (&[height, width, channels], Some(Channels::Last))
            | (&[height @ (5..), width, channels @ (1 | 3 | 4)], None) => {
                into.notes
                    .add(format!("The images have {channels} channels, stored last."));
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
            None => {
                if self.grid.is_none() && stored.len() == 3 && is_lopsided(values, &shape) {
                    into.notes.warn(
                        "the rows are scaled as images, but some of their lines or columns vary a \
                         thousand times less than others. If those are sensors, set data.grid to \
                         \"window\".",
                    );
                }
                Ok(rows)
            }
            Some(at) => Err(Error::input(format!(
                "row {}, value {} is {} as a 32-bit float; inputs must be finite",
                at / (values.len() / rows),
                at % (values.len() / rows),
                values[at]
            ))),
        }
    }
}

/// Whether one scale for these images would flatten a line or a column of them that does vary.
fn is_lopsided(values: &[f32], shape: &[usize]) -> bool {
    let &[_, height, width] = shape else {
        return false;
    };
    let mut ranges = vec![(f32::MAX, f32::MIN); height + width + 1];
    // The first thousand show it as well as all would.
    for (at, &value) in values.iter().take(1000 * height * width).enumerate() {
        for index in [0, 1 + at / width % height, 1 + height + at % width] {
            ranges[index] = (ranges[index].0.min(value), ranges[index].1.max(value));
        }
    }
    let spans: Vec<f32> = ranges.iter().map(|(least, most)| most - least).collect();
    spans
        .iter()
        .any(|&span| span > 0.0 && span * 1000.0 < spans[0])
}

/// Rearranges an array of shape `stored` into C order, with its axes in the order `axes`.
pub fn transpose<T: Copy>(values: &mut [T], stored: &[usize], fortran: bool, axes: &[usize]) {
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
