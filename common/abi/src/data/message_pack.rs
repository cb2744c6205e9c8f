//! Reads MessagePack one token at a time, so that looking at a record allocates nothing.

use rmp::Marker;

use crate::{Fault, FaultCode};

type Result<T> = std::result::Result<T, Fault>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MessagePackToken<'a> {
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

pub struct MessagePackReader<'a>(pub &'a [u8]);

#[cold]
fn malformed() -> Fault {
    Fault::new(FaultCode::AbiMisuse, "a record is not valid MessagePack")
}

impl<'a> MessagePackReader<'a> {
    #[inline]
    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(malformed)
    }

    #[inline]
    fn unsigned(&mut self, width: usize) -> Result<u64> {
        Ok(self.take(width)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    #[inline]
    fn signed(&mut self, width: usize) -> Result<MessagePackToken<'a>> {
        let unused = 64 - 8 * width;
        Ok(MessagePackToken::Integer((((self.unsigned(width)? << unused) as i64) >> unused).into()))
    }

    #[inline]
    fn length_prefixed(&mut self, width: usize) -> Result<&'a [u8]> {
        let length = self.unsigned(width)?;
        self.take(length as usize)
    }

    #[inline(always)]
    #[expect(clippy::should_implement_trait, reason = "to run out of tokens is an error")]
    pub fn next(&mut self) -> Result<MessagePackToken<'a>> {
        let text =
            |bytes| std::str::from_utf8(bytes).map(MessagePackToken::Text).map_err(|_| malformed());
        let byte = self.take(1)?[0];
        // Markers of one kind are consecutive, and each is twice as wide as the one before.
        let width = |narrowest: Marker| 1_usize << (byte - narrowest.to_u8());
        Ok(match Marker::from_u8(byte) {
            Marker::Null => MessagePackToken::Null,
            Marker::True => MessagePackToken::Bool(true),
            Marker::False => MessagePackToken::Bool(false),
            Marker::FixPos(number) => MessagePackToken::Integer(number.into()),
            Marker::FixNeg(number) => MessagePackToken::Integer(number.into()),
            Marker::U8 | Marker::U16 | Marker::U32 | Marker::U64 => {
                MessagePackToken::Integer(self.unsigned(width(Marker::U8))?.into())
            }
            Marker::I8 | Marker::I16 | Marker::I32 | Marker::I64 => {
                self.signed(width(Marker::I8))?
            }
            Marker::F32 => MessagePackToken::Float32(f32::from_bits(self.unsigned(4)? as u32)),
            Marker::F64 => MessagePackToken::Float64(f64::from_bits(self.unsigned(8)?)),
            Marker::FixStr(length) => text(self.take(length.into())?)?,
            Marker::Str8 | Marker::Str16 | Marker::Str32 => {
                text(self.length_prefixed(width(Marker::Str8))?)?
            }
            Marker::Bin8 | Marker::Bin16 | Marker::Bin32 => {
                MessagePackToken::Bytes(self.length_prefixed(width(Marker::Bin8))?)
            }
            Marker::FixArray(length) => MessagePackToken::Array(length.into()),
            Marker::Array16 | Marker::Array32 => {
                MessagePackToken::Array(self.unsigned(2 * width(Marker::Array16))? as u32)
            }
            Marker::FixMap(length) => MessagePackToken::Map(length.into()),
            Marker::Map16 | Marker::Map32 => {
                MessagePackToken::Map(self.unsigned(2 * width(Marker::Map16))? as u32)
            }
            _ => return Err(malformed()),
        })
    }

    /// Passes over the next value with all that it nests, and returns its bytes.
    pub fn skip(&mut self) -> Result<&'a [u8]> {
        let (start, mut pending) = (self.0, 1_u64);
        while pending > 0 {
            pending = match self.next()? {
                MessagePackToken::Array(length) => pending.saturating_add(length.into()),
                MessagePackToken::Map(length) => pending.saturating_add(2 * u64::from(length)),
                _ => pending,
            } - 1;
        }
        Ok(&start[..start.len() - self.0.len()])
    }
}

impl MessagePackToken<'_> {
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
