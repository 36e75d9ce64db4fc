//! JSON files that carry their own checksum.

use std::path::Path;

use fl_core::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Serialize, Deserialize)]
struct Checksummed {
    blake3: String,
    content: Value,
}

fn hash(content: &Value) -> String {
    blake3::hash(content.to_string().as_bytes()).to_string()
}

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let content = serde_json::to_value(value).map_err(Error::failed)?;
    let blake3 = hash(&content);
    serde_json::to_vec(&Checksummed { blake3, content }).map_err(Error::failed)
}

/// `None` if there is no such file.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    if !path.exists() {
        return Ok(None);
    }
    let bytes = std::fs::read(path).map_err(|cause| Error::reading(path, cause))?;
    let checksummed = serde_json::from_slice::<Checksummed>(&bytes).ok();
    let whole = checksummed.filter(|it| it.blake3 == hash(&it.content));
    let value = whole.and_then(|it| serde_json::from_value(it.content).ok());
    let damaged = || Error::input(format!("{} is damaged", path.display()));
    value.map(Some).ok_or_else(damaged)
}
