//! A selector of any type.

use crate::state::{decode, encode};
use crate::{ClientId, Draw, Result, Selector};

/// Any [`Selector`], with its state as bytes; none at first.
pub trait AnySelector: Send + Sync {
    /// See [`Selector::NEEDS_SCORES`].
    fn needs_scores(&self) -> bool;
    /// See [`Selector::seats`].
    fn largest_cohort(&self, clients: usize) -> Result<usize>;
    /// See [`Selector::rate`].
    fn poisson_rate(&self) -> Option<f64>;
    /// See [`Selector::is_uniform`].
    fn draws_uniformly(&self) -> bool;
    /// See [`Selector::select`].
    fn choose(&self, state: &mut Vec<u8>, draw: &mut Draw) -> Result<Vec<ClientId>>;
    /// See [`Selector::learn`].
    fn observe(&self, state: &mut Vec<u8>, scores: &[(ClientId, f64)]) -> Result<()>;
}

fn with_state<S: Selector, T>(
    bytes: &mut Vec<u8>,
    f: impl FnOnce(&mut S::State) -> T,
) -> Result<T> {
    let mut state = match bytes.is_empty() {
        true => S::State::default(),
        false => decode(bytes)?,
    };
    let result = f(&mut state);
    *bytes = encode(&state)?;
    Ok(result)
}

impl<S: Selector> AnySelector for S {
    fn needs_scores(&self) -> bool {
        S::NEEDS_SCORES
    }

    fn largest_cohort(&self, clients: usize) -> Result<usize> {
        self.seats(clients)
    }

    fn poisson_rate(&self) -> Option<f64> {
        self.rate()
    }

    fn draws_uniformly(&self) -> bool {
        self.is_uniform()
    }

    fn choose(&self, state: &mut Vec<u8>, draw: &mut Draw) -> Result<Vec<ClientId>> {
        with_state::<S, _>(state, |state| self.select(state, draw))
    }

    fn observe(&self, state: &mut Vec<u8>, scores: &[(ClientId, f64)]) -> Result<()> {
        with_state::<S, _>(state, |state| self.learn(state, scores))
    }
}
