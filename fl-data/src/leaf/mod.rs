//! LEAF's JSON (Caldas et al., 2018), in which each user is a client.

mod file;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use file::{Entry, User};
use fl_core::data::{Artifacts, Data, Dataset, Source};
use fl_core::{Error, Result, Stream};

use crate::dense::{self, Augment, Dense, Reader, Samples};
use crate::files::{self, quoted};
use crate::holdout::Parts;
use crate::images::{self, Pictures};
use crate::names::canonical;
use crate::text::{Corpus, Tokens, Vocabulary, words};

/// The counts in a bag of words, unless `shape` says otherwise.
const BUCKETS: usize = 1024;

fl_core::settings! {
    /// LEAF's JSON, with a client for each user: vectors, images, or text.
    pub struct Leaf with (dense: Dense, tokens: Tokens, pictures: Pictures) {
        /// A file, folder or pattern. If a folder has the subfolders train and test (and val),
        /// those are the parts.
        path: Option<PathBuf> = None;
        /// The shape of a row: [features], or [channels, height, width]. By default 784 numbers
        /// are an image of 28 by 28, and a bag of words has 1,024 counts.
        shape: Option<Vec<usize>> = None, at_least(1);
        /// The folder of pictures, where the inputs are the names of files.
        images: Option<PathBuf> = None;
    }
}

impl Source for Leaf {
    fn load(&self, stream: &Stream) -> Result<Data> {
        let files = Parts::within(files::required(&self.path)?);
        let first = files::expand(&files.train[0], &["json"], &mut Vec::new())?.remove(0);
        let users = file::read(&first)?;
        let mut pairs = users.iter().flat_map(|(_, it)| it.x.iter().zip(&it.y));
        // A sentence with the label "1" has the same form, but no label is a space.
        let is_language = pairs.any(|(x, y)| matches!(continued(x, y), Some((_, " "))));
        let mut reader = Users {
            leaf: self,
            first: Some((first, users)),
        };
        if !is_language {
            return self.dense.load(&mut reader, files, stream);
        }
        let plan = self.dense.held_out.plan(files)?;
        (self.tokens).load(&plan, |path, into| reader.read_language(path, into))
    }

    fn load_unseen(&self, path: &Path, saved: &Artifacts) -> Result<Arc<dyn Dataset>> {
        let mut reader = Users {
            leaf: self,
            first: None,
        };
        if !saved.contains_key(Vocabulary::ARTIFACT) {
            return dense::load_unseen(&mut reader, path, saved);
        }
        (self.tokens).load_unseen(path, saved, |path, into| reader.read_language(path, into))
    }
}

/// A sample that is some text and the character after it.
fn continued<'a>(x: &'a Entry, y: &'a Entry) -> Option<(&'a str, &'a str)> {
    match (&x.texts[..], &y.texts[..]) {
        ([text], [next]) if next.chars().count() == 1 => Some((text, next)),
        _ => None,
    }
}

struct Users<'a> {
    leaf: &'a Leaf,
    /// The file that was read to see what kind of data this is.
    first: Option<(PathBuf, Vec<(String, User)>)>,
}

impl Users<'_> {
    fn each(
        &mut self,
        paths: Vec<PathBuf>,
        mut visit: impl FnMut(&str, &User) -> Result<()>,
    ) -> Result<()> {
        for path in paths {
            let users = match self.first.take_if(|(first, _)| *first == path) {
                Some((_, users)) => users,
                None => file::read(&path)?,
            };
            for (name, user) in users {
                let place = |cause: Error| cause.at(format!("user {}", quoted(&name)));
                visit(&name, &user).map_err(|cause| Error::reading(&path, place(cause)))?;
            }
        }
        Ok(())
    }

    /// Joins windows that follow one another, so that held-out text shares nothing with the rest.
    fn read_language(&mut self, path: &Path, into: &mut Corpus) -> Result<()> {
        let paths = files::expand(path, &["json"], &mut into.notes)?;
        self.each(paths, |name, user| {
            let mut passage = String::new();
            for (index, (x, y)) in user.x.iter().zip(&user.y).enumerate() {
                let cause = || format!("sample {index} is not text with its next character");
                let (text, next) = continued(x, y).ok_or_else(|| Error::input(cause()))?;
                if !passage.ends_with(text) {
                    into.add_passage(name, &passage)?;
                    passage = text.into();
                }
                passage += next;
            }
            into.add_passage(name, &passage)
        })
    }
}

