//! Choosing each round's clients.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::runtime::{decode, encode};
use crate::{ClientId, Result, Round, Stream};

/// What `[selection]` selects.
///
/// ```
/// use fl_core::{ClientId, Draw, Result, Selector};
///
/// /// One client a round, each in turn.
/// struct InTurn;
///
/// impl Selector for InTurn {
///     type State = usize;
///
///     fn seats(&self, _clients: usize) -> Result<usize> {
///         Ok(1)
///     }
///
///     fn select(&self, turns: &mut usize, draw: &mut Draw) -> Vec<ClientId> {
///         *turns += 1;
///         vec![ClientId::new((*turns - 1) % draw.clients)]
///     }
/// }
/// ```
pub trait Selector: Send + Sync {
    /// What it remembers from round to round. The engine stores it.
    type State: Default + Serialize + DeserializeOwned;

    /// Whether it is useless without `[contribution]` scores.
    const NEEDS_SCORES: bool = false;

    /// The largest cohort that it will choose among `clients` clients, or why it cannot choose.
    fn seats(&self, clients: usize) -> Result<usize>;

    /// A round's clients. The engine leaves out those with no samples.
    fn select(&self, state: &mut Self::State, draw: &mut Draw) -> Vec<ClientId>;

    /// Takes the contribution scores of the round's clients that replied.
    fn learn(&self, _state: &mut Self::State, _scores: &[(ClientId, f64)]) {}
}

/// What a [`Selector`] chooses from.
#[derive(Debug)]
#[non_exhaustive]
pub struct Draw {
    /// The round.
    pub round: Round,
    /// Clients are numbered below this.
    pub clients: usize,
    /// The round's stream for selection, which is the same under every algorithm.
    pub stream: Stream,
}

impl Draw {
    /// For the engine: a draw among `clients` clients.
    pub fn new(round: Round, clients: usize, stream: Stream) -> Self {
        Self {
            round,
            clients,
            stream,
        }
    }
}

/// Any [`Selector`], with its state as bytes; none at first.
pub trait AnySelector: Send + Sync {
    /// See [`Selector::NEEDS_SCORES`].
    fn needs_scores(&self) -> bool;
    /// See [`Selector::seats`].
    fn largest_cohort(&self, clients: usize) -> Result<usize>;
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

    fn choose(&self, state: &mut Vec<u8>, draw: &mut Draw) -> Result<Vec<ClientId>> {
        with_state::<S, _>(state, |state| self.select(state, draw))
    }

    fn observe(&self, state: &mut Vec<u8>, scores: &[(ClientId, f64)]) -> Result<()> {
        with_state::<S, _>(state, |state| self.learn(state, scores))
    }
}
