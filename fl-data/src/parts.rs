//! The training, validation and test parts of a data set, and the names that people give them.

use std::ops::{Index, IndexMut};
use std::path::{Path, PathBuf};

use fl_core::Result;

use crate::files::{self, listed};
use crate::notes::Notes;
use crate::revision::Revision;

/// What some rows are for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Train,
    Validation,
    Test,
}

/// Words that stand beside a part's name and say nothing more, as in `train_set`.
const FILLERS: [&str; 7] = ["set", "data", "dataset", "images", "imgs", "split", "my"];

/// The words of a name, in lower case: `KDDTrain_2` has `kdd`, `train` and `2`.
fn words(name: &str) -> Vec<String> {
    let (letters, mut spaced) = (Vec::from_iter(name.chars()), String::new());
    for (at, &letter) in letters.iter().enumerate() {
        let (before, after) = (letters[at.saturating_sub(1)], letters.get(at + 1));
        let is_capital = letter.is_uppercase()
            && (before.is_lowercase() || after.is_some_and(|it| it.is_lowercase()));
        if is_capital || letter.is_numeric() != before.is_numeric() {
            spaced.push(' ');
        }
        spaced.extend(letter.to_lowercase());
    }
    let words = spaced.split(|it: char| !it.is_alphanumeric());
    words.filter(|it| !it.is_empty()).map(Into::into).collect()
}

impl Part {
    pub const ALL: [Self; 3] = [Self::Train, Self::Validation, Self::Test];

    pub fn name(self) -> &'static str {
        match self {
            Self::Train => "training",
            Self::Validation => "validation",
            Self::Test => "test",
        }
    }

    fn spellings(self) -> &'static [&'static str] {
        match self {
            Self::Train => &["train", "training"],
            Self::Validation => &["val", "valid", "validation", "validate", "dev", "eval"],
            Self::Test => &["test", "tests", "testing", "holdout"],
        }
    }

    /// The part that `word` names, and what is run together with it, as in `xtrain`.
    fn of_word(word: &str) -> Option<(Self, &str)> {
        let is_affix = |rest: &&str| ["", "x", "y"].contains(rest) || FILLERS.contains(rest);
        Self::ALL.into_iter().find_map(|part| {
            let spellings = part.spellings().iter();
            let rests = spellings.flat_map(|it| [word.strip_prefix(it), word.strip_suffix(it)]);
            Some((part, rests.flatten().find(is_affix)?))
        })
    }

    /// As in UCI's `adult.test` and `sat.trn`, and LIBSVM's `a9a.t`.
    fn of_extension(extension: &str) -> Option<Self> {
        match &*extension.to_lowercase() {
            "train" | "tr" | "tra" | "trn" => Some(Self::Train),
            "val" | "valid" | "dev" => Some(Self::Validation),
            "test" | "t" | "tes" | "tst" => Some(Self::Test),
            _ => None,
        }
    }

    /// The part that `name` speaks of, if it speaks of one, and its other words.
    pub fn in_name(name: &str) -> (Option<Self>, Vec<String>) {
        let (mut parts, mut rest) = (Vec::new(), Vec::new());
        for word in words(name) {
            let (part, other) = Self::of_word(&word).unzip();
            parts.extend(part);
            rest.push(other.unwrap_or(&word).to_owned());
        }
        rest.retain(|word| !word.is_empty());
        let part = match [Self::Train, Self::Test].map(|part| parts.contains(&part)) {
            [true, true] => None,
            // `train_val` is all that may be trained on.
            [true, false] => Some(Self::Train),
            _ => parts.last().copied(),
        };
        (part, rest)
    }

    /// The part that each of some files or folders, which lie side by side, is named for.
    ///
    /// `test` alone is enough, but `blood_test` needs `blood` or a training part beside it.
    pub fn of_siblings(paths: &[PathBuf]) -> Vec<Option<Self>> {
        let read = |path: &PathBuf| {
            let (stem, extension) = files::stem_and_extension(path);
            let (part, mut rest) = Self::in_name(&stem);
            rest.retain(|word| !FILLERS.contains(&&**word));
            (Self::of_extension(&extension).or(part), rest)
        };
        let named: Vec<_> = paths.iter().map(read).collect();
        let has = |part| named.iter().any(|it| it.0 == Some(part));
        let paired = has(Self::Train) && (has(Self::Test) || has(Self::Validation));
        let has_twin = |rest: &Vec<String>| named.iter().any(|it| it.0.is_none() && it.1 == *rest);
        let parts = named.iter();
        parts
            .map(|(part, rest)| part.filter(|_| paired || rest.is_empty() || has_twin(rest)))
            .collect()
    }
}

