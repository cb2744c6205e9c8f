//! Arrow's values as MessagePack, in the form that the guest's type can take.
//!
//! This serves modules of release 0.1.0 and an output's sample. Later SDKs convert values
//! themselves.

use std::fmt::Write as _;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, RecordBatch};
use arrow_schema::{DataType as Arrow, Field, Fields, TimeUnit};
use chrono::{DateTime, NaiveDate, NaiveTime, SecondsFormat};
use rmp::encode::{self, ByteBuf};
use wisk_abi::data::{DataType, find_column};
use wisk_abi::{Fault, FaultCode};

use crate::error::{Result, bad_file};
use crate::message_pack::{MessagePackToken, scalar_text};
use crate::meter::Reservation;

/// In the metadata of a field that holds UUIDs.
pub(super) const UUID: &str = "wisk.uuid";
const MAX_FRAME_BYTES: usize = 256 << 20;

/// A frame that is being rendered.
pub(super) struct FrameBuffer {
    pub bytes: Vec<u8>,
    memory: Reservation,
    path: String,
}

impl FrameBuffer {
    pub fn new(memory: Reservation, path: &str) -> Self {
        Self { bytes: Vec::new(), memory, path: path.to_owned() }
    }

    /// Makes room for `more` bytes, counted against the sandbox.
    #[inline]
    pub fn reserve(&mut self, more: usize) -> Result<()> {
        let needed = self.bytes.len() + more;
        if needed > self.bytes.capacity() {
            if needed > MAX_FRAME_BYTES {
                let message = format!("`{}` has a row of more than 256 MiB", self.path);
                return Err(Fault::new(FaultCode::RecordLimit, message));
            }
            let capacity = needed + needed / 2;
            self.memory.resize(capacity as u64)?;
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        Ok(())
    }

    #[inline]
    pub fn extend(&mut self, bytes: &[u8]) -> Result<()> {
        self.reserve(bytes.len()).map(|()| self.bytes.extend_from_slice(bytes))
    }

    pub fn push(&mut self, token: MessagePackToken) -> Result<()> {
        let payload = match token {
            MessagePackToken::Text(text) => text.len(),
            MessagePackToken::Bytes(bytes) => bytes.len(),
            _ => 0,
        };
        self.reserve(16 + payload)?;
        let mut buffer = ByteBuf::from_vec(std::mem::take(&mut self.bytes));
        // Writing to memory cannot fail.
        let _ = match token {
            MessagePackToken::Null => encode::write_nil(&mut buffer).is_ok(),
            MessagePackToken::Bool(value) => encode::write_bool(&mut buffer, value).is_ok(),
            MessagePackToken::Integer(number) if number < 0 => {
                encode::write_sint(&mut buffer, number as i64).is_ok()
            }
            MessagePackToken::Integer(number) => {
                encode::write_uint(&mut buffer, number as u64).is_ok()
            }
            MessagePackToken::Float32(number) => encode::write_f32(&mut buffer, number).is_ok(),
            MessagePackToken::Float64(number) => encode::write_f64(&mut buffer, number).is_ok(),
            MessagePackToken::Text(text) => encode::write_str(&mut buffer, text).is_ok(),
            MessagePackToken::Bytes(bytes) => encode::write_bin(&mut buffer, bytes).is_ok(),
            MessagePackToken::Array(length) => encode::write_array_len(&mut buffer, length).is_ok(),
            MessagePackToken::Map(length) => encode::write_map_len(&mut buffer, length).is_ok(),
        };
        self.bytes = buffer.into_vec();
        Ok(())
    }

    /// Appends a scalar. It becomes text if the guest wants text, or if a dynamic row cannot hold
    /// it.
    fn push_as(&mut self, token: MessagePackToken, wanted: &DataType) -> Result<()> {
        match (token, wanted) {
            (MessagePackToken::Bytes(bytes), DataType::Text) => {
                self.push(std::str::from_utf8(bytes).map_or(token, MessagePackToken::Text))
            }
            (MessagePackToken::Float32(number), DataType::Any) if number.is_finite() => self.push(
                MessagePackToken::Float64(number.to_string().parse().unwrap_or(number.into())),
            ),
            (MessagePackToken::Float64(number), DataType::Any) if number.is_finite() => {
                self.push(token)
            }
            (
                MessagePackToken::Float32(_)
                | MessagePackToken::Float64(_)
                | MessagePackToken::Bytes(_),
                DataType::Any,
            )
            | (_, DataType::Text) => {
                self.push(scalar_text(token).as_deref().map_or(token, MessagePackToken::Text))
            }
            _ => self.push(token),
        }
    }

    /// Appends a decimal's or a folder's text, parsed as a number or a boolean if the guest wants
    /// one.
    fn push_parsed(&mut self, text: &str, wanted: &DataType) -> Result<()> {
        let parsed = match wanted {
            DataType::Bool => text.parse().ok().map(MessagePackToken::Bool),
            DataType::Float32 | DataType::Float64 => {
                text.parse().ok().map(MessagePackToken::Float64)
            }
            DataType::Int32 | DataType::Int64 | DataType::UInt64 => {
                let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
                let fits = |number: &i128| (i64::MIN.into()..=u64::MAX.into()).contains(number);
                whole
                    .parse()
                    .ok()
                    .filter(|n| fits(n) && fraction.bytes().all(|digit| digit == b'0'))
                    .map(MessagePackToken::Integer)
            }
            _ => None,
        };
        self.push(parsed.unwrap_or(MessagePackToken::Text(text)))
    }

    fn push_time(&mut self, text: Option<String>) -> Result<()> {
        let text = text.ok_or_else(|| bad_file(&self.path, "a date or time is out of range"))?;
        self.push(MessagePackToken::Text(&text))
    }
}

/// Renders the value at an index.
pub(super) type RenderFn<'a> = Box<dyn Fn(usize, &mut FrameBuffer) -> Result<()> + 'a>;

/// A column that the guest wants.
pub(super) struct WantedColumn<'a> {
    pub index: usize,
    name: &'a str,
    data_type: &'a DataType,
}

