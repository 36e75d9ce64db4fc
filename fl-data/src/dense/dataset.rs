//! Rows that are stored as the files hold them, and scaled as they are read.

use std::sync::{Arc, OnceLock};

use fl_core::Stream;
use fl_core::data::{Augmentation, CropFlip, Dataset, Input, Schema};
use fl_core::runtime::{prefetch_now, quotients};

use super::fit::{Feature, Preprocessing, Scale};
use super::samples::{Samples, Values, row_in_file};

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
pub struct RowStore {
    schema: Schema,
    values: Values,
    labels: Vec<u32>,
    targets: Vec<f32>,
    origins: Vec<[usize; 2]>,
    width: usize,
    fitted: Preprocessing,
    augment: Augment,
    crop_flip: Option<CropFlip>,
    hash: OnceLock<blake3::Hash>,
}

impl RowStore {
    /// `samples` must have been [renumbered](Preprocessing::renumber).
    pub fn new(samples: Samples, fitted: Preprocessing, augment: Augment) -> Arc<Self> {
        let crop_flip = match (augment, &fitted.shape[..]) {
            (Augment::None, _) => None,
            (_, &[_, height, width]) => {
                let padding = if augment == Augment::Flip { 0 } else { PADDING };
                Some(CropFlip::new(
                    [height, width],
                    padding,
                    augment != Augment::Crop,
                    Vec::new(),
                ))
            }
            _ => None,
        };
        Arc::new(Self {
            crop_flip,
            schema: Schema::new(Input::Features(fitted.input_shape()), fitted.classes.len())
                .with_labels(fitted.labels),
            width: samples.width(),
            values: samples.values,
            labels: samples.labels.of_row,
            targets: samples.targets,
            origins: samples.origins,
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
        match (stream, &self.crop_flip) {
            (Some(stream), Some(how)) => self.scale(&vary(row, how, stream), out),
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
                    let centred = move |value: T| {
                        let value: f32 = value.into();
                        (if value.is_nan() { fill } else { value }) - subtract
                    };
                    quotients(&mut out[at..][..span.len()], span, centred, divide);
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

    /// Cropping after scaling comes to the same only if a channel's pixels are all scaled alike.
    fn augmentation(&self) -> Augmentation {
        let Some(mut how) = self.crop_flip.clone() else {
            return Augmentation::None;
        };
        let (features, channels) = (&self.fitted.features, self.fitted.shape[0]);
        let are_numbers = features
            .iter()
            .all(|it| matches!(it, Feature::Number { .. }));
        if !are_numbers
            || !channels.is_multiple_of(features.len())
            || self.fitted.scale == Scale::Rows
        {
            return Augmentation::Custom;
        }
        how.fill = vec![0.0; channels];
        self.scale(&vec![0.0_f32; channels], &mut how.fill);
        Augmentation::CropFlip(how)
    }

    fn hash(&self) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new();
        hasher.update(match &self.values {
            Values::Bytes(values) => values,
            Values::Floats(values) => bytemuck::cast_slice(values),
        });
        hasher.update(bytemuck::cast_slice(&self.labels));
        hasher.update(bytemuck::cast_slice(&self.targets));
        hasher.update(&serde_json::to_vec(&(&self.fitted, self.augment)).unwrap_or_default());
        hasher.finalize()
    }
}

/// Crops and flips before scaling, so that the padding is black as in torchvision.
fn vary<T: Copy + Default>(image: &[T], how: &CropFlip, stream: &mut Stream) -> Vec<T> {
    let (([top, left], flip), [height, width], padding) = (how.draw(stream), how.size, how.padding);
    let (from, to) = (left.saturating_sub(padding), padding.saturating_sub(left));
    let count = width.saturating_sub(from + to);
    let mut varied = vec![T::default(); image.len()];
    for (line, out) in varied.chunks_exact_mut(width).enumerate() {
        if count > 0 && (padding..padding + height).contains(&(line % height + top)) {
            let source = &image[(line + top - padding) * width..];
            out[to..][..count].copy_from_slice(&source[from..][..count]);
        }
        if flip {
            out.reverse();
        }
    }
    varied
}

struct Selection {
    store: Arc<RowStore>,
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

    fn augmentation(&self) -> Augmentation {
        self.store.augmentation()
    }

    fn labels(&self, row: usize, out: &mut [u32]) {
        out[0] = self.store.labels[self.rows[row] as usize];
    }

    fn prefetch(&self, rows: &[u32]) {
        let (store, width) = (&*self.store, self.store.width);
        for &row in rows {
            prefetch_now(&self.rows[row as usize..][..1]);
        }
        for row in rows.iter().map(|&row| self.rows[row as usize] as usize) {
            prefetch_now(&store.labels[row..][..1]);
            // Past a kilobyte, the CPU follows a row by itself.
            match &store.values {
                Values::Bytes(values) => prefetch_now(&values[row * width..][..width.min(1024)]),
                Values::Floats(values) => prefetch_now(&values[row * width..][..width.min(256)]),
            }
        }
    }

    fn targets(&self, row: usize, out: &mut [f32]) {
        out.copy_from_slice(
            &self.store.targets[self.rows[row] as usize * out.len()..][..out.len()],
        );
    }

    fn row_in_file(&self, row: usize) -> usize {
        row_in_file(&self.store.origins, self.rows[row] as usize)
    }

    fn fingerprint(&self) -> [u8; 32] {
        let key = self.store.hash.get_or_init(|| self.store.hash());
        blake3::keyed_hash(key.as_bytes(), bytemuck::cast_slice(&self.rows)).into()
    }
}
