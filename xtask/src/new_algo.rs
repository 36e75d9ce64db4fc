//! `cargo xtask new-algo NAME`: a copy of `xtask/template`, renamed and registered.
//!
//! The template is a member of the workspace, so it is compiled and tested with all else.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::cache::unwritable;
use crate::cargo::root;
use crate::{Result, process};

const FILES: [&str; 6] = [
    "Cargo.toml",
    "src/lib.rs",
    "src/config.rs",
    "src/server.rs",
    "src/client.rs",
    "tests/template.rs",
];

pub fn run(name: &str) -> Result {
    let root = root()?;
    check(name, &root)?;
    let (folder, snake) = (format!("fl-algos/{name}"), name.replace('-', "_"));

    // Everything is read and worked out first, so that a refusal changes nothing.
    let mut files: Vec<(PathBuf, String)> = Vec::new();
    for file in FILES {
        let text = read(&root.join("xtask/template").join(file))?;
        let path = root.join(&folder).join(file.replace("template", &snake));
        files.push((path, rename(&text, name).replace("publish = false\n", "")));
    }
    let version = env!("CARGO_PKG_VERSION");
    let member = format!("    \"{folder}\",");
    let dependency = format!("fl-{name} = {{ path = \"{folder}\", version = \"={version}\" }}");
    let uses = format!("fl-{name}.workspace = true");
    let call = format!("    fl_{snake}::register(registry);");
    for (file, lines) in [
        (
            "Cargo.toml",
            &[("\"fl-algos/", member), ("fl-", dependency)][..],
        ),
        ("fl-algos/Cargo.toml", &[("fl-", uses)]),
        ("fl-algos/src/lib.rs", &[("fl_", call)]),
    ] {
        let mut text = read(&root.join(file))?;
        for (stem, line) in lines {
            let lost = || format!("{file} has no line that starts with `{stem}` to add one after");
            text = insert(&text, stem, line).ok_or_else(lost)?;
        }
        files.push((root.join(file), text));
    }
    write(&files, &files[1..FILES.len()])?;
    println!(
        "Made {folder}, which starts as FedAvg. Edit its src/, then:
  cargo xtask test {snake}
  cargo xtask compare --algorithms fedavg,{name}"
    );
    Ok(())
}

/// Writes `files`, and formats the `sources` among them.
pub fn write(files: &[(PathBuf, String)], sources: &[(PathBuf, String)]) -> Result {
    for (path, text) in files {
        let made = path.parent().map_or(Ok(()), fs::create_dir_all);
        made.and_then(|()| fs::write(path, text))
            .map_err(unwritable(path))?;
    }
    // Where lines break depends on the name's length. The code is as good without rustfmt.
    process::output(
        Command::new("rustfmt")
            .args(["--edition", "2024"])
            .args(sources.iter().map(|(path, _)| path)),
    );
    Ok(())
}

pub fn read(path: &Path) -> Result<String> {
    let text = fs::read_to_string(path);
    text.map_err(|cause| format!("cannot read {}: {cause}", path.display()))
}

pub fn check_spelling(name: &str) -> Result {
    let is_word = |word: &str| {
        !word.is_empty()
            && word
                .chars()
                .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
    };
    let starts_well = name.starts_with(|c: char| c.is_ascii_lowercase());
    if !starts_well || !name.split('-').all(is_word) || name.len() > 40 {
        return Err(format!(
            "{name:?} will not do as a name: use up to 40 lower-case letters, digits and hyphens, \
             starting with a letter, as in my-idea"
        ));
    }
    Ok(())
}

fn check(name: &str, root: &Path) -> Result {
    check_spelling(name)?;
    let algorithms = root.join("fl-algos");
    let is_package = read(&root.join("Cargo.lock"))?.contains(&format!("\"fl-{name}\""));
    if is_package || algorithms.join(name).exists() {
        return Err(format!(
            "{name} is taken: the workspace has such a crate or folder"
        ));
    }
    // A crate can register several names, and a later one would replace it in silence.
    for entry in fs::read_dir(&algorithms).into_iter().flatten().flatten() {
        let library = read(&entry.path().join("src/lib.rs")).unwrap_or_default();
        if library.contains(&format!("\"{name}\"")) {
            let owner = entry.file_name();
            return Err(format!(
                "{name} is taken: fl-algos/{} has it",
                owner.display()
            ));
        }
    }
    Ok(())
}

/// Puts `name` for each `template`, in the form that Rust wants there.
pub fn rename(text: &str, name: &str) -> String {
    let capital = |word: &str| word[..1].to_uppercase() + &word[1..];
    let camel: String = name.split('-').map(capital).collect();
    let mut pieces = text.split("template");
    let mut renamed = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match renamed.ends_with('_') || piece.starts_with('_') {
            true => renamed += &name.replace('-', "_"),
            false => renamed += name,
        }
        renamed += piece;
    }
    renamed.replace("Template", &camel)
}

/// Adds `line` after the first run of lines that start with `stem`.
pub fn insert(text: &str, stem: &str, line: &str) -> Option<String> {
    let mut lines: Vec<&str> = text.split_inclusive('\n').collect();
    let is_like = |line: &&str| line.trim_start().starts_with(stem);
    let first = lines.iter().position(is_like)?;
    let run = lines[first..].iter().copied().take_while(is_like).count();
    let ending = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let line = format!("{line}{ending}");
    lines.insert(first + run, &line);
    Some(lines.concat())
}
