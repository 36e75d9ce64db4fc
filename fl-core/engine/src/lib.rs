//! The round loop of fl: worker threads, selection, checkpoints and the run's folder.
//!
//! An [`Experiment`] is a checked config. A [`Run`] plays it into a folder, and a [`RunFolder`]
//! reads that back. The engine names no algorithm, model or data set.

mod admission;
mod attack;
mod by_client;
mod clock;
mod combination;
mod corruption;
mod experiment;
mod federation;
mod folder;
mod host;
mod integrity;
mod machine;
mod measure;
mod memory;
mod objective;
mod plan;
mod pool;
mod protection;
mod round;
mod run;
mod saved;
mod selectors;
mod settings;
mod spread;
mod store;
mod trains;
mod transport;
mod weights;

pub use experiment::Experiment;
pub use federation::Federation;
pub use folder::RunFolder;
pub use folder::format::FORMAT;
pub use folder::manifest::{Holdings, Manifest, ModelOwner};
pub use folder::metrics::Metrics;
pub use folder::records::{
    Bytes, ClientRecord, Event, EventKind, Personal, RoundRecord, Scores, Seconds,
};
pub use folder::summary::{Best, Continual, Summary};
pub use machine::{Load, Machine, build_id};
pub use measure::{ConfusionMatrix, Criterion, Measurement};
pub use protection::PrivacyStatement;
pub use run::{Observer, Options, Run};
use runtime::{Host, Pool};
pub use saved::{Piece, Predictor, SavedClients, SavedRun};
pub use selectors::register;
pub use spread::Spread;

/// What fl's transports and commands are built from. Like all that is hidden from the docs, it is
/// for fl's own crates, and may change in any release.
#[doc(hidden)]
pub mod runtime {
    pub use crate::federation::RowCounts;
    pub use crate::folder::format::check_file as check_format;
    pub use crate::host::Host;
    pub use crate::memory::max_parallel_runs;
    pub use crate::pool::{OrderedJobs, Pool, guarded, out_of_memory};
    pub use crate::protection::Key;
    pub use crate::round::Edge;
    pub use crate::settings::{Groups, Network, SECTIONS, sections};
    pub use crate::store::atomic::write_atomically;
    pub use crate::store::file_lock::FileLock;
    pub use crate::store::state_files::{StateFiles, Version};
    pub use crate::transport::*;
}