/// One thing each for training, validation and testing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parts<T> {
    pub train: T,
    pub validation: T,
    pub test: T,
}

impl<T> Index<Part> for Parts<T> {
    type Output = T;

    fn index(&self, part: Part) -> &T {
        match part {
            Part::Train => &self.train,
            Part::Validation => &self.validation,
            Part::Test => &self.test,
        }
    }
}

impl<T> IndexMut<Part> for Parts<T> {
    fn index_mut(&mut self, part: Part) -> &mut T {
        match part {
            Part::Train => &mut self.train,
            Part::Validation => &mut self.validation,
            Part::Test => &mut self.test,
        }
    }
}

/// What the first release did with parts whose names it did not know.
pub const PARTS_MISSED: &str = "missed this data's own test or validation part, and so trained on \
                                it or left it out";

impl Parts<Vec<PathBuf>> {
    /// Data that is all in one place.
    pub fn whole(path: &Path) -> Self {
        Self {
            train: vec![path.into()],
            ..Self::default()
        }
    }

    /// The only parts that the first release knew, and only for pictures and LEAF.
    pub fn first_within(path: &Path) -> Self {
        let find = |names: &[&str]| -> Vec<PathBuf> {
            let folders = names.iter().map(|name| path.join(name));
            folders.filter(|it| it.is_dir()).take(1).collect()
        };
        let parts = Self {
            train: find(&["train"]),
            validation: find(&["val", "valid", "validation"]),
            test: find(&["test"]),
        };
        if parts.train.is_empty() {
            Self::whole(path)
        } else {
            parts
        }
    }

    /// The files and subfolders at `path`, a folder or a pattern, that are named for the parts; or
    /// else all of it. `first` is what the first release found there.
    pub fn find(
        path: &Path,
        extensions: &[&str],
        (revision, first): (&Revision, Self),
        notes: &mut Notes,
    ) -> Result<Self> {
        let mut entries = files::entries(path)?.unwrap_or_default();
        let is_known = |it: &PathBuf| files::has_extension(it, extensions);
        if entries.iter().any(is_known) {
            let is_part = |it: &PathBuf| Part::of_extension(&files::stem_and_extension(it).1);
            entries.retain(|it| it.is_dir() || is_known(it) || is_part(it).is_some());
        }
        let (mut parts, mut others) = (Self::default(), Vec::new());
        for (part, entry) in Part::of_siblings(&entries).into_iter().zip(entries) {
            match part {
                Some(part) => parts[part].push(entry),
                None if entry.is_dir() => {}
                None => others.push(entry),
            }
        }
        if parts.train.is_empty() {
            parts.train = std::mem::take(&mut others);
        }
        let holds_out = !(parts.test.is_empty() && parts.validation.is_empty());
        let is_divided =
            holds_out || (others.is_empty() && parts.train.iter().all(|it| it.is_dir()));
        if parts.train.is_empty() || !is_divided {
            return Ok(Self::whole(path));
        } else if parts != first && !revision.corrects(PARTS_MISSED, notes) {
            return Ok(first);
        }
        let names = |paths: &[PathBuf]| listed(paths.iter().map(|path| files::name(path)));
        for part in Part::ALL.into_iter().filter(|&it| !parts[it].is_empty()) {
            let (part, names) = (part.name(), names(&parts[part]));
            notes.add(format!("The data's own {part} part is {names}."));
        }
        if !others.is_empty() {
            notes.warn(format!(
                "left out {}, as named for no part.",
                names(&others)
            ));
        }
        Ok(parts)
    }
}
