//! Users' text, made safe for each place that it is shown in.

use std::collections::HashMap;

use fl_core::{Error, Result};
use toml::{Table, Value};

/// Without the control characters that would steer a terminal or spoil an XML file.
pub fn plain(text: &str) -> String {
    let unfit = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    text.replace(unfit, " ")
}

/// At most `length` characters.
pub fn shorten(text: &str, length: usize) -> String {
    match text.chars().count() > length {
        true => plain(text).chars().take(length - 1).chain(['…']).collect(),
        false => plain(text),
    }
}

/// Fit for a file's name.
pub fn slug(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '.');
    let words = words.map(|word| word.trim_matches('.'));
    let mut slug = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
    slug.truncate(80);
    slug.to_lowercase()
}

/// Names for files, which differ even where their texts have one slug. Each name in use has the
/// last number that was put after it.
#[derive(Default)]
pub struct Stems(HashMap<String, usize>);

impl Stems {
    pub fn take(&mut self, column: &str, name: &str) -> String {
        let stem = slug(&format!("{} {name}", shorten(column, 36)));
        let stem = stem[..stem.len().min(72)].trim_end_matches(['-', '.']);
        let mut name = stem.to_owned();
        while self.0.contains_key(&name) {
            let number = self.0.entry(stem.into()).or_insert(1);
            *number += 1;
            name = format!("{stem}-{number}");
        }
        self.0.insert(name.clone(), 1);
        name
    }
}

/// About the width of `text` in ems, in Helvetica or in Computer Modern, whichever is wider.
pub fn width(text: &str) -> f64 {
    let of = |c: char| match c {
        _ if " iljtfrI.,:;'|!()[]-".contains(c) => 0.35,
        _ if "mw%@=+<>&#".contains(c) => 0.88,
        'M' | 'W' => 1.1,
        'A'..='Z' => 0.77,
        _ if c.is_ascii() => 0.55,
        _ => crate::latex::transliteration(c).map_or(0.8, |it| width(&it).max(1.0)),
    };
    text.chars().map(of).sum()
}

/// The width of the widest of `lines`.
pub fn widest<'a>(lines: impl IntoIterator<Item = &'a String>) -> f64 {
    lines.into_iter().map(|it| width(it)).fold(0.0, f64::max)
}

/// Lines of at most `ems`, broken at spaces where there are any.
pub fn wrap(text: &str, ems: f64) -> Vec<String> {
    let (mut lines, mut line) = (Vec::new(), String::new());
    for c in plain(text).chars() {
        line.push(c);
        if c != ' ' && line.len() > c.len_utf8() && width(&line) > ems {
            let space = line.rfind(' ').filter(|&at| at > 0).map(|at| at + 1);
            let rest = line.split_off(space.unwrap_or(line.len() - c.len_utf8()));
            lines.push(std::mem::replace(&mut line, rest).trim_end().to_owned());
        }
    }
    lines.push(line);
    lines
}

/// A value in a label, where text needs no quotes.
pub fn show(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// Keys and values as a label, as in `local.lr = 0.1, algorithm.mu = 0.01`.
pub fn describe(keys: &Table) -> String {
    let pairs = keys
        .iter()
        .map(|(key, value)| format!("{key} = {}", show(value)));
    pairs.collect::<Vec<_>>().join(", ")
}

/// Those of `parts` that are not empty, with commas between.
pub fn join(parts: &[String]) -> String {
    let parts = parts.iter().filter(|part| !part.is_empty());
    Vec::from_iter(parts.map(String::as_str)).join(", ")
}

/// `text`, after the name of its column if that has one.
pub fn heading(column: &str, text: &str) -> String {
    match column {
        "" => text.into(),
        _ => format!("{column}: {text}"),
    }
}

fn escape(text: &str, replacement: impl Fn(char) -> Option<String>) -> String {
    let each = |c: char| replacement(c).unwrap_or_else(|| c.into());
    plain(text).chars().map(each).collect()
}

pub fn html(text: &str) -> String {
    let entity = |c: char| format!("&#{};", u32::from(c));
    escape(text, |c| "&<>\"'".contains(c).then(|| entity(c)))
}

/// For the text of an element, where quotes are safe.
pub fn xml(text: &str) -> String {
    let text = plain(text).replace('&', "&amp;");
    text.replace('<', "&lt;").replace('>', "&gt;")
}

pub fn markdown(text: &str) -> String {
    let special = |c| "\\`*_[]<>|&~$#".contains(c);
    escape(text, |c| special(c).then(|| format!("\\{c}")))
}

/// A spreadsheet takes a field that starts like a formula for one, quoted or not.
pub fn spreadsheet(text: &str) -> String {
    let text = plain(text);
    match text.trim_start().starts_with(['=', '+', '-', '@']) {
        true => format!("'{text}"),
        false => text,
    }
}

pub fn csv(lines: impl IntoIterator<Item = Vec<String>>) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for line in lines {
        writer.write_record(line).map_err(Error::failed)?;
    }
    let bytes = writer.into_inner().map_err(Error::failed)?;
    String::from_utf8(bytes).map_err(Error::failed)
}

/// A number in a CSV file, or an empty cell.
pub fn number(value: Option<f64>) -> String {
    value.map_or(String::new(), |value| value.to_string())
}
