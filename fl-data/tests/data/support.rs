//! A folder of files, and what configs in it load.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use fl_core::config::Config;
use fl_core::data::{Data, Dataset, Pool, Source};
use fl_core::{ErrorKind, Registry, Result, Stream};
use flate2::{Compression, write::GzEncoder};

fl_core::settings! {
    /// The engine's keys, of which these tests have none.
    pub struct NoKeys {}
}

pub fn registry() -> Registry {
    let mut registry = Registry::default();
    fl_data::register(&mut registry);
    registry
}

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
        self
    }

    /// A config in this folder with one section, whose `keys` are set off by `; `.
    pub fn config(&self, section: &str, keys: &str) -> Result<Config> {
        let text = format!("[{section}]\n{}", keys.replace("; ", "\n"));
        Config::parse(&text, &self.path("test.toml"))
    }

    pub fn source(&self, keys: &str) -> Result<Arc<dyn Source>> {
        Ok(registry()
            .data
            .select::<NoKeys>(&self.config("data", keys)?)?
            .0)
    }

    pub fn load(&self, keys: &str) -> Result<Data> {
        self.source(keys)?.load(&Stream::new(0))
    }

    pub fn split(&self, data: &Data, keys: &str, seed: u64) -> Result<Vec<Vec<u32>>> {
        let rows: Vec<u32> = (0..data.train.len() as u32).collect();
        self.split_pool(Pool::new(data, &rows, None), keys, seed)
    }

    pub fn split_pool(&self, pool: Pool, keys: &str, seed: u64) -> Result<Vec<Vec<u32>>> {
        let config = self.config("partition", keys)?;
        let (partitioner, NoKeys {}, _) = registry().partitions.select(&config)?;
        partitioner.split(pool, &mut Stream::new(seed))
    }
}

pub fn digits() -> Data {
    Folder::new().load("").unwrap()
}

pub fn inputs(data: &Arc<dyn Dataset>) -> Vec<Vec<f32>> {
    let row = |row| {
        let mut input = vec![f32::NAN; data.schema().input_len()];
        data.input(row, &mut input);
        input
    };
    (0..data.len()).map(row).collect()
}

pub fn classes(data: &Arc<dyn Dataset>) -> Vec<u32> {
    (0..data.len()).map(|row| data.class(row)).collect()
}

/// Asserts that `result` blames the input, in words that include all of `parts`.
#[track_caller]
pub fn refused<T>(result: Result<T>, parts: &[&str]) {
    let Err(error) = result else {
        panic!("accepted, but should be refused with {parts:?}");
    };
    let message = error.to_string();
    assert_eq!(error.kind(), ErrorKind::Input, "{message}");
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}

#[track_caller]
pub fn noted(data: &Data, part: &str) {
    let notes = &data.notes;
    assert!(notes.iter().any(|it| it.contains(part)), "{notes:?}");
}

#[track_caller]
pub fn warned(data: &Data, part: &str) {
    let warnings = &data.warnings;
    assert!(warnings.iter().any(|it| it.contains(part)), "{warnings:?}");
}

/// The rows for training, validation and testing.
pub fn sizes(data: &Data) -> [usize; 3] {
    let sets = [
        Some(&data.train),
        data.validation.as_ref(),
        data.test.as_ref(),
    ];
    sets.map(|set| set.map_or(0, |it| it.len()))
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn tar_gz(files: &[(String, Vec<u8>)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, name, &bytes[..]).unwrap();
    }
    gzip(archive.into_inner().unwrap())
}

pub fn png(width: u32, height: u32, pixel: impl Fn(u32, u32) -> [u8; 3]) -> Vec<u8> {
    let picture = image::RgbImage::from_fn(width, height, |x, y| pixel(x, y).into());
    let mut bytes = std::io::Cursor::new(Vec::new());
    (picture.write_to(&mut bytes, image::ImageFormat::Png)).unwrap();
    bytes.into_inner()
}
