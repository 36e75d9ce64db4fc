//! Tests of the readers, partitioners and task streams, all through configs.

mod partitions;
mod support;
mod tasks;
