//! What a run stores so that it can go on: checkpoints and the clients' states.

pub mod atomic;
pub mod checkpoint;
pub mod checksummed;
pub mod directory;
pub mod file_lock;
pub mod state_files;
pub mod states;
pub mod stored;
