//! MessagePack from a guest, one token at a time, so that a record costs no memory to look at.

use std::fmt::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rmp::Marker;
use wisk_abi::Fault;
use wisk_abi::data::{MAX_NESTING, code};

use crate::error::{Result, misuse};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Token<'a> {
    Null,
    Bool(bool),
    Integer(i128),
    Float32(f32),
    Float64(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    /// This many values follow.
    Array(u32),
    /// This many keys follow, each with its value.
    Map(u32),
}

pub(crate) struct Tokens<'a>(pub &'a [u8]);

fn malformed() -> Fault {
    misuse("a record is not valid MessagePack")
}

/// A record that does not fit its output.
pub(crate) fn unfit(reason: String) -> Fault {
    Fault::new(code::BAD_RECORD, format!("a record cannot be saved: {reason}"))
}

impl<'a> Tokens<'a> {
    #[inline]
    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(malformed)
    }

    #[inline]
    fn unsigned(&mut self, width: usize) -> Result<u64> {
        Ok(self.take(width)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn signed(&mut self, width: usize) -> Result<Token<'a>> {
        let unused = 64 - 8 * width;
        Ok(Token::Integer((((self.unsigned(width)? << unused) as i64) >> unused).into()))
    }

    fn counted(&mut self, width: usize) -> Result<&'a [u8]> {
        let length = self.unsigned(width)?;
        self.take(length as usize)
    }

    #[inline(always)]
    pub fn next(&mut self) -> Result<Token<'a>> {
        let text = |bytes| std::str::from_utf8(bytes).map(Token::Text).map_err(|_| malformed());
        let byte = self.take(1)?[0];
        // Markers of one kind are consecutive, and each is twice as wide as the one before.
        let width = |narrowest: Marker| 1_usize << (byte - narrowest.to_u8());
        Ok(match Marker::from_u8(byte) {
            Marker::Null => Token::Null,
            Marker::True => Token::Bool(true),
            Marker::False => Token::Bool(false),
            Marker::FixPos(number) => Token::Integer(number.into()),
            Marker::FixNeg(number) => Token::Integer(number.into()),
            Marker::U8 | Marker::U16 | Marker::U32 | Marker::U64 => {
                Token::Integer(self.unsigned(width(Marker::U8))?.into())
            }
            Marker::I8 | Marker::I16 | Marker::I32 | Marker::I64 => {
                self.signed(width(Marker::I8))?
            }
            Marker::F32 => Token::Float32(f32::from_bits(self.unsigned(4)? as u32)),
            Marker::F64 => Token::Float64(f64::from_bits(self.unsigned(8)?)),
            Marker::FixStr(length) => text(self.take(length.into())?)?,
            Marker::Str8 | Marker::Str16 | Marker::Str32 => {
                text(self.counted(width(Marker::Str8))?)?
            }
            Marker::Bin8 | Marker::Bin16 | Marker::Bin32 => {
                Token::Bytes(self.counted(width(Marker::Bin8))?)
            }
            Marker::FixArray(length) => Token::Array(length.into()),
            Marker::Array16 | Marker::Array32 => {
                Token::Array(self.unsigned(2 * width(Marker::Array16))? as u32)
            }
            Marker::FixMap(length) => Token::Map(length.into()),
            Marker::Map16 | Marker::Map32 => {
                Token::Map(self.unsigned(2 * width(Marker::Map16))? as u32)
            }
            _ => return Err(malformed()),
        })
    }

    /// Reads the fields of the struct that `token` began, and gives `field` each one's index in
    /// `names`. It must consume the value.
    pub fn fields(
        &mut self,
        token: Token,
        names: &[String],
        mut field: impl FnMut(usize, &mut Self) -> Result<()>,
    ) -> Result<()> {
        match token {
            Token::Array(length) if length as usize == names.len() => {
                (0..names.len()).try_for_each(|index| field(index, self))
            }
            Token::Map(length) if length as usize <= 2 * names.len() + 1 => {
                let mut next = 0;
                (0..length).try_for_each(|_| {
                    let index = self.key_among(names, next)?;
                    next = index + 1;
                    field(index, self)
                })
            }
            _ => Err(unfit(format!("{} does not fit the columns {names:?}", token.kind()))),
        }
    }

    /// Reads a key. Fields nearly always come in order, so the search starts at `next`.
    #[inline]
    fn key_among(&mut self, names: &[String], next: usize) -> Result<usize> {
        if let (Some(due), [marker, rest @ ..]) = (names.get(next), self.0)
            && matches!(Marker::from_u8(*marker), Marker::FixStr(len) if due.len() == usize::from(len))
            && let Some(rest) = rest.strip_prefix(due.as_bytes())
        {
            self.0 = rest;
            return Ok(next);
        }
        let name = self.next()?.plain().ok_or_else(|| unfit("a key is not text".into()))?;
        (next..names.len())
            .chain(0..next)
            .find(|&index| names[index] == name)
            .ok_or_else(|| unfit(format!("it has a field `{name}`, but the columns are {names:?}")))
    }

    /// Appends, as JSON, the value that `token` began.
    pub fn write_json(&mut self, token: Token, json: &mut String, depth: usize) -> Result<()> {
        let quoted = |token: Token| serde_json::Value::from(token.plain()).to_string();
        let (length, open, close) = match token {
            _ if depth > 2 * MAX_NESTING => return Err(unfit("it is nested too deeply".into())),
            Token::Array(length) => (length, '[', ']'),
            Token::Map(length) => (length, '{', '}'),
            scalar => {
                let bare = match scalar {
                    Token::Float32(number) => number.is_finite(),
                    Token::Float64(number) => number.is_finite(),
                    _ => matches!(scalar, Token::Bool(_) | Token::Integer(_)),
                };
                json.push_str(
                    &scalar.plain().filter(|_| bare).unwrap_or_else(|| quoted(scalar).into()),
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
                let key = self.next()?;
                key.plain()
                    .ok_or_else(|| unfit(format!("{} cannot be a key in JSON", key.kind())))?;
                json.push_str(&quoted(key));
                json.push(':');
            }
            let value = self.next()?;
            self.write_json(value, json, depth + 1)?;
        }
        json.push(close);
        Ok(())
    }
}

