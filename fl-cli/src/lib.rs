//! The fl command: federated-learning experiments.
