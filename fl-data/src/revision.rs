//! Reading files as an earlier release did, so that the runs which it began still open.

use crate::notes::Notes;

fl_core::settings! {
    /// Which release's reading of the files is wanted.
    pub struct Revision {
        /// With 1, files are read as the first release read them, and its mistakes are named.
        /// It is set for the runs which that release began.
        as_release: Option<usize> = None, at_least(1).at_most(1);
    }
}

impl Revision {
    pub fn is_first(&self) -> bool {
        self.as_release.is_some()
    }

    /// Whether a `mistake` of the first release, which these files meet with, is to be avoided. If
    /// it is repeated instead, the user is told.
    pub fn corrects(&self, mistake: &str, notes: &mut Notes) -> bool {
        if self.is_first() {
            notes.warn(format!(
                "the first release {mistake}. That has been corrected, but this run keeps the \
                 data that it began with, so start a new run, without data.as_release."
            ));
        }
        !self.is_first()
    }
}
