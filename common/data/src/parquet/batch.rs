//! Decoded rows as the column buffers that a guest reads.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryViewArray};
use arrow_schema::DataType as Arrow;
use wisk_abi::data::DataType;
use wisk_abi::data::buffers::{Buffers, ColumnStorage};
use wisk_abi::data::decimal::resize_signed;

use super::render::FrameBuffer;
use super::stored;
use crate::error::{Result, bad_file};
use crate::meter::Reservation;
use crate::read::{FRAME_BYTES, MeteredInput};

/// The most that a value takes: its validity byte, its end offset and the widest fixed-width value.
const BYTES_PER_VALUE: usize = 1 + 4 + 16;

/// How a column of this type, which the library decodes as `physical`, goes to the guest.
pub(super) fn storage(data_type: &DataType, physical: &Arrow) -> ColumnStorage {
    use DataType::{Decimal, UInt8, UInt16, UInt32};
    match (data_type.nullable(), physical) {
        (UInt8 | UInt16 | UInt32, _) => ColumnStorage::MessagePack,
        (Decimal { .. }, Arrow::FixedSizeBinary(..=16)) => ColumnStorage::Int128,
        (_, Arrow::Boolean) => ColumnStorage::Bool,
        (_, Arrow::Int32) => ColumnStorage::Int32,
        (_, Arrow::Int64) => ColumnStorage::Int64,
        (_, Arrow::Float32) => ColumnStorage::Float32,
        (_, Arrow::Float64) => ColumnStorage::Float64,
        (_, Arrow::BinaryView | Arrow::FixedSizeBinary(_)) => ColumnStorage::Bytes,
        _ => ColumnStorage::MessagePack,
    }
}

/// The values of a column whose sizes vary.
struct VariableWidthColumn {
    ends: Vec<[u8; 4]>,
    values: FrameBuffer,
}

impl VariableWidthColumn {
    /// Takes rows until they fill `byte_limit`, since a dictionary can make a few rows very large.
    fn new(
        array: &dyn Array,
        (data_type, storage): &(DataType, ColumnStorage),
        rows: Range<usize>,
        byte_limit: usize,
        input: &MeteredInput,
    ) -> Result<Self> {
        let values = FrameBuffer::new(Reservation::new(&input.meter, 0)?, input.path());
        let mut column = Self { ends: Vec::with_capacity(rows.len()), values };
        match (storage, array.as_binary_view_opt()) {
            (ColumnStorage::MessagePack, _) => {
                let render = stored::value(array, data_type);
                column.fill(
                    rows,
                    byte_limit,
                    render.map_err(|why| bad_file(input.path(), why))?,
                )?;
            }
            (_, Some(views)) => {
                column.fill(rows, byte_limit, |row, out| push_view(views, row, out))?
            }
            (_, None) => {
                let array = array.as_fixed_size_binary();
                column.fill(rows, byte_limit, |row, out| out.extend(array.value(row)))?;
            }
        }
        Ok(column)
    }

    fn fill(
        &mut self,
        rows: Range<usize>,
        byte_limit: usize,
        push: impl Fn(usize, &mut FrameBuffer) -> Result<()>,
    ) -> Result<()> {
        for row in rows {
            push(row, &mut self.values)?;
            self.ends.push((self.values.bytes.len() as u32).to_le_bytes());
            if self.values.bytes.len() >= byte_limit {
                break;
            }
        }
        Ok(())
    }

    fn buffers<'a>(&'a self, rows: usize, validity: &'a [u8]) -> Buffers<'a> {
        let ends = &self.ends[..rows];
        let length = ends.last().map_or(0, |end| u32::from_le_bytes(*end) as usize);
        Buffers { validity, ends, values: &self.values.bytes[..length] }
    }
}

