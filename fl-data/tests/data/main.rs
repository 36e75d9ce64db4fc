//! Tests of the readers, partitioners and task streams, all through configs.

mod csv_forms;
mod csv_values;
mod damaged;
mod downloads;
mod graphs;
mod images;
mod leaf;
mod named;
mod npz;
mod partitions;
mod sites;
mod support;
mod tasks;
mod text;
