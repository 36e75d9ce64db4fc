//! A config as the user gave it: a file, then overrides, each key with its origin.

use std::fmt::Display;
use std::io::Read;
use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};
use toml::{Table, Value};

use super::{Section, nearest};
use crate::{Error, Result};

/// The largest config that is read.
const MAX_BYTES: u64 = 16 << 20;

/// One key as it was given.
#[derive(Clone, Debug)]
pub(super) struct Given {
    section: String,
    pub key: String,
    pub value: Value,
    pub origin: String,
    pub folder: PathBuf,
    /// Given for a name that was since changed, so dropped if the new name does not have it.
    pub inherited: bool,
}

/// An experiment's keys, not yet checked. The default is the empty config.
#[derive(Clone, Debug, Default)]
pub struct Config {
    given: Vec<Given>,
    /// Each section's name and where it first stood. A section can be present with no keys.
    sections: Vec<(String, String)>,
    /// The name that a section had before an override first changed it; `None` is its default.
    former_names: Vec<(String, Option<String>)>,
}

impl Config {
    /// Reads a TOML file.
    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&Self::read_text(path)?, path)
    }

    /// The text of a TOML file, which may be UTF-8 or, as PowerShell saves it, UTF-16.
    #[doc(hidden)]
    pub fn read_text(path: &Path) -> Result<String> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|cause| Error::reading(path, cause))?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(Error::reading(path, "a file of settings is at most 16 MiB"));
        }
        let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
            let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
            String::from_utf16(&units).map_err(|cause| Error::reading(path, cause))
        };
        match &bytes[..] {
            [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
            [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
            [0xef, 0xbb, 0xbf, rest @ ..] | rest => match str::from_utf8(rest) {
                Ok(text) => Ok(text.into()),
                Err(cause) => Err(Error::input("this is not UTF-8; save the file as UTF-8")
                    .at(place(path, rest, cause.valid_up_to()))),
            },
        }
    }

    /// Parses `text`, which is the content of `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let origin = |offset| place(path, text.as_bytes(), offset);
        let syntax = |cause: toml::de::Error| {
            Error::input(cause.message()).at(origin(cause.span().map_or(0, |span| span.start)))
        };
        // Only the first of the two parses knows lines, and only the second has plain values.
        let spanned = DeTable::parse(text).map_err(syntax)?.into_inner();
        let values: Table = text.parse().map_err(syntax)?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let mut config = Self::default();
        for (name, item) in &spanned {
            let (line, name) = (origin(name.span().start), &**name.get_ref());
            if let DeValue::Table(keys) = item.get_ref() {
                config.mention(name, &line);
                for key in keys.keys() {
                    let (line, key) = (origin(key.span().start), &**key.get_ref());
                    config.put(name, key, values[name][key].clone(), line, folder);
                }
            } else {
                config.put("", name, values[name].clone(), line, folder);
            }
        }
        Ok(config)
    }

    fn mention(&mut self, section: &str, origin: &str) {
        if !section.is_empty() && !self.has_section(section) {
            self.sections.push((section.into(), origin.into()));
        }
    }

    fn put(&mut self, section: &str, key: &str, value: Value, origin: String, folder: &Path) {
        self.mention(section, &origin);
        (self.given).retain(|given| (&*given.section, &*given.key) != (section, key));
        self.given.push(Given {
            section: section.into(),
            key: key.into(),
            value,
            origin,
            folder: folder.into(),
            inherited: false,
        });
    }

    /// Applies `--set KEY=VALUE`. A value that is not TOML is text, so names need no quotes.
    pub fn assign(&mut self, assignment: &str) -> Result<()> {
        let Some((key, text)) = assignment.split_once('=') else {
            let cause = "expected KEY=VALUE, as in local.lr=0.05";
            return Err(Error::input(cause).at(format!("--set {assignment}")));
        };
        let text = text.trim();
        let value = match text.parse::<Value>() {
            Ok(value) if !value.is_datetime() => value,
            _ => text.parse::<f64>().map_or(text.into(), Value::Float),
        };
        self.set(key.trim(), value, "--set", Path::new(""));
        Ok(())
    }

    /// Overrides a key such as `local.lr`. Errors about it will name `origin`, and a path in it is
    /// relative to `folder`.
    ///
    /// Changing a section's `name` drops the keys given so far that only the old name had, so set
    /// names first.
    pub fn set(&mut self, key: &str, value: Value, origin: impl Display, folder: &Path) {
        if let (Value::Table(keys), false) = (&value, key.contains('.')) {
            let origin = origin.to_string();
            self.mention(key, &origin);
            let (names, others): (Vec<_>, Vec<_>) = keys.iter().partition(|(k, _)| *k == "name");
            for (inner, value) in names.into_iter().chain(others) {
                self.set(&format!("{key}.{inner}"), value.clone(), &*origin, folder);
            }
            return;
        }
        let (section, inner) = key.split_once('.').unwrap_or(("", key));
        if let Some((table, field)) = inner.split_once('.') {
            // A key inside an inline table, as in `local.schedule.factor`.
            let old = self.get(&format!("{section}.{table}"));
            let mut fields = old.and_then(Value::as_table).cloned().unwrap_or_default();
            fields.insert(field.into(), value);
            return self.put(section, table, fields.into(), origin.to_string(), folder);
        }
        if inner == "name" && self.get(key) != Some(&value) {
            self.rename(section);
        }
        self.put(section, inner, value, origin.to_string(), folder);
    }

    fn rename(&mut self, section: &str) {
        let name = self.get(&format!("{section}.name"));
        let name = name.and_then(Value::as_str).map(String::from);
        self.former_names.push((section.into(), name));
        for given in &mut self.given {
            given.inherited |= given.section == section;
        }
    }

    /// The value given for a key such as `local.lr`.
    pub fn get(&self, key: &str) -> Option<&Value> {
        let wanted = key.split_once('.').unwrap_or(("", key));
        let mut given = self.given.iter();
        let found = given.find(|given| (&*given.section, &*given.key) == wanted);
        found.map(|given| &given.value)
    }

    /// Whether a section is present, even with no keys.
    pub fn has_section(&self, section: &str) -> bool {
        self.sections.iter().any(|(name, _)| name == section)
    }

    /// A section to read. The top of the file is the section `""`.
    pub fn section(&self, name: &str) -> Section {
        self.section_after(name, |_, _| true)
    }

    /// A section whose `name` may have been changed. `had(former_name, key)` says whether a key
    /// was valid before; one that never was is a mistake, and is not dropped.
    #[doc(hidden)]
    pub fn section_after(&self, name: &str, had: impl Fn(Option<&str>, &str) -> bool) -> Section {
        let formers = || self.former_names.iter().filter(|(of, _)| of == name);
        let given = self.given.iter().filter(|given| given.section == name);
        let given = given.cloned().map(|mut given| {
            given.inherited &= formers().any(|(_, former)| had(former.as_deref(), &given.key));
            given
        });
        let heading = self.sections.iter().find(|(section, _)| section == name);
        let origin = heading.map(|(_, origin)| origin.clone());
        Section::new(name, origin, given.collect())
    }

    /// Refuses any section that is not among `known`.
    #[doc(hidden)]
    pub fn only_sections(&self, known: &[&str]) -> Result<()> {
        let mut sections = self.sections.iter();
        let Some((name, origin)) = sections.find(|(name, _)| !known.contains(&&**name)) else {
            return Ok(());
        };
        let near = nearest(name, known.iter().copied()).unwrap_or_default();
        let cause = format!("unknown section [{name}]; the nearest valid one is [{near}]");
        Err(Error::input(cause).at(origin))
    }
}

/// `file:line` for a byte offset.
fn place(path: &Path, text: &[u8], offset: usize) -> String {
    let breaks = text.iter().take(offset).filter(|&&byte| byte == b'\n');
    format!("{}:{}", path.display(), breaks.count() + 1)
}