/// Selects the columns of `names` that the type `wanted` needs. A missing column is no error here,
/// since only the guest knows whether it is optional.
pub(super) fn select_columns<'a>(
    wanted: &'a DataType,
    names: &[&'a str],
) -> Result<Vec<WantedColumn<'a>>, String> {
    if let DataType::Struct(columns) = wanted {
        let mut found: Vec<WantedColumn> = Vec::new();
        for column in columns {
            // A field and its alias may both fit one column.
            let index = find_column(&column.name, names)?
                .filter(|&index| found.iter().all(|other| other.index != index));
            found.extend(index.map(|index| WantedColumn {
                index,
                name: &column.name,
                data_type: &column.data_type,
            }));
        }
        return Ok(found);
    }
    let data_type = |index: usize| match wanted {
        DataType::Tuple(columns) => {
            columns.get(index).map_or(&DataType::Any, |column| &column.data_type)
        }
        DataType::Map(_, value) => value,
        _ => &DataType::Any,
    };
    Ok(names
        .iter()
        .enumerate()
        .map(|(index, name)| WantedColumn { index, name, data_type: data_type(index) })
        .collect())
}

/// A whole row: the file's columns, then those of its `key=value` folders that it lacks.
pub(super) fn row<'a>(
    batch: &'a RecordBatch,
    folders: &'a [(String, Option<String>)],
    wanted: &'a DataType,
) -> Result<RenderFn<'a>, String> {
    record(batch.schema_ref().fields(), batch.columns(), folders, wanted)
}

fn record<'a>(
    fields: &'a Fields,
    arrays: &'a [ArrayRef],
    folders: &'a [(String, Option<String>)],
    wanted: &'a DataType,
) -> Result<RenderFn<'a>, String> {
    let mut names: Vec<&str> = fields.iter().map(|field| field.name().as_str()).collect();
    let folders: Vec<_> =
        folders.iter().filter(|(key, _)| find_column(key, &names) == Ok(None)).collect();
    names.extend(folders.iter().map(|(key, _)| key.as_str()));
    let mut columns: Vec<(&str, RenderFn)> = Vec::new();
    for WantedColumn { index, name, data_type } in select_columns(wanted, &names)? {
        let render =
            match index.checked_sub(fields.len()).map(|folder| folders[folder].1.as_deref()) {
                None => value(&fields[index], &arrays[index], data_type)?,
                Some(None) => Box::new(|_, out: &mut FrameBuffer| out.push(MessagePackToken::Null)),
                Some(Some(text)) => {
                    Box::new(move |_, out: &mut FrameBuffer| out.push_parsed(text, data_type))
                }
            };
        columns.push((name, render));
    }
    let by_position = matches!(wanted, DataType::Tuple(_) | DataType::List(_));
    Ok(Box::new(move |row, out| {
        let length = columns.len() as u32;
        out.push(if by_position {
            MessagePackToken::Array(length)
        } else {
            MessagePackToken::Map(length)
        })?;
        columns.iter().try_for_each(|(name, render)| {
            if !by_position {
                out.push(MessagePackToken::Text(name))?;
            }
            render(row, out)
        })
    }))
}

