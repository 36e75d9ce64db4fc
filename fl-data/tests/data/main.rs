//! Tests of the readers, partitioners and task streams, all through configs.

mod columns;
mod csv_forms;
mod csv_values;
mod damaged;
mod downloads;
mod formats;
mod graphs;
mod images;
mod leaf;
mod named;
mod npz;
mod partitions;
mod parts;
mod server;
mod sites;
mod support;
mod targets;
mod tasks;
mod text;