impl<'a> Token<'a> {
    /// A scalar as text, unquoted.
    pub fn plain(self) -> Option<std::borrow::Cow<'a, str>> {
        match self {
            Self::Text(text) => Some(text.into()),
            Self::Null | Self::Array(_) | Self::Map(_) => None,
            _ => {
                let mut text = String::new();
                self.push_plain(&mut text);
                Some(text.into())
            }
        }
    }

    /// Appends what [`plain`](Self::plain) gives, if anything.
    pub fn push_plain(self, to: &mut String) {
        match self {
            Self::Text(text) => to.push_str(text),
            Self::Bool(value) => to.push_str(if value { "true" } else { "false" }),
            Self::Integer(number) => _ = write!(to, "{number}"),
            Self::Float32(number) => _ = write!(to, "{number:?}"),
            Self::Float64(number) => _ = write!(to, "{number:?}"),
            Self::Bytes(bytes) => BASE64_STANDARD.encode_string(bytes, to),
            Self::Null | Self::Array(_) | Self::Map(_) => {}
        }
    }

    pub fn kind(self) -> &'static str {
        match self {
            Self::Null => "a null",
            Self::Bool(_) => "a boolean",
            Self::Integer(_) => "an integer",
            Self::Float32(_) | Self::Float64(_) => "a float",
            Self::Text(_) => "a text",
            Self::Bytes(_) => "a byte string",
            Self::Array(_) => "a list or tuple",
            Self::Map(_) => "a map or struct",
        }
    }
}
