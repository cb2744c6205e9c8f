//! A string that is cheap to make, compare and hash.

use std::borrow::{Borrow, Cow};
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

use serde::de::{self, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Words;
use crate::hash::hash;
use crate::simd::{bytes_equal, load_padded};

const INLINE_BYTES: usize = 15;

/// An immutable string that needs no allocation up to 15 bytes, which makes it the fast choice
/// for words and keys. It dereferences to `str`, and sorts and serializes as one.
///
/// ```
/// # use wisk_sdk::prelude::*;
/// let word = Text::from("spark");
/// assert!(word == "spark" && word.starts_with("sp"));
/// assert_eq!(String::from(word), "spark");
/// ```
#[derive(Clone, Default)]
pub struct Text {
    /// The first 15 bytes, padded with zeros, then the length, or 16 for any longer text. Heads
    /// therefore order as their texts do.
    head: [u8; INLINE_BYTES + 1],
    long: Option<Box<str>>,
}

impl Text {
    /// The text as a `str`.
    #[inline]
    pub fn as_str(&self) -> &str {
        match &self.long {
            Some(long) => long,
            // The padding and the length are ASCII, and a check of a fixed length is quicker.
            None => &str::from_utf8(&self.head).expect("copied from a whole `str`")[..self.len()],
        }
    }

    /// The text's UTF-8.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        match &self.long {
            Some(long) => long.as_bytes(),
            None => &self.head[..usize::from(self.head[INLINE_BYTES]) & INLINE_BYTES],
        }
    }

    /// The length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.as_bytes().len()
    }

    /// Whether the length is 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.head[INLINE_BYTES] == 0
    }

    /// The same words as [`str::split_whitespace`], found many bytes at a time.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let line = Text::from(" to be\tor\u{a0}not ");
    /// assert_eq!(line.split_whitespace().collect::<Vec<_>>(), ["to", "be", "or", "not"]);
    /// ```
    #[inline]
    pub fn split_whitespace(&self) -> Words<'_> {
        Words::new(self)
    }

    #[inline]
    pub(crate) fn fast_hash(&self) -> u64 {
        self.long.as_ref().map_or_else(|| hash(&self.halves()), hash)
    }

    #[inline(never)]
    fn has_same_bytes(&self, other: &Self) -> bool {
        bytes_equal(self.as_bytes(), other.as_bytes())
    }

    #[inline]
    fn halves(&self) -> (u64, u64) {
        let head = u128::from_le_bytes(self.head);
        (head as u64, (head >> 64) as u64)
    }

    #[inline(always)]
    fn head_from_bytes(text: &[u8]) -> [u8; INLINE_BYTES + 1] {
        let len = text.len().min(INLINE_BYTES + 1);
        let length: wide::u8x16 =
            bytemuck::cast(wide::u32x4::from_array([0, 0, 0, (len as u32) << 24]));
        (load_padded(&text[..len.min(INLINE_BYTES)]) | length).to_array()
    }
}

impl From<&str> for Text {
    #[inline(always)]
    fn from(text: &str) -> Self {
        Self {
            head: Self::head_from_bytes(text.as_bytes()),
            long: (text.len() > INLINE_BYTES).then(|| text.into()),
        }
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self {
            head: Self::head_from_bytes(text.as_bytes()),
            long: (text.len() > INLINE_BYTES).then(|| text.into()),
        }
    }
}

impl From<&String> for Text {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<Cow<'_, str>> for Text {
    fn from(text: Cow<'_, str>) -> Self {
        match text {
            Cow::Borrowed(text) => text.into(),
            Cow::Owned(text) => text.into(),
        }
    }
}

impl From<Text> for String {
    fn from(mut text: Text) -> Self {
        text.long.take().map_or_else(|| text.as_str().to_owned(), Self::from)
    }
}

impl std::str::FromStr for Text {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(text.into())
    }
}

impl Deref for Text {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl AsRef<str> for Text {
    fn as_ref(&self) -> &str {
        self
    }
}

impl Borrow<str> for Text {
    fn borrow(&self) -> &str {
        self
    }
}

impl PartialEq for Text {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.halves() == other.halves() && (self.long.is_none() || self.has_same_bytes(other))
    }
}

impl Eq for Text {}

macro_rules! comparable_with {
    ($($other:ty),*) => {$(
        impl PartialEq<$other> for Text {
            fn eq(&self, other: &$other) -> bool {
                self.as_bytes() == other.as_bytes()
            }
        }

        impl PartialEq<Text> for $other {
            fn eq(&self, text: &Text) -> bool {
                text == self
            }
        }
    )*};
}

comparable_with!(str, &str, String);

impl Ord for Text {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let heads = u128::from_be_bytes(self.head).cmp(&u128::from_be_bytes(other.head));
        heads.then_with(|| self.long.cmp(&other.long))
    }
}

impl PartialOrd for Text {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Text {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        // Hashes the same bytes as `str` does, without the UTF-8 check that making a `str` would
        // need.
        state.write(self.as_bytes());
        state.write_u8(0xff);
    }
}

impl fmt::Display for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(formatter)
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(formatter)
    }
}

impl Serialize for Text {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for Text {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(TextVisitor)
    }
}

/// The codec passes this visitor raw bytes, since it validates a short text faster than `from_utf8`
/// does.
pub(crate) struct TextVisitor;

impl Visitor<'_> for TextVisitor {
    type Value = Text;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string")
    }

    #[inline(always)]
    fn visit_str<E>(self, text: &str) -> Result<Text, E> {
        Ok(text.into())
    }

    #[inline(always)]
    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Text, E> {
        let short = Text { head: Text::head_from_bytes(bytes), long: None };
        if bytes.len() <= INLINE_BYTES && wide::u8x16::from_array(short.head).to_bitmask() == 0 {
            return Ok(short);
        }
        match simdutf8::basic::from_utf8(bytes) {
            Ok(text) => Ok(text.into()),
            Err(_) => Err(E::invalid_value(Unexpected::Bytes(bytes), &self)),
        }
    }
}
