//! One of LEAF's JSON files.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;

use fl_core::{Error, Result};
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::files::quoted;
use crate::json::{self, Entries};
use crate::notes::Notes;

/// One entry of `x` or `y`: its numbers and its strings, however deep in lists they are.
#[derive(Default)]
pub struct Entry {
    pub numbers: Vec<f32>,
    pub texts: Vec<String>,
    /// Whether it holds an object, as the `y` of Reddit does.
    pub has_object: bool,
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut entry = Self::default();
        deserializer.deserialize_any(&mut entry)?;
        entry.numbers.shrink_to_fit();
        Ok(entry)
    }
}

impl<'de> DeserializeSeed<'de> for &mut Entry {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Entry {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number, text, or a list of them")
    }

    fn visit_f64<E>(self, number: f64) -> Result<(), E> {
        self.numbers.push(number as f32);
        Ok(())
    }

    fn visit_i64<E: serde::de::Error>(self, number: i64) -> Result<(), E> {
        self.visit_f64(number as f64)
    }

    fn visit_u64<E: serde::de::Error>(self, number: u64) -> Result<(), E> {
        self.visit_f64(number as f64)
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.texts.push(text.into());
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<(), A::Error> {
        self.has_object = true;
        IgnoredAny.visit_map(map).map(drop)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(&mut *self)?.is_some() {}
        Ok(())
    }
}

#[derive(Deserialize)]
pub struct User {
    pub x: Vec<Entry>,
    pub y: Vec<Entry>,
}

#[derive(Deserialize)]
struct File {
    users: Vec<serde_json::Value>,
    num_samples: Option<Vec<usize>>,
    user_data: Entries<User>,
}

/// The users of a file, in the order of its list `users`.
pub fn read(path: &Path, notes: &mut Notes) -> Result<Vec<(String, User)>> {
    let file: File = json::read(path)?;
    let mut data: HashMap<_, _> = file.user_data.0.into_iter().collect();
    let refuse =
        |name: &str, cause: &str| Error::reading(path, format!("user {} {cause}", quoted(name)));
    let mut users = Vec::new();
    for (index, name) in file.users.iter().enumerate() {
        let name = name.as_str().map_or_else(|| name.to_string(), Into::into);
        let user = data.remove(&name);
        let user = user.ok_or_else(|| refuse(&name, "is listed twice, or has no user_data"))?;
        let (x, y) = (user.x.len(), user.y.len());
        let claimed = (file.num_samples.as_ref()).map(|it| it.get(index).copied().unwrap_or(0));
        if x != y {
            return Err(refuse(&name, &format!("has {x} inputs and {y} labels")));
        } else if claimed.is_some_and(|claimed| claimed != x) {
            // LEAF's split of Shakespeare drops the windows that overlap, and counts them still.
            notes.add("num_samples disagrees with the rows that are there, which are all read.");
        }
        users.push((name, user));
    }
    match data.keys().min() {
        None => Ok(users),
        Some(name) => Err(refuse(name, "has user_data, but is not in `users`")),
    }
}
