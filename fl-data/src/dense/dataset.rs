//! Rows that are stored as the files hold them, and scaled as they are read.

use std::sync::{Arc, OnceLock};

use fl_core::Stream;
use fl_core::data::{Dataset, Input, Schema};

use super::fit::{Feature, Fitted, Scale};
use super::samples::{Samples, Values};

fl_core::choice! {
    /// How training images are varied.
    pub enum Augment {
        /// Not at all.
        None = "none",
        /// Padded with 4 black pixels on each side, and cropped to size at a random place.
        Crop = "crop",
        /// Mirrored left to right, half of the time.
        Flip = "flip",
        /// Both.
        CropFlip = "crop-flip",
    }
}

const PADDING: usize = 4;

/// The one copy of the rows, which the training, validation and test sets share.
pub struct Store {
    schema: Schema,
    values: Values,
    labels: Vec<u32>,
    width: usize,
    fitted: Fitted,
    augment: Augment,
    hash: OnceLock<blake3::Hash>,
}

impl Store {
    /// `samples` must have been [renumbered](Fitted::renumber).
    pub fn new(samples: Samples, fitted: Fitted, augment: Augment) -> Arc<Self> {
        Arc::new(Self {
            schema: Schema::new(Input::Features(fitted.input_shape()), fitted.classes.len()),
            width: samples.width(),
            values: samples.values,
            labels: samples.labels.of_row,
            fitted,
            augment,
            hash: OnceLock::new(),
        })
    }

    pub fn select(self: &Arc<Self>, rows: Vec<u32>) -> Arc<dyn Dataset> {
        let store = self.clone();
        Arc::new(Selection { store, rows })
    }

    /// Writes the row at `start`, first varied by draws from `stream` if there is one.
    fn write<T>(&self, values: &[T], start: usize, out: &mut [f32], stream: Option<&mut Stream>)
    where
        T: Copy + Default + Into<f32>,
    {
        let row = &values[start..][..self.width];
        match (stream, &self.fitted.shape[..]) {
            (Some(stream), &[_, height, width]) if self.augment != Augment::None => {
                self.scale(&vary(row, height, width, self.augment, stream), out);
            }
            _ => self.scale(row, out),
        }
    }

    fn scale<T: Copy + Into<f32>>(&self, row: &[T], out: &mut [f32]) {
        let features = &self.fitted.features;
        let mut at = 0;
        for (feature, span) in features.iter().zip(row.chunks(row.len() / features.len())) {
            match *feature {
                Feature::Number {
                    subtract,
                    divide,
                    fill,
                } => {
                    for (out, &value) in out[at..][..span.len()].iter_mut().zip(span) {
                        let value: f32 = value.into();
                        *out = (if value.is_nan() { fill } else { value } - subtract) / divide;
                    }
                    at += span.len();
                }
                Feature::Category { ref categories } => {
                    let position: f32 = span[0].into();
                    out[at..][..categories.len()].fill(0.0);
                    if !position.is_nan() {
                        out[at + position as usize] = 1.0;
                    }
                    at += categories.len();
                }
            }
        }
        if self.fitted.scale == Scale::Rows {
            let sum: f32 = out.iter().map(|value| value.abs()).sum();
            if sum > 0.0 {
                out.iter_mut().for_each(|value| *value /= sum);
            }
        }
    }

    fn read(&self, row: u32, out: &mut [f32], stream: Option<&mut Stream>) {
        let start = row as usize * self.width;
        match &self.values {
            Values::Bytes(values) => self.write(values, start, out, stream),
            Values::Floats(values) => self.write(values, start, out, stream),
        }
    }

    fn hash(&self) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new();
        hasher.update(match &self.values {
            Values::Bytes(values) => values,
            Values::Floats(values) => bytemuck::cast_slice(values),
        });
        hasher.update(bytemuck::cast_slice(&self.labels));
        hasher.update(&serde_json::to_vec(&(&self.fitted, self.augment)).unwrap_or_default());
        hasher.finalize()
    }
}

/// Crops and flips before scaling, so that the padding is black as in torchvision.
fn vary<T: Copy + Default>(
    image: &[T],
    height: usize,
    width: usize,
    augment: Augment,
    stream: &mut Stream,
) -> Vec<T> {
    let mut offset = || match augment {
        Augment::Flip => PADDING,
        _ => stream.below(2 * PADDING + 1),
    };
    let (top, left) = (offset(), offset());
    let flip = augment != Augment::Crop && stream.below(2) == 1;
    let (from, to) = (left.saturating_sub(PADDING), PADDING.saturating_sub(left));
    let count = width.saturating_sub(from + to);
    let mut varied = vec![T::default(); image.len()];
    for (line, out) in varied.chunks_exact_mut(width).enumerate() {
        if count > 0 && (PADDING..PADDING + height).contains(&(line % height + top)) {
            let source = &image[(line + top - PADDING) * width..];
            out[to..][..count].copy_from_slice(&source[from..][..count]);
        }
        if flip {
            out.reverse();
        }
    }
    varied
}

struct Selection {
    store: Arc<Store>,
    rows: Vec<u32>,
}

impl Dataset for Selection {
    fn schema(&self) -> &Schema {
        &self.store.schema
    }

    fn len(&self) -> usize {
        self.rows.len()
    }

    fn input(&self, row: usize, out: &mut [f32]) {
        self.store.read(self.rows[row], out, None);
    }

    fn augment(&self, row: usize, out: &mut [f32], stream: &mut Stream) {
        self.store.read(self.rows[row], out, Some(stream));
    }

    fn labels(&self, row: usize, out: &mut [u32]) {
        out[0] = self.store.labels[self.rows[row] as usize];
    }

    fn fingerprint(&self) -> [u8; 32] {
        let key = self.store.hash.get_or_init(|| self.store.hash());
        blake3::keyed_hash(key.as_bytes(), bytemuck::cast_slice(&self.rows)).into()
    }
}
