//! What a run stores so that it can go on: checkpoints and the clients' states.

pub mod atomic;
pub mod checkpoint;
pub mod sealed;
pub mod states;
