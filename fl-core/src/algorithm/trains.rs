//! Which models an algorithm is judged by.

/// The models that an algorithm trains.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trains {
    /// One model for all clients.
    Global,
    /// That, and a [personal model](super::Client::personal_model) for each client.
    GlobalAndPersonal,
    /// Personal models alone. Some or all of the global model keeps its starting values, so no
    /// table shows its scores.
    Personal,
}
