//! A guest's rows and column buffers, gathered into Arrow's columns of Parquet's physical types.

use std::sync::Arc;

use arrow_array::builder::{
    BinaryBuilder, BooleanBuilder, FixedSizeBinaryBuilder, Float32Builder, Float64Builder,
    Int32Builder, Int64Builder,
};
use arrow_array::{ArrayRef, ListArray, MapArray, StructArray};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::{ArrowError, Field};
use parquet::basic::Type as Physical;
use wisk_abi::data::buffers::{Buffers, ColumnStorage, take_length};
use wisk_abi::data::{Column, DataType};
use wisk_abi::{Fault, FaultCode};

use super::{schema, values};
use crate::error::{Result, abi_misuse};
use crate::message_pack::{self, MessagePackReader, MessagePackToken, bad_record};
use crate::meter::Reservation;

/// The memory for a value, its offset, its levels and the spare capacity of a growing buffer.
const BYTES_PER_VALUE: u64 = 24;
const RESERVE_STEP: u64 = 1 << 20;
/// Arrow's offsets have 32 bits.
const MAX_BATCH_BYTES: u64 = 1 << 30;

/// Reserves the builders' memory before they allocate it. A small record can stand for many nulls.
pub(super) struct BatchMemoryBudget {
    pub used: u64,
    memory: Reservation,
}

impl BatchMemoryBudget {
    pub fn new(memory: Reservation) -> Self {
        Self { used: 0, memory }
    }

    fn reserve(&mut self, bytes: u64) -> Result<()> {
        let steps = self.used.div_ceil(RESERVE_STEP);
        self.used += bytes;
        if self.used > MAX_BATCH_BYTES {
            return Err(Fault::new(FaultCode::RecordLimit, "a record is too large for Parquet"));
        }
        match self.used.div_ceil(RESERVE_STEP) {
            more if more > steps => self.memory.resize(more * RESERVE_STEP),
            _ => Ok(()),
        }
    }
}

pub(super) struct ColumnBuilder {
    name: String,
    /// The stored type, without the annotations that only the schema needs.
    data_type: DataType,
    is_nullable: bool,
    /// The number of values since the last batch.
    length: usize,
    values: ValuesBuilder,
}

enum ValuesBuilder {
    Bool(BooleanBuilder),
    Int32(Int32Builder),
    Int64(Int64Builder),
    Float32(Float32Builder),
    Float64(Float64Builder),
    Bytes(BinaryBuilder),
    /// The second field is the length of each value.
    FixedBytes(FixedSizeBinaryBuilder, usize),
    /// A list has one part, and a map two.
    Repeated {
        parts: Vec<ColumnBuilder>,
        lengths: Vec<usize>,
        nulls: NullBufferBuilder,
    },
    Struct {
        names: Vec<String>,
        fields: Vec<ColumnBuilder>,
        nulls: NullBufferBuilder,
    },
}

/// `Some(None)` for a null, and `None` for a value that does not fit.
fn convert<'a, T>(
    token: MessagePackToken<'a>,
    value: impl FnOnce(MessagePackToken<'a>) -> Option<T>,
) -> Option<Option<T>> {
    if token == MessagePackToken::Null { Some(None) } else { value(token).map(Some) }
}

impl ValuesBuilder {
    fn for_leaf(data_type: &DataType) -> Self {
        match schema::physical(data_type) {
            (Physical::BOOLEAN, _) => Self::Bool(BooleanBuilder::with_capacity(0)),
            (Physical::INT32, _) => Self::Int32(Int32Builder::with_capacity(0)),
            (Physical::INT64, _) => Self::Int64(Int64Builder::with_capacity(0)),
            (Physical::FLOAT, _) => Self::Float32(Float32Builder::with_capacity(0)),
            (Physical::DOUBLE, _) => Self::Float64(Float64Builder::with_capacity(0)),
            (Physical::BYTE_ARRAY, _) => Self::Bytes(BinaryBuilder::with_capacity(0, 0)),
            (_, length) => {
                Self::FixedBytes(FixedSizeBinaryBuilder::with_capacity(0, length), length as usize)
            }
        }
    }
}

