//! What a reader tells the user.

use fl_core::data::Data;

/// Sentences on what was inferred, each said once however many files give it.
#[derive(Clone, Debug, Default)]
pub struct Notes {
    notes: Vec<String>,
    warnings: Vec<String>,
}

fn add_once(list: &mut Vec<String>, sentence: String) {
    if !list.contains(&sentence) {
        list.push(sentence);
    }
}

impl Notes {
    /// Something that the user may want to check.
    pub fn add(&mut self, note: impl Into<String>) {
        add_once(&mut self.notes, note.into());
    }

    /// Something that probably makes the results wrong.
    pub fn warn(&mut self, warning: impl Into<String>) {
        add_once(&mut self.warnings, warning.into());
    }

    /// Hands them all to `data`, after its own.
    pub fn pass_to(self, data: &mut Data) {
        (self.notes.into_iter()).for_each(|it| add_once(&mut data.notes, it));
        (self.warnings.into_iter()).for_each(|it| add_once(&mut data.warnings, it));
    }
}
