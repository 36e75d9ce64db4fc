//! Clients that work against the federation.

use crate::data::{Rows, Schema};
use crate::{Params, Result, Stream};

/// What `[attack]` selects. The engine applies it to each [`Update`](crate::Update) of the attacking clients,
/// before any compression, clipping or masking, so no algorithm knows of it.
///
/// ```
/// use fl_core::{Attack, Params, Result, Stream};
///
/// /// Takes the global model, and gives nothing back.
/// struct FreeRider;
///
/// impl Attack for FreeRider {
///     fn forge(&self, delta: &Params, _: &[Params], _: &mut Stream) -> Result<Params> {
///         Ok(delta.zeros_like())
///     }
/// }
/// ```
pub trait Attack: Send + Sync {
    /// What an attacker sends in place of `delta`, which has its update's parameters. Running statistics stay as
    /// they are. `honest` is empty unless the attack [sees those](Self::sees_honest_updates).
    fn forge(&self, delta: &Params, honest: &[Params], stream: &mut Stream) -> Result<Params>;

    /// Whether an attacker knows the round's honest updates of its own shape, as only a simulation can arrange.
    fn sees_honest_updates(&self) -> bool {
        false
    }

    /// Refuses rows that the attack has no meaning for.
    fn check(&self, _schema: &Schema) -> Result<()> {
        Ok(())
    }

    /// What an attacker trains on in place of its `rows`. It must be as many.
    fn poison(&self, rows: &Rows, _stream: &mut Stream) -> Rows {
        rows.clone()
    }

    /// For an attack with an aim: rows that are made from `test`, and labelled as the attacker would like. The
    /// global model's accuracy on them is logged as `attack_success_rate`.
    fn triggered(&self, _test: &Rows) -> Option<Rows> {
        None
    }
}
