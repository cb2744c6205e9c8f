//! Parquet's rows as they cross the boundary: one set of buffers for each column.
//!
//! A batch is its number of rows, then each column's [`Buffers`]. Numbers are little-endian.

use serde::{Deserialize, Serialize};

use super::DataType;

/// The first byte of a written frame that has a batch before its rows. No MessagePack value starts
/// with this byte.
pub const BATCH_MARK: u8 = 0xc1;

/// How a column's values lie in its buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnStorage {
    /// One byte each.
    Bool,
    /// Integers, and the numbers that stand for dates, times and decimals.
    Int32,
    Int64,
    Int128,
    Float32,
    Float64,
    Bytes,
    /// Each value, even a null, is MessagePack in the form that its [`DataType`] describes.
    MessagePack,
}

impl ColumnStorage {
    /// How a guest sends a column of this type.
    pub fn for_writing(data_type: &DataType) -> Self {
        match data_type {
            DataType::Bool => Self::Bool,
            DataType::Int32 | DataType::Date => Self::Int32,
            DataType::Int64 | DataType::UInt64 | DataType::Timestamp => Self::Int64,
            DataType::Float32 => Self::Float32,
            DataType::Float64 => Self::Float64,
            DataType::Text => Self::Bytes,
            _ => Self::MessagePack,
        }
    }

    /// The bytes that each value takes, even a null. `None` if values vary in size.
    #[inline]
    pub fn width(self) -> Option<usize> {
        match self {
            Self::Bool => Some(1),
            Self::Int32 | Self::Float32 => Some(4),
            Self::Int64 | Self::Float64 => Some(8),
            Self::Int128 => Some(16),
            Self::Bytes | Self::MessagePack => None,
        }
    }
}

/// One column of a batch. Each buffer follows its length in bytes, a `u32`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Buffers<'a> {
    /// A byte for each row, which is 0 for a null. The buffer may be empty if no row is null.
    pub validity: &'a [u8],
    /// Where each row's value ends in `values`, if their sizes vary.
    pub ends: &'a [[u8; 4]],
    pub values: &'a [u8],
}

/// Takes a count or a length off `bytes`.
pub fn take_length(bytes: &mut &[u8]) -> Option<usize> {
    let length;
    (length, *bytes) = bytes.split_first_chunk()?;
    Some(u32::from_le_bytes(*length) as usize)
}

impl<'a> Buffers<'a> {
    pub fn append_to(self, batch: &mut Vec<u8>) {
        for buffer in [self.validity, self.ends.as_flattened(), self.values] {
            batch.extend_from_slice(&(buffer.len() as u32).to_le_bytes());
            batch.extend_from_slice(buffer);
        }
    }

    /// Takes the next column off `batch`. `None` unless it has a value for each of `rows`.
    pub fn take(batch: &mut &'a [u8], rows: usize, storage: ColumnStorage) -> Option<Self> {
        let mut buffer = || take_length(batch).and_then(|length| batch.split_off(..length));
        let (validity, ends, values) = (buffer()?, buffer()?.as_chunks().0, buffer()?);
        let is_complete = match storage.width() {
            Some(width) => rows.checked_mul(width) == Some(values.len()),
            None => {
                let ends = ends.iter().map(|end| u32::from_le_bytes(*end) as usize);
                ends.len() == rows && ends.chain([values.len()]).is_sorted()
            }
        };
        (is_complete && [0, rows].contains(&validity.len())).then_some(Self {
            validity,
            ends,
            values,
        })
    }

    #[inline(always)]
    pub fn is_null(&self, row: usize) -> bool {
        self.validity.get(row) == Some(&0)
    }

    /// A value of a column whose width is `N`.
    #[inline(always)]
    pub fn fixed<const N: usize>(&self, row: usize) -> [u8; N] {
        self.values.as_chunks().0[row]
    }

    /// Where a value lies in `values`, if their sizes vary.
    #[inline(always)]
    pub fn range(&self, row: usize) -> std::ops::Range<usize> {
        let end = |row: usize| u32::from_le_bytes(self.ends[row]) as usize;
        row.checked_sub(1).map_or(0, end)..end(row)
    }
}