pub(super) fn primitives<'a, T: ArrowPrimitiveType>(
    array: &'a dyn Array,
    render: impl Fn(T::Native, &mut FrameBuffer) -> Result<()> + 'a,
) -> RenderFn<'a> {
    let values = array.as_primitive::<T>().values();
    Box::new(move |row, out| render(values[row], out))
}

fn integers<'a, T: ArrowPrimitiveType<Native: Into<i128>>>(
    array: &'a dyn Array,
    wanted: &'a DataType,
) -> RenderFn<'a> {
    primitives::<T>(array, move |number, out| {
        out.push_as(MessagePackToken::Integer(number.into()), wanted)
    })
}

fn decimals<'a, T: DecimalType>(array: &'a dyn Array, wanted: &'a DataType) -> RenderFn<'a> {
    let array = array.as_primitive::<T>();
    Box::new(move |row, out| out.push_parsed(&array.value_as_string(row), wanted))
}

fn nanos_in(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

fn timestamps<'a, T: ArrowTimestampType>(
    array: &'a dyn Array,
    is_utc: bool,
    wanted: &'a DataType,
) -> RenderFn<'a> {
    primitives::<T>(array, move |ticks, out| {
        let nanos = i128::from(ticks) * nanos_in(T::UNIT);
        if let (DataType::Int64 | DataType::UInt64, Ok(micros)) =
            (wanted, i64::try_from(nanos.div_euclid(1000)))
        {
            return out.push(MessagePackToken::Integer(micros.into()));
        }
        let (seconds, nanos) =
            (nanos.div_euclid(1_000_000_000) as i64, nanos.rem_euclid(1_000_000_000) as u32);
        out.push_time(DateTime::from_timestamp(seconds, nanos).map(|time| {
            let mut text = time.to_rfc3339_opts(SecondsFormat::AutoSi, true);
            text.truncate(text.len() - usize::from(!is_utc));
            text
        }))
    })
}

fn times<'a, T: ArrowPrimitiveType<Native: Into<i128>>>(
    array: &'a dyn Array,
    unit: TimeUnit,
) -> RenderFn<'a> {
    primitives::<T>(array, move |ticks, out| {
        let nanos = ticks.into() * nanos_in(unit);
        let seconds = u32::try_from(nanos.div_euclid(1_000_000_000)).ok();
        let time = seconds.and_then(|s| {
            NaiveTime::from_num_seconds_from_midnight_opt(s, (nanos % 1_000_000_000) as u32)
        });
        out.push_time(time.map(|time| time.to_string()))
    })
}

