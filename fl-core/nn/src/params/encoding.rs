//! `Params` under serde: the layout, then each tensor as raw little-endian bytes.
//!
//! Decoding allocates only for bytes that it has been given, never for what a layout claims.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Buffer, Floats, Layout, Params, check_lengths, resident};
use crate::Device;

pub(super) fn little_endian(values: &[f32]) -> Cow<'_, [u8]> {
    if cfg!(target_endian = "little") {
        Cow::Borrowed(bytemuck::cast_slice(values))
    } else {
        values
            .iter()
            .flat_map(|value| value.to_le_bytes())
            .collect()
    }
}

pub(super) fn from_little_endian(bytes: &[u8]) -> Floats {
    let (words, _) = bytes.as_chunks::<4>();
    Floats::collect(
        words.len(),
        words.iter().map(|&word| f32::from_le_bytes(word)),
    )
}

impl Serialize for Buffer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&little_endian(&self.values()))
    }
}

/// One tensor's values, in ordinary memory.
struct Decoded(Floats);

impl<'de> Deserialize<'de> for Decoded {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(Bytes).map(Self)
    }
}

struct Bytes;

impl<'de> Visitor<'de> for Bytes {
    type Value = Floats;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("four bytes for each value of a tensor")
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Floats, E> {
        if !bytes.len().is_multiple_of(4) {
            return Err(E::invalid_length(bytes.len(), &self));
        }
        Ok(from_little_endian(bytes))
    }

    /// Text formats write bytes as a list of numbers.
    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Floats, A::Error> {
        let mut bytes = Vec::new();
        while let Some(byte) = list.next_element()? {
            bytes.push(byte);
        }
        self.visit_bytes(&bytes)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "Params")]
struct Encoded<Values> {
    layout: Arc<Layout>,
    values: Values,
}

impl Serialize for Params {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // No `Params` has values without a layout, so that can stand for resident ones.
        let (layout, values) = match resident::hold(self) {
            Some(place) => (Arc::default(), vec![place]),
            None => (self.layout.clone(), self.to_host().buffers.clone()),
        };
        Encoded { layout, values }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Params {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Encoded::<Vec<Decoded>> { layout, values } = Encoded::deserialize(deserializer)?;
        if let (true, [Decoded(place)]) = (layout.is_empty(), &values[..])
            && let Some(params) = resident::find(place)
        {
            return Ok(params);
        }
        check_lengths(&layout, values.iter().map(|values| values.0.len()))
            .map_err(de::Error::custom)?;
        Ok(Self::from_floats(
            layout,
            values.into_iter().map(|values| values.0),
            &Device::current(),
        ))
    }
}
