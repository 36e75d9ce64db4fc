//! The one path that all text takes: hold out each client's end, fit a vocabulary, cut windows.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fl_core::data::{Artifacts, Data, Dataset, Owners};
use fl_core::{Error, Result};

use super::corpus::Corpus;
use super::is_unspaced;
use super::vocabulary::{Tokenizer, Unit, Vocabulary};
use super::windows::Windows;
use crate::holdout::Plan;
use crate::names::Names;
use crate::notes::Notes;
use crate::overlap;
use crate::parts::{Part, Parts};

fl_core::settings! {
    /// How text becomes rows.
    pub struct Tokens {
        /// What a token is.
        unit: Unit = Unit::Characters;
        /// The tokens in a row.
        length: usize = 80, at_least(1).at_most(65_536);
        /// The most tokens that are told apart, with the one for all the others.
        vocabulary: usize = 10_000, at_least(2).at_most(1_000_000);
        /// Whether text is put in lower case.
        lowercase: bool = false;
        /// Clients with fewer tokens than this are left out.
        min_tokens: usize = 2;
    }
}

/// What lies in `range` of `passages`, counting through all of them.
fn within(passages: &[Vec<u32>], range: Range<usize>) -> impl Iterator<Item = &[u32]> {
    passages.iter().scan(0, move |start: &mut usize, passage| {
        let clip = |at: usize| at.saturating_sub(*start).min(passage.len());
        let part = &passage[clip(range.start)..clip(range.end)];
        *start += passage.len();
        Some(part)
    })
}

/// One client's tokens, and which of them are for what.
struct Divided<'a> {
    name: &'a str,
    passages: Vec<Vec<u32>>,
    parts: Parts<Range<usize>>,
}

/// How often each token occurs in some training text.
pub type Counts = BTreeMap<String, u64>;

/// The clients that have enough text, with their tokens numbered in `all`.
struct Tokenized<'a> {
    all: Names,
    clients: Vec<Divided<'a>>,
}

impl Tokenized<'_> {
    fn counts(&self) -> Counts {
        let mut counts = vec![0; self.all.list().len()];
        for client in &self.clients {
            for &token in within(&client.passages, client.parts.train.clone()).flatten() {
                counts[token as usize] += 1;
            }
        }
        let counts = self.all.list().iter().cloned().zip(counts);
        counts.filter(|(_, count)| *count > 0).collect()
    }
}

impl Tokens {
    /// Loads the text that `read` finds in the files of `plan`.
    pub fn load(
        &self,
        plan: &Plan,
        mut read: impl FnMut(&[PathBuf], &mut Corpus) -> Result<()>,
    ) -> Result<Data> {
        let corpus = Corpus::read(&plan.files.train, &mut read)?;
        let text = self.divide(&corpus, plan)?;
        let (kept, named) = (text.clients.len(), corpus.passages.len());
        let counts = text.counts();
        let (vocabulary, note) = self.fit(&counts);
        let mut data = self.assemble(text, &vocabulary)?;
        let clauses = counts
            .iter()
            .filter(|(it, _)| is_unspaced(it) && it.chars().count() > 6);
        if 5 * clauses.map(|(_, count)| count).sum::<u64>() > counts.values().sum() {
            data.warnings.push(
                "this text has no spaces between its words, so whole clauses are tokens. Set \
                 data.unit to \"characters\", or put spaces between the words."
                    .into(),
            );
        }
        self.add_files(&mut data, plan, &vocabulary, &mut read)?;
        for (key, share, part) in [
            ("test", plan.test, &data.test),
            ("validation", plan.validation, &data.validation),
        ] {
            if share > 0.0 && part.is_none() {
                let cause = format!("{share} of each client's text is too little to hold out");
                return Err(Error::input(cause).at(format!("data.{key}")));
            }
        }
        corpus.notes.clone().pass_to(&mut data);
        overlap::warn(&mut data, &plan.apart());
        if kept < named {
            data.notes
                .push(format!("Only {kept} of {named} clients have enough text."));
        }
        data.notes.push(note);
        Ok(data)
    }

    /// The training tokens of the one client whose `corpus` was read from the files of `plan`.
    pub fn summarise(&self, corpus: &Corpus, plan: &Plan) -> Result<Counts> {
        if corpus.passages.len() > 1 {
            let cause = "it must hold one client's text alone";
            return Err(Error::reading(&plan.files.train[0], cause));
        }
        Ok(self.divide(corpus, plan)?.counts())
    }

    /// The vocabulary of all the clients, with any test and validation files but no training rows.
    pub fn agree(
        &self,
        summaries: Vec<Counts>,
        plan: &Plan,
        mut read: impl FnMut(&[PathBuf], &mut Corpus) -> Result<()>,
    ) -> Result<Data> {
        let mut counts = Counts::new();
        for (token, count) in summaries.into_iter().flatten() {
            let total = counts.entry(token).or_default();
            *total = total.saturating_add(count);
        }
        let (vocabulary, note) = self.fit(&counts);
        let nobody = Tokenized {
            all: Names::default(),
            clients: Vec::new(),
        };
        let mut data = self.assemble(nobody, &vocabulary)?;
        self.add_files(&mut data, plan, &vocabulary, &mut read)?;
        data.owners = None;
        data.notes.push(note);
        Ok(data)
    }

