//! Passes values to and from Postgres.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::ser::{CharEscape, CompactFormatter, Formatter};
use tokio_postgres::Row;
use tokio_postgres::types::{Json, ToSql, Type};

use super::error::{StoreError, StoreResult};

pub(super) type Params<'a> = &'a [&'a dyn Param];

/// A value that knows its SQL type. Naming the types saves preparing the statement.
pub(super) trait HasSqlType {
    const TYPE: Type;
}

macro_rules! typed {
    ($($rust:ty => $sql:ident,)+) => {
        $(impl HasSqlType for $rust {
            const TYPE: Type = Type::$sql;
        })+
    };
}

typed! {
    bool => BOOL,
    i32 => INT4,
    i64 => INT8,
    f64 => FLOAT8,
    str => TEXT,
    String => TEXT,
    [u8] => BYTEA,
    Vec<i32> => INT4_ARRAY,
    Vec<i64> => INT8_ARRAY,
    Vec<String> => TEXT_ARRAY,
}

impl<T: HasSqlType + ?Sized> HasSqlType for &T {
    const TYPE: Type = T::TYPE;
}

impl<T: HasSqlType> HasSqlType for Option<T> {
    const TYPE: Type = T::TYPE;
}

pub(super) trait Param: Sync {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type);
}

impl<T: HasSqlType + ToSql + Sync> Param for T {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type) {
        (self, T::TYPE)
    }
}

macro_rules! params {
    ($($value:expr),* $(,)?) => {
        &[$(&$value as &dyn $crate::store::sql::Param),*]
    };
}
pub(super) use params;

/// Postgres holds no NUL in text, so it becomes the replacement character.
pub(super) fn replace_nul(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

/// Serialises to JSON, with [`replace_nul`] applied to every string.
pub(super) fn json_without_nul(value: &impl Serialize) -> String {
    struct WithoutNul;
    impl Formatter for WithoutNul {
        fn write_char_escape<W>(&mut self, writer: &mut W, escape: CharEscape) -> io::Result<()>
        where
            W: ?Sized + io::Write,
        {
            match escape {
                CharEscape::AsciiControl(0) => writer.write_all("\u{fffd}".as_bytes()),
                other => CompactFormatter.write_char_escape(writer, other),
            }
        }
    }
    let mut json = Vec::new();
    let mut serializer = serde_json::Serializer::with_formatter(&mut json, WithoutNul);
    value.serialize(&mut serializer).expect("reports have only text for keys");
    String::from_utf8(json).expect("JSON is UTF-8")
}

pub(super) fn json_column<T: DeserializeOwned>(row: &Row, column: &str) -> StoreResult<T> {
    let json: Json<T> =
        row.try_get(column).map_err(|error| StoreError::Failed(format!("{error:?}")))?;
    Ok(json.0)
}

/// Reads rows that have one JSON column, named `document`.
pub(super) fn json_documents<T: DeserializeOwned>(rows: Vec<Row>) -> StoreResult<Vec<T>> {
    rows.iter().map(|row| json_column(row, "document")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_real_nul_is_replaced() {
        assert_eq!(
            json_without_nul(&["a\0b", r"\u0000", "\x1b"]),
            "[\"a\u{fffd}b\",\"\\\\u0000\",\"\\u001b\"]"
        );
    }
}