/// A short value is copied at a fixed length and then truncated, which avoids a call to `memcpy`.
#[inline(always)]
fn push_view(views: &BinaryViewArray, row: usize, out: &mut FrameBuffer) -> Result<()> {
    /// Up to this length, Arrow keeps the value in the view itself.
    const INLINE: usize = 12;
    const SHORT: usize = 32;
    if views.is_null(row) {
        return Ok(());
    }
    let (view, start) = (views.views()[row], out.bytes.len());
    let [length, _prefix, buffer, offset] = [0, 32, 64, 96].map(|at| (view >> at) as u32 as usize);
    if length <= INLINE {
        out.extend(&(view >> 32).to_le_bytes())?;
    } else {
        let rest = &views.data_buffers()[buffer][offset..];
        match rest.first_chunk::<SHORT>() {
            Some(padded) if length <= SHORT => out.extend(padded)?,
            _ => out.extend(&rest[..length])?,
        }
    }
    out.bytes.truncate(start + length);
    Ok(())
}

/// Appends as many of `rows` as make about one frame, and returns the index of the next row.
pub(super) fn render(
    arrays: &[ArrayRef],
    columns: &[(DataType, ColumnStorage)],
    mut rows: Range<usize>,
    input: &MeteredInput,
    out: &mut FrameBuffer,
) -> Result<usize> {
    let row_bytes: usize =
        columns.iter().map(|(_, storage)| 1 + storage.width().unwrap_or(4)).sum();
    rows.end = rows.end.min(rows.start + (FRAME_BYTES / row_bytes.max(1)).max(1));
    let _scratch =
        Reservation::new(&input.meter, (2 * BYTES_PER_VALUE * rows.len() * arrays.len()) as u64)?;
    let variable_width =
        || arrays.iter().zip(columns).filter(|(_, column)| column.1.width().is_none());
    let (byte_limit, mut varying) = (2 * FRAME_BYTES / variable_width().count().max(2), Vec::new());
    for (array, column) in variable_width() {
        let column = VariableWidthColumn::new(array, column, rows.clone(), byte_limit, input)?;
        rows.end = rows.start + column.ends.len();
        varying.push(column);
    }

    out.extend(&(rows.len() as u32).to_le_bytes())?;
    let mut varying = varying.iter();
    for (array, (_, storage)) in arrays.iter().zip(columns) {
        let array = array.slice(rows.start, rows.len());
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        let validity: Vec<u8> = nulls.into_iter().flatten().map(u8::from).collect();
        let fixed = fixed_values(&array, *storage);
        let buffers = match storage.width().map_or_else(|| varying.next(), |_| None) {
            Some(column) => column.buffers(rows.len(), &validity),
            None => Buffers { validity: &validity, ends: &[], values: &fixed },
        };
        out.reserve(16 + 5 * rows.len() + buffers.values.len())?;
        buffers.append_to(&mut out.bytes);
    }
    Ok(rows.end)
}

fn fixed_values(array: &dyn Array, storage: ColumnStorage) -> Vec<u8> {
    use arrow_array::types::{Float32Type, Float64Type, Int32Type, Int64Type};
    macro_rules! little_endian {
        ($type:ty) => {{
            let values = array.as_primitive::<$type>().values().iter();
            values.map(|value| value.to_le_bytes()).collect::<Vec<_>>().into_flattened()
        }};
    }
    match storage {
        ColumnStorage::Bool => array.as_boolean().values().iter().map(u8::from).collect(),
        ColumnStorage::Int32 => little_endian!(Int32Type),
        ColumnStorage::Int64 => little_endian!(Int64Type),
        ColumnStorage::Float32 => little_endian!(Float32Type),
        ColumnStorage::Float64 => little_endian!(Float64Type),
        ColumnStorage::Int128 => {
            let widen = |stored: Option<&[u8]>| {
                let mut bytes = [0; 16];
                resize_signed(stored.unwrap_or_default(), &mut bytes);
                i128::from_be_bytes(bytes).to_le_bytes()
            };
            array.as_fixed_size_binary().iter().map(widen).collect::<Vec<_>>().into_flattened()
        }
        ColumnStorage::Bytes | ColumnStorage::MessagePack => Vec::new(),
    }
}
