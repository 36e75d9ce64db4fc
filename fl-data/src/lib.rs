//! Readers, partitioners and task streams for fl.
