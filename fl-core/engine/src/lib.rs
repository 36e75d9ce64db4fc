//! The round loop of fl: worker threads, selection, checkpoints and the run's folder.
//!
//! An [`Experiment`] is a checked config. A [`Run`] plays it into a folder, and a [`RunFolder`]
//! reads that back. The engine names no algorithm, model or data set.

mod admission;
mod corruption;
mod experiment;
mod federation;
mod folder;
mod host;
mod machine;
mod plan;
mod pool;
mod round;
mod run;
mod saved;
mod selectors;
pub mod settings;
mod store;
pub mod transport;

pub use experiment::Experiment;
pub use federation::{Census, Federation};
pub use folder::RunFolder;
pub use folder::manifest::{FORMAT, Holdings, Manifest};
pub use folder::records::{Bytes, ClientRecord, Personal, RoundRecord, Scores, Seconds};
pub use folder::summary::{Continual, Spread, Summary};
pub use host::Host;
pub use machine::{Load, Machine, build_id};
pub use pool::{Line, Pool, guarded};
pub use round::Edge;
pub use run::{Observer, Options, Run};
pub use saved::SavedRun;
pub use selectors::register;
pub use store::atomic::write_atomically;
