//! The one path that all text takes: hold out each client's end, fit a vocabulary, cut windows.

use std::cmp::Reverse;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fl_core::data::{Artifacts, Data, Dataset, Owners};
use fl_core::{Error, Result};

use super::vocabulary::{Tokenizer, Unit, Vocabulary};
use super::windows::Windows;
use crate::holdout::{Parts, Plan};
use crate::limits;
use crate::names::Names;

/// Each client's passages. No row reaches from one passage into the next.
#[derive(Default)]
pub struct Corpus {
    clients: Names,
    passages: Vec<Vec<String>>,
    bytes: usize,
    pub notes: Vec<String>,
}

impl Corpus {
    fn passages(&mut self, client: &str, adding: &str) -> Result<&mut Vec<String>> {
        self.bytes += adding.len() + 1;
        if self.bytes > limits::TEXT {
            let cause = format!("the text passes the limit of {} bytes", limits::TEXT);
            return Err(Error::input(cause));
        }
        let client = self.clients.add(client) as usize;
        self.passages.resize(self.clients.list().len(), Vec::new());
        Ok(&mut self.passages[client])
    }

    /// Adds a passage that does not follow from the last.
    pub fn add_passage(&mut self, client: &str, text: &str) -> Result<()> {
        self.passages(client, text)?.push(text.into());
        Ok(())
    }

    /// Adds a line, and its end, to the client's last passage.
    pub fn add_line(&mut self, client: &str, line: &str) -> Result<()> {
        let passages = self.passages(client, line)?;
        match passages.last_mut() {
            Some(last) => last.extend([line, "\n"]),
            None => passages.push(format!("{line}\n")),
        }
        Ok(())
    }

    fn read(
        paths: &[PathBuf],
        read: &mut impl FnMut(&Path, &mut Self) -> Result<()>,
    ) -> Result<Self> {
        let mut corpus = Self::default();
        paths.iter().try_for_each(|path| read(path, &mut corpus))?;
        Ok(corpus)
    }
}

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

impl Tokens {
    /// Loads the text that `read` finds in the files of `plan`.
    pub fn load(
        &self,
        plan: &Plan,
        mut read: impl FnMut(&Path, &mut Corpus) -> Result<()>,
    ) -> Result<Data> {
        let corpus = Corpus::read(&plan.files.train, &mut read)?;
        let mut all = Names::default();
        let mut clients = self.divide(&corpus, plan, &mut all);
        if clients.is_empty() {
            let cause = "no client has enough text to train on";
            return Err(Error::reading(&plan.files.train[0], cause));
        }
        let vocabulary = self.fit(&clients, &all);
        let ids = all.positions_in(vocabulary.tokens());
        for token in (clients.iter_mut().flat_map(|it| &mut it.passages)).flatten() {
            *token = ids[*token as usize].unwrap_or(Vocabulary::UNKNOWN);
        }

        let classes = vocabulary.tokens().len();
        let windows = |part: fn(&Parts<Range<usize>>) -> &Range<usize>| -> Arc<dyn Dataset> {
            let runs =
                (clients.iter()).flat_map(|it| within(&it.passages, part(&it.parts).clone()));
            Arc::new(Windows::new(runs, self.length, classes))
        };
        let mut held_out =
            |key: &str, paths: &[PathBuf], share: f64, held: Arc<dyn Dataset>| match paths {
                [_, ..] => self.encode(&vocabulary, paths, &mut read).map(Some),
                [] if share > 0.0 && held.is_empty() => Err(Error::input(format!(
                    "data.{key}: {share} of each client's text is too little to hold out"
                ))),
                [] => Ok((share > 0.0).then_some(held)),
            };
        let mut data = Data::new(windows(|it| &it.train));
        let (files, validation) = (&plan.files, windows(|it| &it.validation));
        data.test = held_out("test", &files.test, plan.test, windows(|it| &it.test))?;
        data.validation = held_out("validation", &files.validation, plan.validation, validation)?;
        let of_row = (0..)
            .zip(&clients)
            .flat_map(|(id, it)| vec![id; self.rows(it)]);
        let names = clients.iter().map(|client| client.name.into());
        data.owners = Some(Owners::new(of_row.collect(), names.collect()));
        data.class_names = vocabulary.tokens().into();
        vocabulary.save(&mut data.artifacts)?;

        data.notes.clone_from(&corpus.notes);
        let (kept, known, distinct) = (clients.len(), classes - 1, all.list().len());
        data.notes.push(format!(
            "{kept} of {} clients have enough text. The vocabulary has {known} of their {distinct} \
             different {}.",
            corpus.passages.len(),
            self.unit.name()
        ));
        Ok(data)
    }

    /// Reads a new file with the vocabulary that a run saved.
    pub fn load_unseen(
        &self,
        path: &Path,
        saved: &Artifacts,
        mut read: impl FnMut(&Path, &mut Corpus) -> Result<()>,
    ) -> Result<Arc<dyn Dataset>> {
        self.encode(
            &Vocabulary::from_artifacts(saved)?,
            &[path.into()],
            &mut read,
        )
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

    /// Numbers the tokens in `all`. Each client's text ends with its validation, then its test text.
    fn divide<'a>(&self, corpus: &'a Corpus, plan: &Plan, all: &mut Names) -> Vec<Divided<'a>> {
        let mut clients = Vec::new();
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
        clients
    }

    /// The tokens that are most frequent in the training text.
    fn fit(&self, clients: &[Divided], all: &Names) -> Vocabulary {
        let mut counts: Vec<_> = all.list().iter().map(|it| (Reverse(0u64), &**it)).collect();
        for client in clients {
            for &token in within(&client.passages, client.parts.train.clone()).flatten() {
                counts[token as usize].0.0 += 1;
            }
        }
        counts.retain(|(count, _)| count.0 > 0);
        counts.sort_unstable();
        let known = counts.iter().take(self.vocabulary - 1).map(|it| it.1);
        Vocabulary::new(self.tokenizer(), known)
    }

    fn encode(
        &self,
        vocabulary: &Vocabulary,
        paths: &[PathBuf],
        read: &mut impl FnMut(&Path, &mut Corpus) -> Result<()>,
    ) -> Result<Arc<dyn Dataset>> {
        let passages = Corpus::read(paths, read)?.passages.into_iter().flatten();
        let runs: Vec<_> = passages.map(|text| vocabulary.encode(&text)).collect();
        let classes = vocabulary.tokens().len();
        let windows = Windows::new(runs.iter().map(Vec::as_slice), self.length, classes);
        if windows.is_empty() {
            return Err(Error::reading(&paths[0], "it has too little text"));
        }
        Ok(Arc::new(windows))
    }
}
