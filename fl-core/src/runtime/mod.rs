//! An algorithm with its types erased, for the engine and its transports. Like all that is hidden
//! from the docs, it is for fl's own crates, and may change in any release.

mod clients;
mod message;
mod program;
mod selector;

pub use clients::{AnyClient, ClientEnv, EVALUATE, Scratch, TRAIN};
pub use fl_nn::{Budget, crew, lockstep, prefetch_now, quotients};
pub use message::{ErasedMessage, decode, encode};
pub use program::{AnyAlgorithm, AnyServer, CohortBackend, NOT_ASYNCHRONOUS, Taken};
pub use selector::AnySelector;
