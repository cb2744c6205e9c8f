//! The framing of rows and arrays in Postgres' binary form.

use crate::io::record_error::RecordError;

/// The days from 1970 to 2000, which is Postgres' epoch.
pub(super) const EPOCH_DAYS: i32 = 10_957;
pub(super) const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * MICROS_PER_DAY;
pub(super) const MICROS_PER_DAY: i64 = 86_400_000_000;
/// The first byte of a `jsonb`, whose text follows.
pub(super) const JSONB_VERSION: u8 = 1;
/// Where an array has the type of its elements, after the number of dimensions and the flags.
pub(super) const ELEMENT_OID: std::ops::Range<usize> = 8..12;

#[cold]
pub(super) fn malformed() -> RecordError {
    RecordError::new("the database sent a malformed value")
}

#[inline]
pub(super) fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], RecordError> {
    let (first, rest) = bytes.split_first_chunk().ok_or_else(malformed)?;
    *bytes = rest;
    Ok(*first)
}

/// `None` for a null.
#[inline]
pub(super) fn take_value<'a>(bytes: &mut &'a [u8]) -> Result<Option<&'a [u8]>, RecordError> {
    match usize::try_from(i32::from_be_bytes(take(bytes)?)) {
        Ok(length) => bytes.split_off(..length).map(Some).ok_or_else(malformed),
        Err(_) => Ok(None),
    }
}

/// Replaces `values` with those of the frame's next row.
pub(super) fn take_row<'a>(
    frame: &mut &'a [u8],
    values: &mut Vec<Option<&'a [u8]>>,
) -> Result<(), RecordError> {
    values.clear();
    for _ in 0..u16::from_be_bytes(take(frame)?) {
        values.push(take_value(frame)?);
    }
    Ok(())
}

pub(super) fn push_null(out: &mut Vec<u8>) {
    out.extend_from_slice(&(-1_i32).to_be_bytes());
}

/// Appends what `push` writes, preceded by its length.
#[inline]
pub(super) fn push_value(
    out: &mut Vec<u8>,
    push: impl FnOnce(&mut Vec<u8>) -> Result<(), RecordError>,
) -> Result<(), RecordError> {
    out.extend_from_slice(&[0; 4]);
    let start = out.len();
    push(out)?;
    let length =
        i32::try_from(out.len() - start).map_err(|_| RecordError::new("it is too long"))?;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

/// Takes an array's header, and gives the length of each dimension. Its elements follow.
pub(super) fn take_dimensions(array: &mut &[u8]) -> Result<Vec<u32>, RecordError> {
    let count = u32::from_be_bytes(take(array)?);
    take::<8>(array)?;
    let mut length = || {
        let (length, _first_index) = (take(array)?, take::<4>(array)?);
        Ok(u32::from_be_bytes(length))
    };
    (0..count).map(|_| length()).collect()
}

pub(super) fn push_dimensions(lengths: &[u32], element_oid: u32, out: &mut Vec<u8>) {
    // Postgres finds the nulls itself, so the flags can be 0.
    let dimensions = lengths.iter().flat_map(|&length| [length, 1]);
    let header = [lengths.len() as u32, 0, element_oid].into_iter().chain(dimensions);
    out.extend(header.flat_map(u32::to_be_bytes));
}
