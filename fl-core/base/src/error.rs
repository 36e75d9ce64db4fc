//! The one error type, and the kinds that decide a command's exit status.

use std::fmt::{self, Display};
use std::path::Path;

use serde::{Deserialize, Serialize};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whose fault an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A config, flag or file is wrong.
    Input,
    /// The run could not go on.
    Failed,
    /// A loss or an update is not finite.
    Diverged,
    /// The user asked to stop.
    Interrupted,
}

/// What went wrong, where, and what would be right.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    fn new(kind: ErrorKind, message: impl Display) -> Self {
        let message = message.to_string();
        Self { kind, message }
    }

    /// A config, flag or file is wrong.
    pub fn input(message: impl Display) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    /// The run cannot go on, through no fault of its input.
    pub fn failed(message: impl Display) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// A loss or an update is not finite.
    pub fn diverged(message: impl Display) -> Self {
        Self::new(ErrorKind::Diverged, message)
    }

    /// The user asked to stop.
    pub fn interrupted(message: impl Display) -> Self {
        Self::new(ErrorKind::Interrupted, message)
    }

    /// A file that the user named cannot be read.
    pub fn reading(path: &Path, cause: impl Display) -> Self {
        Self::input(format!("cannot read {}: {cause}", path.display()))
    }

    /// A file cannot be written.
    pub fn writing(path: &Path, cause: impl Display) -> Self {
        Self::failed(format!("cannot write {}: {cause}", path.display()))
    }

    /// Puts the place before the cause, as in `train.csv:12: not a number`.
    #[must_use]
    pub fn at(self, place: impl Display) -> Self {
        Self::new(self.kind, format!("{place}: {}", self.message))
    }

    /// Whose fault it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
