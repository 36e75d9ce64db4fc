//! JSON, for the readers and for a run's artifacts.

use std::collections::HashSet;
use std::fmt;
use std::io::BufReader;
use std::marker::PhantomData;
use std::path::Path;

use fl_core::data::Artifacts;
use fl_core::{Error, Result};
use serde::de::{self, DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::{decode, files};

/// Reads a JSON file, which may be gzipped or start with a byte-order mark.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let file = decode::open(path, None)?;
    serde_json::from_reader(BufReader::new(file)).map_err(|cause| Error::reading(path, cause))
}

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(Error::failed)
}

/// Reads what a client [encoded](encode).
pub fn summary<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let damaged = |cause| Error::input(format!("its summary is damaged: {cause}"));
    serde_json::from_slice(bytes).map_err(damaged)
}

/// Reads a [`summary`] for each client.
pub fn summaries<T: DeserializeOwned>(summaries: &[Vec<u8>]) -> Result<Vec<T>> {
    let read = |(client, bytes): (usize, &Vec<u8>)| {
        summary(bytes).map_err(|cause| cause.at(format!("client {client}")))
    };
    summaries.iter().enumerate().map(read).collect()
}

/// Adds `value` to a run's artifacts.
pub fn save(artifacts: &mut Artifacts, name: &str, value: &impl Serialize) -> Result<()> {
    let mut bytes = encode(value)?;
    bytes.push(b'\n');
    artifacts.insert(name.into(), bytes);
    Ok(())
}

/// Reads what [`save`] wrote.
pub fn restore<T: DeserializeOwned>(artifacts: &Artifacts, name: &str) -> Result<T> {
    let bytes = artifacts.get(name);
    let bytes = bytes.ok_or_else(|| Error::input(format!("the run has no {name}")))?;
    serde_json::from_slice(bytes).map_err(|cause| Error::reading(name.as_ref(), cause))
}

/// An object's entries in order, with no key twice; or a list's items, named by their places.
pub struct Entries<T>(pub Vec<(String, T)>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Entries<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(EntriesVisitor(PhantomData))
    }
}

struct EntriesVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for EntriesVisitor<T> {
    type Value = Entries<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object with an entry for each client")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Entries<T>, A::Error> {
        let (mut entries, mut seen) = (Vec::new(), HashSet::new());
        while let Some(key) = map.next_key::<String>()? {
            if !seen.insert(key.clone()) {
                let cause = format!("{} is there twice", files::quoted(&key));
                return Err(de::Error::custom(cause));
            }
            entries.push((key, map.next_value()?));
        }
        Ok(Entries(entries))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Entries<T>, A::Error> {
        let mut entries = Vec::new();
        while let Some(item) = list.next_element()? {
            entries.push((entries.len().to_string(), item));
        }
        Ok(Entries(entries))
    }
}
