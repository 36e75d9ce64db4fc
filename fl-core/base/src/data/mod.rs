//! What data is, whoever reads it: rows, their schema, and the traits that load and divide them.

mod augmentation;
mod dataset;
mod graph;
mod rows;
mod source;

pub use augmentation::{Augmentation, CropFlip};
pub use dataset::{Dataset, InMemory, Input, PADDING, Schema};
pub use graph::{Graph, NodeRole};
pub use rows::Rows;
pub use source::{
    Artifacts, Data, Disclosure, Owners, Partitioner, Pool, Sites, Source, Task, TaskStream,
};
