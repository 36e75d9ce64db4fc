//! The names that people give to the parts of a data set.

use std::collections::HashSet;
use std::path::PathBuf;

use super::Part;
use crate::files;

/// Words that stand beside a part's name and say nothing more, as in `train_set`.
const FILLERS: [&str; 7] = ["set", "data", "dataset", "images", "imgs", "split", "my"];

/// Words that make a part everyone's, as in `global_test`.
const SHARED: &str = "global server central centralized centralised common shared public external \
                      independent final unseen held out all overall";

/// Words for what lies beside clients' files, and is no client's.
const EXTRAS: &str = "all full total whole complete raw extra unlabeled unlabelled submission \
                      meta metadata labels readme license run runs results";

/// Words that only happen to end in `test`.
const LOOKALIKES: &str = "latest contest protest greatest fastest shortest";

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|it| it == word)
}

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

/// Whether a name speaks of testing, whatever else it says.
pub fn says_test(name: &str) -> bool {
    words(name).iter().any(|word| {
        matches!(Part::of_word(word), Some((Part::Test, _)))
            || (word.ends_with("test") && !is_among(word, LOOKALIKES))
    })
}

/// What the name of a file, a folder or a sheet says.
struct Name {
    part: Option<Part>,
    /// Its other words, without the fillers.
    rest: Vec<String>,
    extension: String,
}

impl Name {
    fn new((stem, extension): (String, String)) -> Self {
        let (part, mut rest) = Part::in_name(&stem);
        rest.retain(|word| !FILLERS.contains(&&**word));
        Self {
            part: Part::of_extension(&extension).or(part),
            rest,
            extension,
        }
    }

    /// What it says if a part's name is run together with another word, as in `iristest`.
    fn unjoined(&self) -> Option<(Part, Vec<String>)> {
        let mut words = self.rest.iter().enumerate().filter(|_| self.part.is_none());
        words.find_map(|(at, word)| {
            let (part, other) = Part::around(word).min_by_key(|(_, other)| other.len())?;
            let mut rest = self.rest.clone();
            rest[at] = other.into();
            Some((part, rest))
        })
    }
}

/// Parts `iristrain` and `iristest`, which each show what the other means.
fn unjoin(names: &mut [Name]) {
    let unjoined: Vec<_> = names.iter().map(Name::unjoined).collect();
    let has = |part, rest: &Vec<String>| {
        unjoined
            .iter()
            .flatten()
            .any(|it| it.0 == part && it.1 == *rest)
    };
    for (name, found) in names.iter_mut().zip(&unjoined) {
        if let Some((part, rest)) = found
            && has(Part::Train, rest)
            && (has(Part::Test, rest) || has(Part::Validation, rest))
        {
            (name.part, name.rest) = (Some(*part), rest.clone());
        }
    }
}

/// Makes training parts of `B` and `C` beside `A_train`: they are clients with no test part.
fn add_clients(names: &mut [Name]) {
    let trained = || names.iter().filter(|it| it.part == Some(Part::Train));
    let taken: HashSet<_> = trained().map(|it| it.rest.clone()).collect();
    let forms: HashSet<_> = trained()
        .map(|it| (it.rest.len(), it.extension.clone()))
        .collect();
    let is_free = |it: &Name| {
        it.part.is_none()
            && !(it.rest.is_empty() || taken.contains(&it.rest))
            && !it.rest.iter().any(|word| is_among(word, EXTRAS))
            && forms
                .iter()
                .any(|(_, extension)| *extension == it.extension)
    };
    if names
        .iter()
        .any(|it| is_free(it) && forms.contains(&(it.rest.len(), it.extension.clone())))
    {
        names
            .iter_mut()
            .filter(|it| is_free(it))
            .for_each(|it| it.part = Some(Part::Train));
    }
}

impl Part {
    fn spellings(self) -> &'static [&'static str] {
        match self {
            Self::Train => &["train", "training"],
            Self::Validation => &["val", "valid", "validation", "validate", "dev", "eval"],
            Self::Test => &["test", "tests", "testing", "holdout"],
        }
    }

    /// Each part whose name starts or ends `word`, and the rest of the word.
    fn around(word: &str) -> impl Iterator<Item = (Self, &str)> {
        Self::ALL.into_iter().flat_map(move |part| {
            let spellings = part.spellings().iter();
            let rests = spellings.flat_map(|it| [word.strip_prefix(it), word.strip_suffix(it)]);
            rests.flatten().map(move |rest| (part, rest))
        })
    }

    /// The part that `word` names, and what is run together with it, as in `xtrain`.
    fn of_word(word: &str) -> Option<(Self, &str)> {
        Self::around(word).find(|(_, rest)| {
            ["", "x", "y"].contains(rest) || FILLERS.contains(rest) || is_among(rest, SHARED)
        })
    }

    /// As in UCI's `adult.test` and `sat.trn`, and LIBSVM's `a9a.t`.
    pub(super) fn of_extension(extension: &str) -> Option<Self> {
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
            [false, true] => Some(Self::Test),
            [false, false] => parts.last().copied(),
        };
        (part, rest)
    }

    /// The part that each of some files or folders, which lie side by side, is named for.
    pub fn of_siblings(paths: &[PathBuf]) -> Vec<Option<Self>> {
        Self::of_names(paths.iter().map(|path| files::stem_and_extension(path)))
    }

    /// The same for names, each with its extension.
    ///
    /// `test`, `global_test` or `test_1` is enough, but `blood_test` needs `blood` or a training
    /// part beside it.
    pub fn of_names(names: impl Iterator<Item = (String, String)>) -> Vec<Option<Self>> {
        let mut names: Vec<_> = names.map(Name::new).collect();
        unjoin(&mut names);
        let has = |part| names.iter().any(|it| it.part == Some(part));
        if has(Self::Train) && (has(Self::Test) || has(Self::Validation)) {
            add_clients(&mut names);
            return names.iter().map(|it| it.part).collect();
        }
        let unnamed = names.iter().filter(|it| it.part.is_none());
        let twins: HashSet<_> = unnamed.map(|it| &it.rest).collect();
        let has_others = names.iter().any(|it| it.part != Some(Self::Test));
        let part = |Name { part, rest, .. }: &Name| {
            // `dev_1` is a device.
            let is_count = |word: &str| *part == Some(Self::Test) && word.parse::<u32>().is_ok();
            let is_shared = rest
                .iter()
                .all(|word| is_among(word, SHARED) || is_count(word));
            part.filter(|_| rest.is_empty() || twins.contains(rest) || (is_shared && has_others))
        };
        names.iter().map(part).collect()
    }
}
