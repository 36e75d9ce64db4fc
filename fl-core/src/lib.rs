//! The traits and vocabulary of fl: servers, clients, models, data and local training.
