//! A client of any type: its state as bytes, and its exchanges by name.

use std::any::Any;
use std::collections::BTreeMap;

use super::ErasedMessage;
use crate::data::Rows;
use crate::params::Resident;
use crate::state::{decode, encode, encode_if_changed};
use crate::{Client, ClientId, Context, Exchanges, Local, Params, Result, Round, Stream};

/// The name of the exchange that [`Client::train`] answers.
pub const TRAIN: &str = "train";

/// The name of the exchange in which a client scores its [personal
/// model](Client::personal_model) on its held-out rows: [`Params`] down, a [`Score`](crate::Score) up.
pub const EVALUATE: &str = "evaluate";

/// What a client [keeps](Context::keep) between the exchanges of one round.
pub type Scratch = Vec<Box<dyn Any + Send>>;

/// The engine's side of a [`Context`]: what it lends a client for one exchange.
#[non_exhaustive]
pub struct ClientEnv {
    pub(crate) id: ClientId,
    pub(crate) round: Round,
    pub(crate) holdout: Rows,
    pub(crate) initial: Params,
    pub(crate) stream: Stream,
    /// Local training, whose meter the engine reads afterwards.
    pub local: Local,
    /// What the client has kept.
    pub scratch: Scratch,
    /// What the client has recorded.
    pub figures: BTreeMap<String, f64>,
    /// If the tensors of the client's state are to stay on the device: those that its bytes refer to,
    /// before and then after it answers.
    pub resident: Option<Resident>,
}

impl ClientEnv {
    /// One with nothing kept or recorded.
    pub fn new(
        id: ClientId,
        round: Round,
        local: Local,
        holdout: Rows,
        initial: Params,
        stream: Stream,
    ) -> Self {
        Self {
            id,
            round,
            holdout,
            initial,
            stream,
            local,
            scratch: Scratch::new(),
            figures: BTreeMap::new(),
            resident: None,
        }
    }
}

/// Every client of one algorithm. A state of `None` is that of a client before its first round.
pub trait AnyClient: Send + Sync {
    /// Answers `request`. Also gives the client's new state, if it changed.
    fn answer(
        &self,
        exchange: &str,
        state: Option<&[u8]>,
        request: ErasedMessage,
        env: &mut ClientEnv,
    ) -> Result<(ErasedMessage, Option<Vec<u8>>)>;

    /// The bytes of a state with its `resident` tensors in them.
    fn with_tensors(&self, state: &[u8], resident: Resident) -> Result<Vec<u8>>;

    /// See [`Client::personal_model`].
    fn personal_model(&self, state: Option<&[u8]>, global: &Params) -> Result<Params>;

    /// The request of `exchange` that `bytes` encode.
    fn decode_request(&self, exchange: &str, bytes: &[u8]) -> Result<ErasedMessage>;

    /// The reply of `exchange` that `bytes` encode.
    fn decode_reply(&self, exchange: &str, bytes: &[u8]) -> Result<ErasedMessage>;
}

pub(super) struct Clients<C> {
    fresh: Vec<u8>,
    fresh_resident: (Vec<u8>, Resident),
    exchanges: Exchanges<C>,
}

impl<C: Client> Clients<C> {
    pub fn new(fresh: &C) -> Result<Self> {
        let mut resident = Resident::default();
        Ok(Self {
            fresh_resident: (resident.during(|| encode(fresh))?, resident),
            fresh: encode(fresh)?,
            exchanges: Exchanges::of_client(),
        })
    }
}

impl<C: Client> AnyClient for Clients<C> {
    fn answer(
        &self,
        exchange: &str,
        state: Option<&[u8]>,
        request: ErasedMessage,
        env: &mut ClientEnv,
    ) -> Result<(ErasedMessage, Option<Vec<u8>>)> {
        let handler = self.exchanges.named(exchange)?.handler;
        let Some(resident) = env.resident.take() else {
            let before = state.unwrap_or(&self.fresh);
            let mut client: C = decode(before)?;
            let reply = handler(&mut client, request, &mut Context(env))?;
            return Ok((reply, encode_if_changed(&client, before)?));
        };
        let fresh = || (&self.fresh_resident.0[..], self.fresh_resident.1.clone());
        let (before, mut old) = state.map_or_else(fresh, |bytes| (bytes, resident));
        let (mut client, mut new) = (old.during(|| decode::<C>(before))?, Resident::default());
        let reply = handler(&mut client, request, &mut Context(env))?;
        let changed = new.during(|| encode_if_changed(&client, before))?;
        let changed = changed.or_else(|| (!new.is(&old)).then(|| before.to_vec()));
        env.resident = Some(if changed.is_some() {
            new.compact()
        } else {
            old
        });
        Ok((reply, changed))
    }

    fn with_tensors(&self, state: &[u8], mut resident: Resident) -> Result<Vec<u8>> {
        encode(&resident.during(|| decode::<C>(state))?)
    }

    fn personal_model(&self, state: Option<&[u8]>, global: &Params) -> Result<Params> {
        Ok(decode::<C>(state.unwrap_or(&self.fresh))?.personal_model(global))
    }

    fn decode_request(&self, exchange: &str, bytes: &[u8]) -> Result<ErasedMessage> {
        (self.exchanges.named(exchange)?.decode_request)(bytes)
    }

    fn decode_reply(&self, exchange: &str, bytes: &[u8]) -> Result<ErasedMessage> {
        (self.exchanges.named(exchange)?.decode_reply)(bytes)
    }
}
