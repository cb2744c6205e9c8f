//! Writes to stdout and stderr. Jobs and their submitters choose much of the text, so control
//! characters are escaped and never reach a terminal as commands.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io::{self, Write};

use anyhow::anyhow;

use crate::error::StdoutClosed;

/// Escapes text that may span lines.
pub fn escape_text(text: &str) -> Cow<'_, str> {
    escape_where(text, |character| character.is_control() && !matches!(character, '\n' | '\t'))
}

/// Escapes text that must stay on one line, such as a table's cell.
pub fn escape_line(text: &str) -> Cow<'_, str> {
    escape_where(text, char::is_control)
}

/// Escapes DEL and the C1 controls, which JSON allows in its strings. The JSON's value stays the
/// same.
pub fn escape_json(json: &str) -> Cow<'_, str> {
    escape_where(json, |character| character.is_control() && character > ' ')
}

fn escape_where(text: &str, is_unsafe: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(&is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        match character {
            _ if !is_unsafe(character) => safe.push(character),
            '\n' | '\r' | '\t' => safe.extend(character.escape_default()),
            _ => write!(safe, "\\u{:04x}", u32::from(character)).expect("a String takes any text"),
        }
    }
    Cow::Owned(safe)
}

/// Writes to stdout through a buffer. Unlike `println!`, it does not panic when the reader leaves.
pub fn write_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let mut out = io::BufWriter::with_capacity(1 << 16, io::stdout().lock());
    write(&mut out).and_then(|()| out.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => StdoutClosed.into(),
        _ => anyhow!("cannot write to standard output: {error}"),
    })
}

/// What `--json` prints.
pub fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    let text = serde_json::to_string(value)?;
    write_stdout(|out| writeln!(out, "{}", escape_json(&text)))
}

/// Prints a line on stderr.
pub fn note(message: &str) {
    // A closed stderr is no reason to stop.
    let _ = writeln!(io::stderr(), "{}", escape_text(message));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        let hostile = "a\x1b[2J\u{9b}1m\r\x07\té\n";
        assert_eq!(escape_text(hostile), "a\\u001b[2J\\u009b1m\\r\\u0007\té\n");
        assert_eq!(escape_line(hostile), "a\\u001b[2J\\u009b1m\\r\\u0007\\té\\n");
    }

    #[test]
    fn json_keeps_its_value_without_raw_controls() {
        let value = serde_json::json!({"k\u{7f}": ["\u{9b}2J", "\x1b"]});
        let pretty = serde_json::to_string_pretty(&value).unwrap();
        let safe = escape_json(&pretty);
        assert!(!safe.contains(|character: char| character.is_control() && character != '\n'));
        assert_eq!(serde_json::from_str::<serde_json::Value>(&safe).unwrap(), value);
    }
}
