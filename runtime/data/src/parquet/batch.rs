//! Decoded rows as the column buffers that a guest reads.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType as Arrow;
use wisk_abi::data::DataType;
use wisk_abi::data::buffers::{Buffers, Storage};
use wisk_abi::data::decimal::resize_signed;

use super::render::{Out, Render};
use super::stored;
use crate::error::{Result, bad_file};
use crate::memory::Reservation;
use crate::read::{FRAME_BYTES, Input};

/// A row's validity, its end and the widest fixed value.
const BYTES_PER_VALUE: usize = 1 + 4 + 16;

/// How a column of this type, which the library decodes as `physical`, goes to the guest.
pub(super) fn storage(data_type: &DataType, physical: &Arrow) -> Storage {
    use DataType::{Decimal, UInt8, UInt16, UInt32};
    match (data_type.nullable(), physical) {
        (UInt8 | UInt16 | UInt32, _) => Storage::MessagePack,
        (Decimal { .. }, Arrow::FixedSizeBinary(..=16)) => Storage::Int128,
        (_, Arrow::Boolean) => Storage::Bool,
        (_, Arrow::Int32) => Storage::Int32,
        (_, Arrow::Int64) => Storage::Int64,
        (_, Arrow::Float32) => Storage::Float32,
        (_, Arrow::Float64) => Storage::Float64,
        (_, Arrow::BinaryView | Arrow::FixedSizeBinary(_)) => Storage::Bytes,
        _ => Storage::MessagePack,
    }
}

/// The values of a column whose sizes vary. They are copied row by row, since a dictionary can
/// make a few rows very large.
struct Varying<'a> {
    push: Render<'a>,
    ends: Vec<[u8; 4]>,
    values: Out,
}

impl<'a> Varying<'a> {
    fn new(
        array: &'a dyn Array,
        data_type: &DataType,
        storage: Storage,
        input: &Input,
    ) -> Result<Self> {
        let push: Render = match (storage, array.as_binary_view_opt()) {
            (Storage::MessagePack, _) => {
                stored::value(array, data_type).map_err(|reason| bad_file(input.path(), reason))?
            }
            (_, Some(views)) => {
                Box::new(
                    move |row, out| {
                        if views.is_null(row) { Ok(()) } else { out.extend(views.value(row)) }
                    },
                )
            }
            (_, None) => {
                let array = array.as_fixed_size_binary();
                Box::new(move |row, out| out.extend(array.value(row)))
            }
        };
        let values = Out::new(Reservation::new(&input.meter, 0)?, input.path());
        Ok(Self { push, ends: Vec::new(), values })
    }
}

/// Appends a batch of about a frame's size with the first of `rows`, and says where those end.
pub(super) fn render(
    arrays: &[ArrayRef],
    columns: &[(DataType, Storage)],
    mut rows: Range<usize>,
    input: &Input,
    out: &mut Out,
) -> Result<usize> {
    let mut varying = Vec::new();
    for (array, (data_type, storage)) in arrays.iter().zip(columns) {
        if storage.width().is_none() {
            varying.push(Varying::new(array, data_type, *storage, input)?);
        }
    }
    let row_bytes: usize =
        columns.iter().map(|(_, storage)| 1 + storage.width().unwrap_or(4)).sum();
    rows.end = rows.end.min(rows.start + (FRAME_BYTES / row_bytes.max(1)).max(1));
    let _scratch =
        Reservation::new(&input.meter, (2 * BYTES_PER_VALUE * rows.len() * arrays.len()) as u64)?;
    for row in rows.clone() {
        let mut bytes = 0;
        for column in &mut varying {
            (column.push)(row, &mut column.values)?;
            column.ends.push((column.values.bytes.len() as u32).to_le_bytes());
            bytes += column.values.bytes.len();
        }
        if bytes >= FRAME_BYTES {
            rows.end = row + 1;
            break;
        }
    }

    out.extend(&(rows.len() as u32).to_le_bytes())?;
    let mut varying = varying.iter();
    for (array, (_, storage)) in arrays.iter().zip(columns) {
        let array = array.slice(rows.start, rows.len());
        let validity: Vec<u8> = array.nulls().into_iter().flatten().map(u8::from).collect();
        let fixed = fixed_values(&array, *storage);
        let buffers = match storage.width().map_or_else(|| varying.next(), |_| None) {
            Some(Varying { ends, values, .. }) => {
                Buffers { validity: &validity, ends, values: &values.bytes }
            }
            None => Buffers { validity: &validity, ends: &[], values: &fixed },
        };
        out.reserve(16 + 5 * rows.len() + buffers.values.len())?;
        buffers.append_to(&mut out.bytes);
    }
    Ok(rows.end)
}

fn fixed_values(array: &dyn Array, storage: Storage) -> Vec<u8> {
    use arrow_array::types::{Float32Type, Float64Type, Int32Type, Int64Type};
    macro_rules! little_endian {
        ($type:ty) => {{
            let values = array.as_primitive::<$type>().values().iter();
            values.map(|value| value.to_le_bytes()).collect::<Vec<_>>().into_flattened()
        }};
    }
    match storage {
        Storage::Bool => array.as_boolean().values().iter().map(u8::from).collect(),
        Storage::Int32 => little_endian!(Int32Type),
        Storage::Int64 => little_endian!(Int64Type),
        Storage::Float32 => little_endian!(Float32Type),
        Storage::Float64 => little_endian!(Float64Type),
        Storage::Int128 => {
            let widen = |stored: Option<&[u8]>| {
                let mut bytes = [0; 16];
                resize_signed(stored.unwrap_or_default(), &mut bytes);
                i128::from_be_bytes(bytes).to_le_bytes()
            };
            array.as_fixed_size_binary().iter().map(widen).collect::<Vec<_>>().into_flattened()
        }
        Storage::Bytes | Storage::MessagePack => Vec::new(),
    }
}
