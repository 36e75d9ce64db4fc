//! Text as a language model's tokens.

use crate::Result;

/// What cuts text into tokens, and joins tokens into text.
pub trait Tokenizer: Send + Sync {
    /// The ids are below this.
    fn size(&self) -> Result<usize>;

    /// The ids of `text` as it is, with no special tokens added.
    fn ids(&self, text: &str) -> Result<Vec<u32>>;

    /// The text of `ids`.
    fn text(&self, ids: &[u32]) -> Result<String>;

    /// The id that stands for all that it does not know, which is never generated.
    fn unknown(&self) -> Option<u32> {
        None
    }

    /// Whether this token ends a text.
    fn is_end(&self, _id: u32) -> bool {
        false
    }
}
