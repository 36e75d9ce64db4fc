//! Experiments as TOML: keys that are declared once, and errors that name file and line.
//!
//! An implementation declares its keys with [`settings!`](crate::settings). That one declaration
//! gives it defaults, range checks, its page in `fl list` and its lines in a run's `config.toml`.

mod declare;
mod document;
mod limit;
mod section;
mod value;

pub use declare::{Key, Settings};
pub use document::Config;
pub use limit::{Limit, above, at_least};
pub use section::{Section, nearest};
pub use toml::Value;
pub use value::{FileOrShare, Setting};
