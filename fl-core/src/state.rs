//! How a server's, a client's and a selector's state is stored: by field name, so that it can grow.
//!
//! A new field needs `#[serde(default)]`, and a new key of a [`settings!`](crate::settings) struct
//! needs nothing: a state that was stored without them gets the default. A field that is gone is
//! ignored. Runs of format 1 stored their states by position; see [`added`] to keep those resuming.

use std::any::type_name;
use std::cell::Cell;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Error, Result};

/// What starts a state that has field names. Each state says so itself, since a resumed run keeps
/// the old ones of the clients that it does not choose.
const BY_NAME: &[u8] = b"\xfffl-state";
/// What starts the state of a type that borrows bytes or text while it is decoded. postbag cannot
/// lend those, so such a state stays in postcard, and cannot grow.
const BY_POSITION: &[u8] = b"\xfffl-fixed";

thread_local! {
    static READS_FORMAT_1: Cell<bool> = const { Cell::new(false) };
}

/// The bytes that `state` is stored as.
pub fn encode<T: Serialize + DeserializeOwned>(state: &T) -> Result<Vec<u8>> {
    encode_if_changed(state, &[]).map(Option::unwrap_or_default)
}

/// As [`encode`], unless those bytes are `before`.
pub(crate) fn encode_if_changed<T: Serialize + DeserializeOwned>(
    state: &T,
    before: &[u8],
) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::with_capacity(before.len());
    bytes.extend(BY_NAME);
    let is_encoded = postbag::serialize_full(&mut bytes, state).is_ok();
    if !is_encoded || bytes != before && decode::<T>(&bytes).is_err() {
        bytes = [BY_POSITION, &crate::runtime::encode(state)?].concat();
    }
    Ok((bytes != before).then_some(bytes))
}

/// The state that `bytes` hold, in any format.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    if let Some(positional) = bytes.strip_prefix(BY_POSITION) {
        return crate::runtime::decode(positional);
    }
    let Some(named) = bytes.strip_prefix(BY_NAME) else {
        READS_FORMAT_1.set(true);
        let state = crate::runtime::decode(bytes);
        READS_FORMAT_1.set(false);
        return state;
    };
    postbag::from_full_slice(named)
        .map_err(|cause| Error::failed(format!("cannot decode {}: {cause}", type_name::<T>())))
}

/// Reads a field or key that format 1 did not have, as `None` from a state of that format.
///
/// ```
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Counter {
///     rounds: u32,
///     #[serde(default, deserialize_with = "fl_core::state::added")]
///     best: Option<f64>,
/// }
///
/// let format_1 = [7];
/// let counter: Counter = fl_core::state::decode(&format_1)?;
/// assert_eq!((counter.rounds, counter.best), (7, None));
/// # Ok::<(), fl_core::Error>(())
/// ```
pub fn added<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    field: D,
) -> Result<Option<T>, D::Error> {
    match READS_FORMAT_1.get() {
        true => Ok(None),
        false => Option::deserialize(field),
    }
}