    /// One client's rows, in the `agreed` vocabulary.
    pub fn load_site(&self, corpus: &Corpus, plan: &Plan, agreed: &Artifacts) -> Result<Data> {
        self.assemble(
            self.divide(corpus, plan)?,
            &Vocabulary::from_artifacts(agreed)?,
        )
    }

    fn assemble(&self, text: Tokenized, vocabulary: &Vocabulary) -> Result<Data> {
        let (ids, mut clients) = (text.all.positions_in(vocabulary.tokens()), text.clients);
        for token in (clients.iter_mut().flat_map(|it| &mut it.passages)).flatten() {
            *token = ids[*token as usize].unwrap_or(Vocabulary::UNKNOWN);
        }
        let windows = |part: fn(&Parts<Range<usize>>) -> &Range<usize>| -> Arc<dyn Dataset> {
            let runs =
                (clients.iter()).flat_map(|it| within(&it.passages, part(&it.parts).clone()));
            Arc::new(Windows::new(runs, self.length, vocabulary.tokens().len()))
        };
        let mut data = Data::new(windows(|it| &it.train));
        data.test = Some(windows(|it| &it.test)).filter(|it| !it.is_empty());
        data.validation = Some(windows(|it| &it.validation)).filter(|it| !it.is_empty());
        let of_row = (0..)
            .zip(&clients)
            .flat_map(|(id, it)| vec![id; self.rows(it)]);
        let names = clients.iter().map(|client| client.name.into());
        data.owners = Some(Owners::new(of_row.collect(), names.collect()));
        data.class_names = vocabulary.tokens().into();
        vocabulary.save(&mut data.artifacts)?;
        Ok(data)
    }

    /// Reads the test and validation files of `plan`, if it has any.
    fn add_files(
        &self,
        data: &mut Data,
        plan: &Plan,
        vocabulary: &Vocabulary,
        read: &mut impl FnMut(&[PathBuf], &mut Corpus) -> Result<()>,
    ) -> Result<()> {
        for part in plan.apart() {
            let (rows, notes) = self.encode(vocabulary, &plan.files[part], read)?;
            notes.pass_to(data);
            match part {
                Part::Test => data.test = Some(rows),
                _ => data.validation = Some(rows),
            }
        }
        Ok(())
    }

    /// Reads a new file with the vocabulary that a run saved.
    pub fn load_unseen(
        &self,
        path: &Path,
        saved: &Artifacts,
        mut read: impl FnMut(&[PathBuf], &mut Corpus) -> Result<()>,
    ) -> Result<Arc<dyn Dataset>> {
        let vocabulary = Vocabulary::from_artifacts(saved)?;
        Ok(self.encode(&vocabulary, &[path.into()], &mut read)?.0)
    }

    fn tokenizer(&self) -> Tokenizer {
        Tokenizer {
            unit: self.unit,
            lowercase: self.lowercase,
        }
    }

    fn rows(&self, client: &Divided) -> usize {
        let runs = within(&client.passages, client.parts.train.clone());
        runs.map(|run| Windows::count(run.len(), self.length)).sum()
    }

    /// Each client's text ends with its validation, then its test text.
    fn divide<'a>(&self, corpus: &'a Corpus, plan: &Plan) -> Result<Tokenized<'a>> {
        let (mut all, mut clients) = (Names::default(), Vec::new());
        for (name, texts) in corpus.clients.list().iter().zip(&corpus.passages) {
            let ids = |text: &String| self.tokenizer().ids(text, |token| all.add(token));
            let passages: Vec<_> = texts.iter().map(ids).collect();
            let count: usize = passages.iter().map(Vec::len).sum();
            let test = count - (count as f64 * plan.test) as usize;
            let validation = test.saturating_sub((count as f64 * plan.validation) as usize);
            let parts = Parts {
                train: 0..validation,
                validation: validation..test,
                test: test..count,
            };
            let client = Divided {
                name,
                passages,
                parts,
            };
            if count >= self.min_tokens && self.rows(&client) > 0 {
                clients.push(client);
            }
        }
        if clients.is_empty() {
            let cause = "no client has enough text to train on";
            return Err(Error::reading(&plan.files.train[0], cause));
        }
        Ok(Tokenized { all, clients })
    }

    /// The most frequent tokens, and a note on them.
    fn fit(&self, counts: &Counts) -> (Vocabulary, String) {
        let mut ranked: Vec<_> = counts.iter().collect();
        ranked.sort_by_key(|(_, count)| Reverse(**count));
        ranked.truncate(self.vocabulary - 1);
        let (known, distinct, unit) = (ranked.len(), counts.len(), self.unit.name());
        let note = format!("The vocabulary has {known} of the {distinct} different {unit}.");
        (
            Vocabulary::new(self.tokenizer(), ranked.iter().map(|it| &**it.0)),
            note,
        )
    }

    fn encode(
        &self,
        vocabulary: &Vocabulary,
        paths: &[PathBuf],
        read: &mut impl FnMut(&[PathBuf], &mut Corpus) -> Result<()>,
    ) -> Result<(Arc<dyn Dataset>, Notes)> {
        let corpus = Corpus::read(paths, read)?;
        let passages = corpus.passages.into_iter().flatten();
        let runs: Vec<_> = passages.map(|text| vocabulary.encode(&text)).collect();
        let classes = vocabulary.tokens().len();
        let windows = Windows::new(runs.iter().map(Vec::as_slice), self.length, classes);
        if windows.is_empty() {
            return Err(Error::reading(&paths[0], "it has too little text"));
        }
        Ok((Arc::new(windows), corpus.notes))
    }
}
