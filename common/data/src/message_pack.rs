//! A guest's MessagePack records, as fields, as JSON and as text.

use std::fmt::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rmp::Marker;
use wisk_abi::data::MAX_NESTING;
pub(crate) use wisk_abi::data::{MessagePackReader, MessagePackToken};
use wisk_abi::{Fault, FaultCode};

use crate::error::Result;

/// The fault for a record that does not fit its output.
pub(crate) fn bad_record(reason: String) -> Fault {
    Fault::new(FaultCode::BadRecord, format!("a record cannot be saved: {reason}"))
}

/// Reads the struct that `token` began. For each field it calls `field` with the field's index in
/// `names`, and that call must consume the value.
pub(crate) fn for_each_field<'a>(
    tokens: &mut MessagePackReader<'a>,
    token: MessagePackToken,
    names: &[String],
    mut field: impl FnMut(usize, &mut MessagePackReader<'a>) -> Result<()>,
) -> Result<()> {
    match token {
        MessagePackToken::Array(length) if length as usize == names.len() => {
            (0..names.len()).try_for_each(|index| field(index, tokens))
        }
        MessagePackToken::Map(length) if length as usize <= 2 * names.len() + 1 => {
            let mut next = 0;
            (0..length).try_for_each(|_| {
                let index = read_field_index(tokens, names, next)?;
                next = index + 1;
                field(index, tokens)
            })
        }
        _ => Err(bad_record(format!("{} does not fit the columns {names:?}", token.kind()))),
    }
}

/// Reads a key. Fields nearly always come in order, so the search starts at `next`.
#[inline]
fn read_field_index(
    tokens: &mut MessagePackReader,
    names: &[String],
    next: usize,
) -> Result<usize> {
    if let (Some(expected), [marker, rest @ ..]) = (names.get(next), tokens.0)
        && matches!(Marker::from_u8(*marker), Marker::FixStr(len) if expected.len() == usize::from(len))
        && let Some(rest) = rest.strip_prefix(expected.as_bytes())
    {
        tokens.0 = rest;
        return Ok(next);
    }
    let name = scalar_text(tokens.next()?).ok_or_else(|| bad_record("a key is not text".into()))?;
    (next..names.len()).chain(0..next).find(|&index| names[index] == name).ok_or_else(|| {
        bad_record(format!("it has a field `{name}`, but the columns are {names:?}"))
    })
}

/// Appends, as JSON, the value that `token` began.
pub(crate) fn write_json(
    tokens: &mut MessagePackReader,
    token: MessagePackToken,
    json: &mut String,
    depth: usize,
) -> Result<()> {
    let quoted = |token: MessagePackToken| serde_json::Value::from(scalar_text(token)).to_string();
    let (length, open, close) = match token {
        _ if depth > 2 * MAX_NESTING => return Err(bad_record("it is nested too deeply".into())),
        MessagePackToken::Array(length) => (length, '[', ']'),
        MessagePackToken::Map(length) => (length, '{', '}'),
        scalar => {
            let bare = match scalar {
                MessagePackToken::Float32(number) => number.is_finite(),
                MessagePackToken::Float64(number) => number.is_finite(),
                _ => matches!(scalar, MessagePackToken::Bool(_) | MessagePackToken::Integer(_)),
            };
            json.push_str(
                &scalar_text(scalar).filter(|_| bare).unwrap_or_else(|| quoted(scalar).into()),
            );
            return Ok(());
        }
    };
    json.push(open);
    for index in 0..length {
        if index > 0 {
            json.push(',');
        }
        if open == '{' {
            let key = tokens.next()?;
            scalar_text(key)
                .ok_or_else(|| bad_record(format!("{} cannot be a key in JSON", key.kind())))?;
            json.push_str(&quoted(key));
            json.push(':');
        }
        let value = tokens.next()?;
        write_json(tokens, value, json, depth + 1)?;
    }
    json.push(close);
    Ok(())
}

/// A scalar as text, unquoted.
pub(crate) fn scalar_text<'a>(token: MessagePackToken<'a>) -> Option<std::borrow::Cow<'a, str>> {
    match token {
        MessagePackToken::Text(text) => Some(text.into()),
        MessagePackToken::Null | MessagePackToken::Array(_) | MessagePackToken::Map(_) => None,
        _ => {
            let mut text = String::new();
            push_scalar_text(token, &mut text);
            Some(text.into())
        }
    }
}

/// Appends the text that [`scalar_text`] would return, if any.
pub(crate) fn push_scalar_text(token: MessagePackToken, to: &mut String) {
    match token {
        MessagePackToken::Text(text) => to.push_str(text),
        MessagePackToken::Bool(value) => to.push_str(if value { "true" } else { "false" }),
        MessagePackToken::Integer(number) => _ = write!(to, "{number}"),
        MessagePackToken::Float32(number) => _ = write!(to, "{number:?}"),
        MessagePackToken::Float64(number) => _ = write!(to, "{number:?}"),
        MessagePackToken::Bytes(bytes) => BASE64_STANDARD.encode_string(bytes, to),
        MessagePackToken::Null | MessagePackToken::Array(_) | MessagePackToken::Map(_) => {}
    }
}
