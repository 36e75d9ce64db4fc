//! Users' text, made safe for each place that it is shown in.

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

pub fn markdown(text: &str) -> String {
    let special = |c| "\\`*_[]<>|&~$#".contains(c);
    escape(text, |c| special(c).then(|| format!("\\{c}")))
}

/// For pdflatex, which has no Greek in text.
pub fn latex(text: &str) -> String {
    const GREEK: &str = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi \
        mathit{o} pi rho varsigma sigma tau upsilon phi chi psi omega";
    escape(text, |c| {
        let command = match c {
            '&' | '%' | '$' | '#' | '_' | '{' | '}' => return Some(format!("\\{c}")),
            // After a row's `\\`, these two would be read as its arguments.
            '[' | '*' => return Some(format!("{{{c}}}")),
            'α'..='ω' => {
                let name = GREEK.split(' ').nth(c as usize - 'α' as usize)?;
                return Some(format!("$\\{name}$"));
            }
            '\\' => r"\textbackslash{}",
            '~' => r"\textasciitilde{}",
            '^' => r"\textasciicircum{}",
            '<' => r"\textless{}",
            '>' => r"\textgreater{}",
            '|' => r"\textbar{}",
            '±' => r"$\pm$",
            '†' => r"\dag{}",
            '‡' => r"\ddag{}",
            '–' => "--",
            _ => return None,
        };
        Some(command.into())
    })
}

/// A spreadsheet takes a field that starts like a formula for one, quoted or not.
pub fn spreadsheet(text: &str) -> String {
    let text = plain(text);
    match text.trim_start().starts_with(['=', '+', '-', '@']) {
        true => format!("'{text}"),
        false => text,
    }
}
