//! A field's MessagePack as JSON.

use serde::Serialize;
use wisk_abi::data::{MessagePackReader, MessagePackToken};

use crate::io::for_json;
use crate::io::record_error::RecordError;

/// `serde_json`'s `RawValue` and arbitrary-precision `Number` serialize as a map with one key,
/// which starts with this.
const RAW_KEY: &str = "$serde_json::private::";

/// Appends the value that starts with `first`.
#[inline]
pub(super) fn push(
    first: MessagePackToken,
    rest: &mut MessagePackReader,
    out: &mut Vec<u8>,
) -> Result<(), RecordError> {
    match first {
        MessagePackToken::Null => push_plain(&(), out),
        MessagePackToken::Bool(value) => push_plain(&value, out),
        MessagePackToken::Integer(number) => push_plain(&number, out),
        MessagePackToken::Float32(number) => push_plain(&number, out),
        MessagePackToken::Float64(number) => push_plain(&number, out),
        MessagePackToken::Text(text) => push_plain(text, out),
        MessagePackToken::Bytes(bytes) => push_plain(bytes, out),
        MessagePackToken::Array(length) => {
            out.push(b'[');
            for index in 0..length {
                out.extend((index > 0).then_some(b','));
                push(next(rest)?, rest, out)?;
            }
            out.push(b']');
            Ok(())
        }
        MessagePackToken::Map(length) => push_object(length, rest, out),
    }
}

#[inline]
fn push_object(
    length: u32,
    rest: &mut MessagePackReader,
    out: &mut Vec<u8>,
) -> Result<(), RecordError> {
    let mut ahead = MessagePackReader(rest.0);
    if length == 1
        && matches!(next(&mut ahead)?, MessagePackToken::Text(key) if key.starts_with(RAW_KEY))
        && let MessagePackToken::Text(json) = next(&mut ahead)?
        && serde_json::from_str::<serde::de::IgnoredAny>(json).is_ok()
    {
        out.extend_from_slice(json.as_bytes());
        *rest = ahead;
        return Ok(());
    }
    out.push(b'{');
    for index in 0..length {
        out.extend((index > 0).then_some(b','));
        match next(rest)? {
            MessagePackToken::Text(key) => push_plain(key, out)?,
            MessagePackToken::Integer(key) => push_plain(&key.to_string(), out)?,
            MessagePackToken::Bool(key) => push_plain(&key.to_string(), out)?,
            key => return Err(RecordError::new(format!("{} cannot be a key in JSON", key.kind()))),
        }
        out.push(b':');
        push(next(rest)?, rest, out)?;
    }
    out.push(b'}');
    Ok(())
}

fn push_plain<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<(), RecordError> {
    serde_json::to_writer(out, &for_json(value)).map_err(RecordError::new)
}

#[inline]
pub(super) fn next<'a>(
    tokens: &mut MessagePackReader<'a>,
) -> Result<MessagePackToken<'a>, RecordError> {
    tokens.next().map_err(RecordError::new)
}
