//! CSV that Postgres loads with every value unchanged.
//!
//! The `csv` crate cannot write it: null and the empty text differ only in their quotes.

use anyhow::{Context, ensure};
use serde_json::value::RawValue;

/// Writes a JSON value as one field. Null is an empty field, and text always has quotes.
pub fn field(value: &RawValue) -> anyhow::Result<String> {
    let json = value.get();
    match json.as_bytes().first() {
        Some(b'n') => Ok(String::new()),
        Some(b'"') => quoted(&serde_json::from_str::<String>(json).context("it is not Unicode")?),
        Some(b'[' | b'{') => quoted(json),
        _ => Ok(json.to_owned()),
    }
}

pub fn quoted(text: &str) -> anyhow::Result<String> {
    ensure!(!text.contains('\0'), "it holds a NUL, which Postgres cannot load");
    // Before version 18, psql takes a line that is only `\.` for the end of the data, even between
    // quotes. Postgres lets quotes close and open within a field, so the dot goes outside them.
    let text = text.replace('"', "\"\"");
    let lines = text.split_inclusive('\n').enumerate().map(|(index, line)| match line {
        "\\.\n" if index > 0 => "\\\".\"\n",
        "\\.\r\n" if index > 0 => "\\\".\"\r\n",
        line => line,
    });
    Ok(format!("\"{}\"", lines.collect::<String>()))
}
