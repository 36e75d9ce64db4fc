//! Folders of pictures, with a subfolder for each class.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use fl_core::data::{Artifacts, Data, Dataset, Source};
use fl_core::{Error, Result, Stream};
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader};

use crate::dense::{self, Augment, Dense, Reader, Samples};
use crate::holdout::Parts;
use crate::names::canonical;
use crate::{files, limits};

pub const EXTENSIONS: &[&str] = &["png", "jpg", "jpeg", "bmp"];
/// Pictures that cannot be decoded, and so must not be passed over as if they were notes.
const UNREADABLE: &[&str] = &["gif", "tif", "tiff", "webp", "heic", "ppm", "pgm", "dcm"];

fl_core::choice! {
    /// The channels of a picture.
    pub enum Color {
        /// One.
        Gray = "gray",
        /// Red, green and blue.
        Rgb = "rgb",
    }
}

fl_core::settings! {
    /// How pictures become rows.
    pub struct Pictures {
        /// [height, width] that pictures are scaled and centre-cropped to. By default all must
        /// have the size of the first.
        size: Option<Vec<usize>> = None, at_least(1).at_most(4096);
        /// The channels. By default those of the first picture.
        color: Option<Color> = None;
        /// How training images are varied.
        augment: Augment = Augment::None;
    }
}

/// Decodes a picture the right way up, within the `image` crate's default limit on memory.
fn decode(path: &Path) -> image::ImageResult<DynamicImage> {
    let mut decoder = (ImageReader::open(path)?.with_guessed_format()?).into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture)
}

impl Pictures {
    /// Appends the pixels of the picture at `path`.
    pub fn push(&self, path: &Path, into: &mut Samples) -> Result<()> {
        let picture = decode(path).map_err(|cause| Error::reading(path, cause))?;
        (self.push_decoded(picture, into)).map_err(|cause| Error::reading(path, cause))
    }

    fn push_decoded(&self, mut picture: DynamicImage, into: &mut Samples) -> Result<()> {
        let colored = picture.color().has_color();
        let channels = match (self.color, into.shape.first()) {
            (Some(Color::Gray), _) => 1,
            (Some(Color::Rgb), _) => 3,
            (None, Some(1)) if colored => {
                let cause = "it has colour, but the first picture is gray; set data.color";
                return Err(Error::input(cause));
            }
            (None, Some(&channels)) => channels,
            (None, None) => 1 + 2 * usize::from(colored),
        };
        let own = [picture.height() as usize, picture.width() as usize];
        let [height, width] = match (self.size.as_deref(), &into.shape[..]) {
            (Some(&[height, width]), _) => [height, width],
            (Some(_), _) => return Err(Error::input("data.size must be [height, width]")),
            (None, [_, first @ ..]) if first != own => {
                return Err(Error::input(format!(
                    "its height and width are {own:?}, but the first picture's are {first:?}; set \
                     data.size"
                )));
            }
            (None, _) => own,
        };
        limits::values(1, &[channels, height, width])?;
        if own != [height, width] {
            picture = cropped(&picture, width as u64, height as u64);
            picture = picture.resize_exact(width as u32, height as u32, FilterType::Triangle);
        }
        let pixels = match channels {
            1 => picture.into_luma8().into_raw(),
            _ => picture.into_rgb8().into_raw(),
        };
        let values = into.bytes(1, &[channels, height, width])?;
        (0..channels).for_each(|channel| values.extend(pixels[channel..].iter().step_by(channels)));
        Ok(())
    }
}

/// The largest middle part of `picture` that has the proportions of `width` and `height`.
fn cropped(picture: &DynamicImage, width: u64, height: u64) -> DynamicImage {
    let (across, down) = (u64::from(picture.width()), u64::from(picture.height()));
    let (width, height) = (
        (down * width / height).min(across).max(1),
        (across * height / width).min(down).max(1),
    );
    let (left, top) = (
        across.saturating_sub(width) / 2,
        down.saturating_sub(height) / 2,
    );
    picture.crop_imm(left as u32, top as u32, width as u32, height as u32)
}

fl_core::settings! {
    /// PNG, JPEG or BMP files, in folders CLASS/ or CLIENT/CLASS/.
    pub struct Images with (pictures: Pictures, dense: Dense) {
        /// The folder. If it has the subfolders train and test (and val), those are the parts.
        path: Option<PathBuf> = None;
    }
}

impl Source for Images {
    fn load(&self, stream: &Stream) -> Result<Data> {
        let files = Parts::within(files::required(&self.path)?);
        self.dense.load(&mut &*self, files, stream)
    }

    fn load_unseen(&self, path: &Path, saved: &Artifacts) -> Result<Arc<dyn Dataset>> {
        dense::load_unseen(&mut &*self, path, saved)
    }
}

/// Finds the pictures below `folder`, each with the names of the folders on the way to it.
fn walk(
    folder: &Path,
    names: &[String],
    found: &mut Vec<(Vec<String>, PathBuf)>,
    others: &mut Vec<String>,
) -> Result<()> {
    for path in files::children(folder)? {
        if path.is_dir() && names.len() < 2 {
            walk(
                &path,
                &[names, &[files::name(&path)]].concat(),
                found,
                others,
            )?;
        } else if path.is_dir() {
            return Err(Error::reading(
                &path,
                "folders must be CLASS/ or CLIENT/CLASS/",
            ));
        } else if files::has_extension(&path, UNREADABLE) {
            return Err(Error::reading(&path, "pictures must be PNG, JPEG or BMP"));
        } else if files::has_extension(&path, EXTENSIONS) {
            found.push((names.into(), path));
        } else {
            others.push(files::name(&path));
        }
    }
    Ok(())
}

impl Reader for &Images {
    fn read(&mut self, folder: &Path, into: &mut Samples) -> Result<()> {
        let (mut found, mut others) = (Vec::new(), Vec::new());
        walk(folder, &[], &mut found, &mut others)?;
        let depth = found.first().map_or(0, |(names, _)| names.len());
        for (names, path) in &found {
            let Some((class, client)) = names.split_last().filter(|_| names.len() == depth) else {
                let cause = "pictures must all be in folders CLASS/, or all in CLIENT/CLASS/";
                return Err(Error::reading(path, cause));
            };
            self.pictures.push(path, into)?;
            into.labels.push(&canonical(class));
            client.iter().for_each(|client| into.owners.push(client));
        }
        if depth == 2 {
            into.note("The folders are clients, and their subfolders classes.");
        }
        if !others.is_empty() {
            into.note(format!(
                "Left out {}, as no pictures.",
                files::listed(others)
            ));
        }
        Ok(())
    }

    fn augment(&self) -> Augment {
        self.pictures.augment
    }
}
