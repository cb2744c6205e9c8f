//! The types of columns, and how columns are matched by name.

use serde::{Deserialize, Serialize};

/// How deep lists, maps and structs may nest in a column.
pub const MAX_NESTING: usize = 24;

/// The most columns that an output may have, nested ones included.
pub const MAX_COLUMNS: usize = 10_000;

/// Any value may also be null.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DataType {
    /// Not known from the Rust type, as for `serde_json::Value`.
    Any,
    Bool,
    Int32,
    Int64,
    UInt64,
    Float32,
    Float64,
    Text,
    Bytes,
    /// Crosses as `2026-03-04`.
    Date,
    /// Crosses as RFC 3339 text.
    Timestamp,
    List(Box<DataType>),
    Map(Box<DataType>, Box<DataType>),
    Struct(Vec<Column>),
    /// A struct whose fields are matched by position.
    Tuple(Vec<Column>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub data_type: DataType,
}

/// Which of a file's column `names` is `wanted`: the one spelled the same, or else the one that
/// differs only in letter case, spaces, `_` and `-`. If several fit equally, the error says so.
pub fn find_column(wanted: &str, names: &[impl AsRef<str>]) -> Result<Option<usize>, String> {
    fn essence(name: &str) -> impl Iterator<Item = char> {
        let kept = name.chars().filter(|&c| !c.is_whitespace() && c != '_' && c != '-');
        kept.flat_map(char::to_lowercase)
    }
    let tests: [&dyn Fn(&str) -> bool; 2] =
        [&|name| name == wanted, &|name| essence(name).eq(essence(wanted))];
    for fits in tests {
        let mut found = (0..names.len()).filter(|&index| fits(names[index].as_ref()));
        match (found.next(), found.next()) {
            (None, _) => {}
            (only, None) => return Ok(only),
            (Some(first), Some(second)) => {
                return Err(format!(
                    "columns {} and {} both match `{wanted}`",
                    first + 1,
                    second + 1
                ));
            }
        }
    }
    Ok(None)
}
