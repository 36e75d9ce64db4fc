//! What is sent in each phase.

use std::collections::{BTreeMap, BTreeSet};

use fl_core::{ClientId, Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::primitives::{Public, Share};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Keys {
    pub for_shares: Public,
    pub for_masks: Public,
}

#[derive(Serialize, Deserialize)]
pub struct Neighbours {
    pub keys: BTreeMap<ClientId, Keys>,
    pub threshold: usize,
}

/// One holder's shares of a client's two secrets.
#[derive(Serialize, Deserialize)]
pub struct Shares {
    pub of_seed: Share,
    pub of_key: Share,
}

/// Sealed [`Shares`], by the client at the other end.
pub type Sealed = BTreeMap<ClientId, Vec<u8>>;

#[derive(Serialize, Deserialize)]
pub struct Unmask {
    pub sealed: Sealed,
    /// The neighbours whose vectors are in the sum.
    pub survivors: BTreeSet<ClientId>,
}

/// One share for each client.
pub type Revealed = BTreeMap<ClientId, Share>;

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(message).expect("maps and lists of known lengths can be encoded")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes)
        .map_err(|cause| Error::failed(format!("a message of the masking is malformed: {cause}")))
}