impl ColumnBuilder {
    pub fn new(name: &str, data_type: &DataType) -> Self {
        let nulls = NullBufferBuilder::new(0);
        let values = match data_type.stored() {
            DataType::List(item) => ValuesBuilder::Repeated {
                parts: vec![Self::new(name, item)],
                lengths: Vec::new(),
                nulls,
            },
            DataType::Map(key, value) => ValuesBuilder::Repeated {
                parts: vec![Self::new(name, key), Self::new(name, value)],
                lengths: Vec::new(),
                nulls,
            },
            DataType::Struct(columns) | DataType::Tuple(columns) => ValuesBuilder::Struct {
                names: columns.iter().map(|column| column.name.clone()).collect(),
                fields: columns
                    .iter()
                    .map(|column| Self::new(&column.name, &column.data_type))
                    .collect(),
                nulls,
            },
            leaf => ValuesBuilder::for_leaf(leaf),
        };
        let is_nullable = schema::is_nullable(data_type);
        Self {
            name: name.to_owned(),
            data_type: data_type.stored().clone(),
            is_nullable,
            length: 0,
            values,
        }
    }

    /// Appends the value that `token` began.
    pub fn push(
        &mut self,
        token: MessagePackToken,
        tokens: &mut MessagePackReader,
        budget: &mut BatchMemoryBudget,
    ) -> Result<()> {
        let payload = match token {
            MessagePackToken::Text(text) => text.len(),
            MessagePackToken::Bytes(bytes) => bytes.len(),
            _ => 0,
        };
        budget.reserve(BYTES_PER_VALUE + 2 * payload as u64)?;
        let data_type = &self.data_type;
        let integer = |token| values::integer(token, data_type);
        let pushed = match &mut self.values {
            ValuesBuilder::Bool(values) => convert(token, |token| {
                if let MessagePackToken::Bool(value) = token { Some(value) } else { None }
            })
            .map(|v| values.append_option(v)),
            // An unsigned number is stored as its bits.
            ValuesBuilder::Int32(column) => {
                convert(token, integer).map(|value| column.append_option(value.map(|v| v as i32)))
            }
            ValuesBuilder::Int64(column) => {
                convert(token, integer).map(|value| column.append_option(value))
            }
            ValuesBuilder::Float32(column) => convert(token, values::float)
                .map(|value| column.append_option(value.map(|v| v as f32))),
            ValuesBuilder::Float64(column) => {
                convert(token, values::float).map(|value| column.append_option(value))
            }
            ValuesBuilder::Bytes(column) => convert(token, |token| values::bytes(token, data_type))
                .map(|value| column.append_option(value)),
            ValuesBuilder::FixedBytes(column, length) => {
                budget.reserve(2 * *length as u64)?;
                match convert(token, |token| values::fixed_bytes(token, data_type, *length)) {
                    Some(Some(bytes)) => column.append_value(bytes).ok(),
                    null => null.map(|_| column.append_null()),
                }
            }
            ValuesBuilder::Repeated { parts, lengths, nulls } => match (token, parts.len()) {
                (MessagePackToken::Null, _) => Some(0),
                (MessagePackToken::Array(length), 1) | (MessagePackToken::Map(length), 2) => {
                    for _ in 0..length {
                        parts
                            .iter_mut()
                            .try_for_each(|part| part.push(tokens.next()?, tokens, budget))?;
                    }
                    Some(length as usize)
                }
                _ => None,
            }
            .map(|length| {
                lengths.push(length);
                nulls.append(token != MessagePackToken::Null);
            }),
            ValuesBuilder::Struct { names, fields, nulls } => {
                if token != MessagePackToken::Null {
                    message_pack::for_each_field(tokens, token, names, |index, tokens| {
                        if fields[index].length > self.length {
                            return Err(bad_record(format!(
                                "it has the field `{}` twice",
                                names[index]
                            )));
                        }
                        fields[index].push(tokens.next()?, tokens, budget)
                    })?;
                }
                for absent in fields.iter_mut().filter(|field| field.length == self.length) {
                    absent.push(MessagePackToken::Null, tokens, budget)?;
                }
                nulls.append(token != MessagePackToken::Null);
                Some(())
            }
        };
        self.length += 1;
        pushed.ok_or_else(|| values::type_mismatch(token, &self.name, &self.data_type))
    }

