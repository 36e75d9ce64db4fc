//! The round loop of fl: worker threads, selection, checkpoints and the run's folder.