impl Reader for Users<'_> {
    fn read(&mut self, path: &Path, into: &mut Samples) -> Result<()> {
        let (leaf, paths) = (self.leaf, files::expand(path, &["json"], &mut into.notes)?);
        self.each(paths, |name, user| {
            for (index, (x, y)) in user.x.iter().zip(&user.y).enumerate() {
                let pushed = leaf.push(x, y, into);
                pushed.map_err(|cause| cause.at(format!("sample {index}")))?;
                into.owners.push(name);
            }
            Ok(())
        })
    }

    fn augment(&self) -> Augment {
        self.leaf.pictures.augment
    }
}

impl Leaf {
    fn push(&self, x: &Entry, y: &Entry, into: &mut Samples) -> Result<()> {
        match x.texts.last() {
            None => self.push_numbers(&x.numbers, into)?,
            Some(name) if x.texts.len() == 1 && self.is_picture(name) => {
                let cause = "it names a picture; set data.images to the folder that holds them";
                let folder = self.images.as_ref().ok_or(Error::input(cause))?;
                self.pictures.push(&folder.join(name), into)?;
            }
            // Sentiment140 has a tweet's id, date and author before its text.
            Some(text) => self.push_words(text, into)?,
        }
        match (&y.numbers[..], &y.texts[..]) {
            ([number], []) => into.labels.push(&canonical(&number.to_string())),
            ([], [text]) => into.labels.push(&canonical(text)),
            _ => return Err(Error::input("its label must be one number or one text")),
        }
        Ok(())
    }

    fn is_picture(&self, name: &str) -> bool {
        let looks_so =
            !name.contains(' ') && files::has_extension(name.as_ref(), images::EXTENSIONS);
        looks_so || self.images.is_some()
    }

    fn push_numbers(&self, numbers: &[f32], into: &mut Samples) -> Result<()> {
        let count = numbers.len();
        let shape = match self.shape.as_deref() {
            Some(shape @ ([_] | [_, _, _])) => shape,
            Some(_) => return Err(Error::input("data.shape must have 1 or 3 numbers")),
            None if count == 28 * 28 => {
                into.note("Rows of 784 numbers are images of 28 by 28.");
                &[1, 28, 28]
            }
            None => &[count],
        };
        if let Some(at) = numbers.iter().position(|number| !number.is_finite()) {
            return Err(Error::input(format!(
                "value {at} is not finite as a 32-bit float"
            )));
        }
        into.floats(1, shape)?.extend(numbers);
        if into.width() != count {
            let cause = format!("its {count} numbers do not have the shape {shape:?}");
            return Err(Error::input(cause));
        }
        Ok(())
    }

    /// Counts words by their hashes, which needs no vocabulary to be fitted.
    fn push_words(&self, text: &str, into: &mut Samples) -> Result<()> {
        let buckets = match self.shape.as_deref() {
            None => BUCKETS,
            Some(&[buckets]) => buckets,
            Some(_) => return Err(Error::input("data.shape must have 1 number for text")),
        };
        into.note("Each text is a bag of words, counted by their hashes.");
        let values = into.bytes(1, &[buckets])?;
        let start = values.len();
        values.resize(start + buckets, 0);
        for word in words(&text.to_lowercase()) {
            let [a, b, c, d, ..] = *blake3::hash(word.as_bytes()).as_bytes();
            let count = &mut values[start + u32::from_le_bytes([a, b, c, d]) as usize % buckets];
            *count = count.saturating_add(1);
        }
        Ok(())
    }
}