    /// Appends the rows of the batch that `frame` starts with, to a builder of a struct of
    /// `columns`.
    pub fn push_batch(
        &mut self,
        columns: &[Column],
        frame: &mut &[u8],
        budget: &mut BatchMemoryBudget,
    ) -> Result<()> {
        let malformed = || abi_misuse("a batch of columns is malformed");
        let (ValuesBuilder::Struct { fields, nulls, .. }, Some(rows)) =
            (&mut self.values, take_length(frame))
        else {
            return Err(malformed());
        };
        for (field, column) in fields.iter_mut().zip(columns) {
            let storage = ColumnStorage::for_writing(&column.data_type);
            let buffers = Buffers::take(frame, rows, storage).ok_or_else(malformed)?;
            if storage == ColumnStorage::MessagePack {
                let mut tokens = MessagePackReader(buffers.values);
                (0..rows).try_for_each(|_| field.push(tokens.next()?, &mut tokens, budget))?;
            } else {
                budget.reserve(BYTES_PER_VALUE * rows as u64 + 2 * buffers.values.len() as u64)?;
                field.extend(buffers, rows).ok_or_else(malformed)?;
            }
        }
        nulls.append_n_non_nulls(rows);
        self.length += rows;
        Ok(())
    }

    /// Appends `buffers`, whose layout is the [`ColumnStorage::for_writing`] of this column's type.
    fn extend(&mut self, buffers: Buffers, rows: usize) -> Option<()> {
        fn each<T>(
            buffers: Buffers,
            rows: usize,
            value: impl Fn(usize) -> T,
        ) -> impl Iterator<Item = Option<T>> {
            (0..rows).map(move |row| (!buffers.is_null(row)).then(|| value(row)))
        }
        macro_rules! numbers {
            ($column:ident, $type:ty) => {
                $column
                    .extend(each(buffers, rows, |row| <$type>::from_le_bytes(buffers.fixed(row))))
            };
        }
        match &mut self.values {
            ValuesBuilder::Bool(column) => each(buffers, rows, |row| buffers.fixed(row) != [0])
                .for_each(|value| column.append_option(value)),
            ValuesBuilder::Int32(column) => numbers!(column, i32),
            ValuesBuilder::Int64(column) => numbers!(column, i64),
            ValuesBuilder::Float32(column) => numbers!(column, f32),
            ValuesBuilder::Float64(column) => numbers!(column, f64),
            ValuesBuilder::Bytes(column) => {
                let all = str::from_utf8(buffers.values).ok()?;
                for text in each(buffers, rows, |row| all.get(buffers.range(row))) {
                    column.append_option(text.map_or(Some(None), |text| text.map(Some))?);
                }
            }
            _ => return None,
        }
        self.length += rows;
        Some(())
    }

    /// Returns the values so far as an array, and empties the builder.
    pub fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        let field = |name: &str, array: &ArrayRef, nullable| {
            Arc::new(Field::new(name, array.data_type().clone(), nullable))
        };
        self.length = 0;
        Ok(match &mut self.values {
            ValuesBuilder::Bool(values) => Arc::new(values.finish()),
            ValuesBuilder::Int32(values) => Arc::new(values.finish()),
            ValuesBuilder::Int64(values) => Arc::new(values.finish()),
            ValuesBuilder::Float32(values) => Arc::new(values.finish()),
            ValuesBuilder::Float64(values) => Arc::new(values.finish()),
            ValuesBuilder::Bytes(values) => Arc::new(values.finish()),
            ValuesBuilder::FixedBytes(values, _) => Arc::new(values.finish()),
            ValuesBuilder::Repeated { parts, lengths, nulls } => {
                let offsets = OffsetBuffer::from_lengths(std::mem::take(lengths));
                let arrays = parts.iter_mut().map(Self::finish).collect::<Result<Vec<_>, _>>()?;
                if let [keys, values] = &arrays[..] {
                    let fields = vec![
                        field("key", keys, false),
                        field("value", values, parts[1].is_nullable),
                    ];
                    let entries = StructArray::try_new(fields.into(), arrays, None)?;
                    let entry =
                        Arc::new(Field::new_struct("key_value", entries.fields().clone(), false));
                    Arc::new(MapArray::try_new(entry, offsets, entries, nulls.finish(), false)?)
                } else {
                    let items = Arc::clone(&arrays[0]);
                    Arc::new(ListArray::try_new(
                        field("element", &items, parts[0].is_nullable),
                        offsets,
                        items,
                        nulls.finish(),
                    )?)
                }
            }
            ValuesBuilder::Struct { fields, nulls, .. } => {
                let arrays = fields.iter_mut().map(Self::finish).collect::<Result<Vec<_>, _>>()?;
                let fields = fields
                    .iter()
                    .zip(&arrays)
                    .map(|(part, array)| field(&part.name, array, part.is_nullable));
                Arc::new(StructArray::try_new(fields.collect(), arrays, nulls.finish())?)
            }
        })
    }
}
