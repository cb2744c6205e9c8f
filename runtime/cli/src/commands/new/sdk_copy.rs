//! The copy of the SDK's source that a crate or a workspace keeps.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use include_dir::{Dir, include_dir};
use wisk_engine::Digest;

use super::templates;
use crate::terminal;

// The folder is made of links to the sources, which `cargo package` follows.
static SDK: Dir = include_dir!("$CARGO_MANIFEST_DIR/sdk");

/// Lists each file as it was written, so that an edit can be told from an older version.
const CHECKSUMS: &str = "SHA256SUMS";
/// What cargo leaves when it is run inside the copy.
const BUILD_OUTPUTS: [&str; 2] = ["target", "Cargo.lock"];

pub fn is_sdk_copy(folder: &Path) -> bool {
    folder.join("guest-sdk/src").is_dir()
}

fn checksum_line(path: &Path, content: &[u8]) -> String {
    format!("{}  {}", Digest::from_bytes(content), path.display())
}

pub fn write(to: &Path) -> anyhow::Result<()> {
    let mut checksums = String::new();
    for (path, text) in templates::files(&SDK) {
        let mut text = text.to_owned();
        if path == Path::new("Cargo.toml") {
            // The SDK's crates inherit from wisk's workspace, whose other members are not copied.
            let shared = text.find("[workspace.package]").expect("wisk's manifest has this table");
            text.replace_range(
                ..shared,
                "[workspace]\nresolver = \"3\"\nmembers = [\"guest-sdk\"]\n\n",
            );
        }
        checksums += &(checksum_line(&path, text.as_bytes()) + "\n");
        templates::write(&to.join(path), &text)?;
    }
    templates::write(&to.join(CHECKSUMS), &checksums)
}

/// Replaces the copy. The old one is deleted only if its checksums show that nobody edited it.
pub fn update(copy: &Path) -> anyhow::Result<()> {
    let shown = copy.display();
    let edited = edited_files(copy).with_context(|| format!("cannot read {shown}"))?;
    let numbered = (2..).map(|number| copy.with_extension(format!("old-{number}")));
    let mut names = [copy.with_extension("old")].into_iter().chain(numbered);
    let old = names.find(|name| name.symlink_metadata().is_err()).context("no name is free")?;
    fs::rename(copy, &old).with_context(|| format!("cannot move {shown} aside"))?;
    write(copy).with_context(|| format!("the old copy is now {}", old.display()))?;
    let why_kept = match edited {
        None => "wisk cannot tell whether it was edited".to_owned(),
        Some(files) if files.is_empty() => {
            fs::remove_dir_all(&old).with_context(|| format!("cannot remove {}", old.display()))?;
            terminal::note(&format!("Updated {shown}."));
            return Ok(());
        }
        Some(files) => format!("these files were edited: {}", Vec::from_iter(files).join(", ")),
    };
    terminal::note(&format!(
        "Updated {shown}. The old copy is kept as {}, because {why_kept}. Delete it when you need nothing from it.",
        old.display()
    ));
    Ok(())
}

/// The files that were changed, added or removed. `None` for a copy from a wisk that kept no
/// checksums.
fn edited_files(copy: &Path) -> io::Result<Option<BTreeSet<String>>> {
    let Ok(recorded) = fs::read_to_string(copy.join(CHECKSUMS)) else { return Ok(None) };
    let recorded: BTreeSet<String> = recorded.lines().map(str::to_owned).collect();
    let (mut found, mut folders) = (BTreeSet::new(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(copy.join(&folder))? {
            let entry = entry?;
            let (path, kind) = (folder.join(entry.file_name()), entry.file_type()?);
            if BUILD_OUTPUTS.iter().chain(&[CHECKSUMS]).any(|name| path == Path::new(name)) {
                continue;
            } else if kind.is_dir() {
                folders.push(path);
            } else {
                let content = if kind.is_file() { fs::read(entry.path())? } else { Vec::new() };
                found.insert(checksum_line(&path, &content));
            }
        }
    }
    let lines = found.symmetric_difference(&recorded);
    Ok(Some(
        lines.map(|line| line.split_once("  ").map_or(&**line, |it| it.1).to_owned()).collect(),
    ))
}
