//! Text as the files hold it.

use std::path::PathBuf;

use fl_core::{Error, Result};

use crate::limits;
use crate::names::Names;
use crate::notes::Notes;

/// Each client's passages. No row reaches from one passage into the next.
#[derive(Default)]
pub struct Corpus {
    pub(super) clients: Names,
    pub(super) passages: Vec<Vec<String>>,
    bytes: usize,
    pub notes: Notes,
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

    /// What `read` finds at `paths`.
    pub(super) fn read(
        paths: &[PathBuf],
        read: &mut impl FnMut(&[PathBuf], &mut Self) -> Result<()>,
    ) -> Result<Self> {
        let mut corpus = Self::default();
        read(paths, &mut corpus)?;
        Ok(corpus)
    }
}
