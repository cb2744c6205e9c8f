//! `key=value` folders, as Hive, Spark, pyarrow, Polars and DuckDB name them.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
/// Older versions of DuckDB write this for null. In any other writer's folders it is plain text.
const DUCKDB_NULL: &str = "NULL";
const DUCKDB_FILE: &str = "data_";
/// Marks a part file whose null folders stand for empty texts. The levels of those folders follow
/// it.
const EMPTY_TAG: &str = ".empty";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// With the control characters, what Spark escapes.
const RESERVED: &str = "\"#%'*/:=?[\\]^{";

/// Appends `key=value/` as a guest names it to the host, which stores it as [`folder_name`].
pub fn push_folder(path: &mut String, key: &str, value: Option<&str>) {
    path.extend(utf8_percent_encode(key, ESCAPED));
    path.push('=');
    match value {
        None => path.push_str(NULL),
        Some(NULL) => path.extend(utf8_percent_encode(NULL, NON_ALPHANUMERIC)),
        Some(text) => path.extend(utf8_percent_encode(text, ESCAPED)),
    }
    path.push('/');
}

/// The name that Spark would give this folder. Spark decodes each `%XX` as a character and other
/// tools as a byte, so they agree only if nothing beyond ASCII is escaped.
///
/// Spark refuses a table that has a `key=`, so an empty text shares null's folder, and its files
/// carry an [`empty_tag`].
pub fn folder_name(key: &str, value: Option<&str>) -> String {
    let value = match value {
        None | Some("") => NULL.to_owned(),
        Some(text) if text == NULL || text.eq_ignore_ascii_case(DUCKDB_NULL) => {
            format!("%{:02X}{}", text.as_bytes()[0], &text[1..])
        }
        Some(text) => escape(text),
    };
    format!("{}={value}", escape(key))
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if character.is_control() || RESERVED.contains(character) {
            escaped.extend(utf8_percent_encode(character.encode_utf8(&mut [0; 4]), ESCAPED));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// The tag for the name of a file whose folders have these values. It lists the levels that hold an
/// empty text, counting from the innermost: `.empty-1`.
pub fn empty_tag(values: &[Option<String>]) -> String {
    let is_empty = |(_, value): &(usize, &Option<String>)| value.as_deref() == Some("");
    let levels = (1..).zip(values.iter().rev()).filter(is_empty);
    let levels: String = levels.map(|(level, _)| format!("-{level}")).collect();
    if levels.is_empty() { levels } else { format!("{EMPTY_TAG}{levels}") }
}

/// The keys and values of the folders in a file's path, outermost first. If a key is repeated, the
/// innermost value wins.
pub fn folder_values(path: &str) -> Vec<(String, Option<String>)> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut names = path.rsplit('/');
    let file = names.next().unwrap_or_default();
    let tag = file.strip_prefix("part-").and_then(|rest| rest.split_once(EMPTY_TAG));
    let tag = tag.and_then(|(_, rest)| rest.split('.').next()).unwrap_or_default();
    let mut values: Vec<(String, Option<String>)> = Vec::new();
    for (level, (key, value)) in (1..).zip(names.filter_map(|folder| folder.split_once('='))) {
        let key = decode(key);
        if !key.is_empty() && values.iter().all(|(inner, _)| *inner != key) {
            let value = match value {
                NULL => tag.split('-').any(|listed| listed.parse() == Ok(level)).then(String::new),
                DUCKDB_NULL if file.starts_with(DUCKDB_FILE) => None,
                text => Some(decode(text)),
            };
            values.push((key, value));
        }
    }
    values.reverse();
    values
}

/// Whether the value is null, empty or `NULL`. These can share a folder, and then only a file's
/// name says which of them it has.
pub fn is_null_like(value: Option<&str>) -> bool {
    matches!(value, None | Some("" | DUCKDB_NULL))
}