fn uuid(bytes: &[u8]) -> String {
    bytes.iter().enumerate().fold(String::new(), |mut text, (index, byte)| {
        let _ =
            write!(text, "{}{byte:02x}", if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" });
        text
    })
}

fn value<'a>(
    field: &'a Field,
    array: &'a dyn Array,
    wanted: &'a DataType,
) -> Result<RenderFn<'a>, String> {
    use TimeUnit::{Microsecond, Millisecond, Nanosecond};
    let render: RenderFn = match array.data_type() {
        Arrow::Null => Box::new(|_, out| out.push(MessagePackToken::Null)),
        Arrow::Boolean => Box::new(move |row, out| {
            out.push_as(MessagePackToken::Bool(array.as_boolean().value(row)), wanted)
        }),
        Arrow::Int8 => integers::<Int8Type>(array, wanted),
        Arrow::Int16 => integers::<Int16Type>(array, wanted),
        Arrow::Int32 => integers::<Int32Type>(array, wanted),
        Arrow::Int64 => integers::<Int64Type>(array, wanted),
        Arrow::UInt8 => integers::<UInt8Type>(array, wanted),
        Arrow::UInt16 => integers::<UInt16Type>(array, wanted),
        Arrow::UInt32 => integers::<UInt32Type>(array, wanted),
        Arrow::UInt64 => integers::<UInt64Type>(array, wanted),
        Arrow::Float16 => primitives::<Float16Type>(array, move |n, out| {
            out.push_as(MessagePackToken::Float32(n.to_f32()), wanted)
        }),
        Arrow::Float32 => primitives::<Float32Type>(array, move |n, out| {
            out.push_as(MessagePackToken::Float32(n), wanted)
        }),
        Arrow::Float64 => primitives::<Float64Type>(array, move |n, out| {
            out.push_as(MessagePackToken::Float64(n), wanted)
        }),
        Arrow::Decimal128(..) => decimals::<Decimal128Type>(array, wanted),
        Arrow::Decimal256(..) => decimals::<Decimal256Type>(array, wanted),
        Arrow::Utf8View => {
            let array = array.as_string_view();
            Box::new(move |row, out| out.push(MessagePackToken::Text(array.value(row))))
        }
        Arrow::BinaryView => Box::new(move |row, out| {
            out.push_as(MessagePackToken::Bytes(array.as_binary_view().value(row)), wanted)
        }),
        Arrow::FixedSizeBinary(_) => {
            let array = array.as_fixed_size_binary();
            if field.metadata().contains_key(UUID)
                && matches!(wanted, DataType::Any | DataType::Text)
            {
                Box::new(move |row, out| out.push(MessagePackToken::Text(&uuid(array.value(row)))))
            } else {
                Box::new(move |row, out| {
                    out.push_as(MessagePackToken::Bytes(array.value(row)), wanted)
                })
            }
        }
        Arrow::Date32 => primitives::<Date32Type>(array, |days, out| {
            out.push_time(NaiveDate::from_epoch_days(days).map(|date| date.to_string()))
        }),
        Arrow::Timestamp(Millisecond, zone) => {
            timestamps::<TimestampMillisecondType>(array, zone.is_some(), wanted)
        }
        Arrow::Timestamp(Microsecond, zone) => {
            timestamps::<TimestampMicrosecondType>(array, zone.is_some(), wanted)
        }
        Arrow::Timestamp(Nanosecond, zone) => {
            timestamps::<TimestampNanosecondType>(array, zone.is_some(), wanted)
        }
        Arrow::Time32(Millisecond) => times::<Time32MillisecondType>(array, Millisecond),
        Arrow::Time64(Microsecond) => times::<Time64MicrosecondType>(array, Microsecond),
        Arrow::Time64(Nanosecond) => times::<Time64NanosecondType>(array, Nanosecond),
        Arrow::Struct(fields) => record(fields, array.as_struct().columns(), &[], wanted)?,
        Arrow::List(item) => {
            let list = array.as_list::<i32>();
            let wanted = if let DataType::List(item) = wanted { item } else { &DataType::Any };
            repeated(
                list.value_offsets(),
                MessagePackToken::Array,
                vec![value(item, list.values(), wanted)?],
            )
        }
        Arrow::Map(..) => {
            let entries = array.as_map().entries();
            // A dynamic row's keys are text.
            let wanted = if let DataType::Map(key, value) = wanted {
                [&**key, value]
            } else {
                [&DataType::Text, &DataType::Any]
            };
            let parts = entries.fields().iter().zip(entries.columns()).zip(wanted);
            let parts = parts.map(|((field, array), wanted)| value(field, array, wanted));
            repeated(
                array.as_map().value_offsets(),
                MessagePackToken::Map,
                parts.collect::<Result<_, _>>()?,
            )
        }
        other => {
            return Err(format!(
                "the column `{}` is of the type {other}; read a struct without it",
                field.name()
            ));
        }
    };
    Ok(or_null(array, render))
}

pub(super) fn or_null<'a>(array: &'a dyn Array, render: RenderFn<'a>) -> RenderFn<'a> {
    match array.nulls() {
        None => render,
        Some(nulls) => Box::new(move |row, out| {
            if nulls.is_null(row) { out.push(MessagePackToken::Null) } else { render(row, out) }
        }),
    }
}

/// A list or a map: each of its entries is one value of each of `parts`.
pub(super) fn repeated<'a>(
    offsets: &'a [i32],
    start: fn(u32) -> MessagePackToken<'static>,
    parts: Vec<RenderFn<'a>>,
) -> RenderFn<'a> {
    Box::new(move |row, out| {
        let mut entries = offsets[row] as usize..offsets[row + 1] as usize;
        out.push(start(entries.len() as u32))?;
        entries.try_for_each(|entry| parts.iter().try_for_each(|part| part(entry, out)))
    })
}
