//! Columns of Parquet's physical types as MessagePack, with no value converted.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type, Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType as Arrow;
use wisk_abi::data::{Column, DataType};

use super::render::{RenderFn, or_null, primitives, repeated};
use crate::message_pack::MessagePackToken;

fn record<'a>(arrays: &'a [ArrayRef], columns: &[Column]) -> Result<RenderFn<'a>, String> {
    let fields = arrays.iter().zip(columns).map(|(array, column)| value(array, &column.data_type));
    let fields = fields.collect::<Result<Vec<_>, _>>()?;
    Ok(Box::new(move |row, out| {
        out.push(MessagePackToken::Array(fields.len() as u32))?;
        fields.iter().try_for_each(|field| field(row, out))
    }))
}

pub(super) fn value<'a>(
    array: &'a dyn Array,
    data_type: &DataType,
) -> Result<RenderFn<'a>, String> {
    let render: RenderFn = match (array.data_type(), data_type.stored()) {
        (Arrow::Boolean, _) => {
            let array = array.as_boolean();
            Box::new(move |row, out| out.push(MessagePackToken::Bool(array.value(row))))
        }
        (Arrow::Int32, DataType::Decimal { .. }) => primitives::<Int32Type>(array, |n, out| {
            out.push(MessagePackToken::Bytes(&n.to_be_bytes()))
        }),
        (Arrow::Int64, DataType::Decimal { .. }) => primitives::<Int64Type>(array, |n, out| {
            out.push(MessagePackToken::Bytes(&n.to_be_bytes()))
        }),
        (Arrow::Int32, DataType::UInt32) => primitives::<Int32Type>(array, |n, out| {
            out.push(MessagePackToken::Integer(n.cast_unsigned().into()))
        }),
        (Arrow::Int64, DataType::UInt64) => primitives::<Int64Type>(array, |n, out| {
            out.push(MessagePackToken::Integer(n.cast_unsigned().into()))
        }),
        // Some old writers extended the sign of these two.
        (Arrow::Int32, DataType::UInt8) => primitives::<Int32Type>(array, |n, out| {
            out.push(MessagePackToken::Integer((n as u8).into()))
        }),
        (Arrow::Int32, DataType::UInt16) => primitives::<Int32Type>(array, |n, out| {
            out.push(MessagePackToken::Integer((n as u16).into()))
        }),
        (Arrow::Int32, _) => {
            primitives::<Int32Type>(array, |n, out| out.push(MessagePackToken::Integer(n.into())))
        }
        (Arrow::Int64, _) => {
            primitives::<Int64Type>(array, |n, out| out.push(MessagePackToken::Integer(n.into())))
        }
        (Arrow::Float32, _) => {
            primitives::<Float32Type>(array, |n, out| out.push(MessagePackToken::Float32(n)))
        }
        (Arrow::Float64, _) => {
            primitives::<Float64Type>(array, |n, out| out.push(MessagePackToken::Float64(n)))
        }
        (Arrow::BinaryView, _) => {
            let array = array.as_binary_view();
            Box::new(move |row, out| out.push(MessagePackToken::Bytes(array.value(row))))
        }
        (Arrow::FixedSizeBinary(_), _) => {
            let array = array.as_fixed_size_binary();
            Box::new(move |row, out| out.push(MessagePackToken::Bytes(array.value(row))))
        }
        (Arrow::Struct(_), DataType::Struct(columns)) => {
            record(array.as_struct().columns(), columns)?
        }
        (Arrow::List(_), DataType::List(item)) => {
            let list = array.as_list::<i32>();
            repeated(
                list.value_offsets(),
                MessagePackToken::Array,
                vec![value(list.values(), item)?],
            )
        }
        (Arrow::Map(..), DataType::Map(key, item)) => {
            let map = array.as_map();
            let parts = vec![value(map.keys(), key)?, value(map.values(), item)?];
            repeated(map.value_offsets(), MessagePackToken::Map, parts)
        }
        (found, _) => return Err(format!("a column of the type {data_type} is stored as {found}")),
    };
    Ok(or_null(array, render))
}
