//! Records gathered into column buffers.
//!
//! This is the fast path, for a struct or a tuple whose values have exactly the types of their
//! columns. Any other record is sent as a MessagePack row, which the host converts or refuses.

use std::fmt;

use serde::ser::{self, Impossible, Serialize, Serializer};
use wisk_abi::data::buffers::{BATCH_MARK, Buffers, ColumnStorage};
use wisk_abi::data::{Column, DataType};

use crate::io::convert::iso_date;
use crate::io::{known_types, lossless};

/// About what a column's three buffers take before they hold anything.
const BYTES_PER_COLUMN: usize = 128;

#[derive(Default)]
pub(in crate::io) struct BatchWriter {
    columns: Vec<ColumnWriter>,
    rows: usize,
    /// The size of all the values.
    bytes: usize,
}

struct ColumnWriter {
    storage: ColumnStorage,
    validity: Vec<u8>,
    ends: Vec<[u8; 4]>,
    values: Vec<u8>,
}

impl BatchWriter {
    /// Returns whether the record was added. If `is_wrapped`, the record is the row's only value.
    #[inline]
    pub fn push<T: Serialize>(&mut self, record: &T, schema: &[Column], is_wrapped: bool) -> bool {
        if self.columns.is_empty() {
            self.columns = schema.iter().map(ColumnWriter::new).collect();
        }
        let mut fields = RowWriter { columns: &mut self.columns, schema };
        let pushed = if is_wrapped { fields.push(record) } else { record.serialize(fields) };
        match pushed {
            Ok(()) => self.rows += 1,
            Err(NeedsRowFormat) => {
                self.columns.iter_mut().for_each(|column| column.truncate(self.rows))
            }
        }
        self.bytes = self.columns.iter().map(|column| column.values.len() + 5 * self.rows).sum();
        pushed.is_ok()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// An estimate of the memory that it holds.
    pub fn memory(&self) -> usize {
        let capacity = |column: &ColumnWriter| {
            column.validity.capacity() + 4 * column.ends.capacity() + column.values.capacity()
        };
        self.columns.iter().map(|column| BYTES_PER_COLUMN + capacity(column)).sum()
    }

    /// Moves the batch, if it has any rows, to the start of `frame`.
    pub fn move_before(&mut self, frame: &mut Vec<u8>) {
        if self.rows == 0 {
            return;
        }
        let rows = frame.split_off(0);
        frame.reserve(rows.len() + self.bytes + BYTES_PER_COLUMN * self.columns.len());
        frame.push(BATCH_MARK);
        frame.extend_from_slice(&(self.rows as u32).to_le_bytes());
        for column in &mut self.columns {
            let ColumnWriter { validity, ends, values, .. } = &*column;
            Buffers { validity, ends, values }.append_to(frame);
            column.truncate(0);
        }
        frame.extend_from_slice(&rows);
        (self.rows, self.bytes) = (0, 0);
    }
}

impl ColumnWriter {
    fn new(column: &Column) -> Self {
        let storage = ColumnStorage::for_writing(&column.data_type);
        Self { storage, validity: Vec::new(), ends: Vec::new(), values: Vec::new() }
    }

    fn truncate(&mut self, rows: usize) {
        self.validity.truncate(rows);
        self.ends.truncate(rows);
        let last_end = self.ends.last().map_or(0, |end| u32::from_le_bytes(*end) as usize);
        self.values.truncate(self.storage.width().map_or(last_end, |width| rows * width));
    }

    #[inline(always)]
    fn push(&mut self, value: &[u8]) -> WriteResult {
        self.validity.push(1);
        self.values.extend_from_slice(value);
        Ok(())
    }

    #[inline]
    fn end_value(&mut self) {
        self.ends.push((self.values.len() as u32).to_le_bytes());
    }

    fn push_null(&mut self) -> WriteResult {
        self.validity.push(0);
        match self.storage.width() {
            Some(width) => self.values.resize(self.values.len() + width, 0),
            None => self.end_value(),
        }
        Ok(())
    }

    #[inline(never)]
    fn push_message_pack<T: Serialize + ?Sized>(&mut self, value: &T) -> WriteResult {
        lossless::push_message_pack(value, &mut self.values).map_err(|_| NeedsRowFormat)?;
        self.end_value();
        Ok(())
    }
}

/// The record does not fit the column buffers, so it must be sent as a MessagePack row.
#[derive(Clone, Copy, Debug)]
struct NeedsRowFormat;

type WriteResult<T = ()> = Result<T, NeedsRowFormat>;

impl fmt::Display for NeedsRowFormat {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the record does not have its columns' types")
    }
}

impl std::error::Error for NeedsRowFormat {}

impl ser::Error for NeedsRowFormat {
    fn custom<M: fmt::Display>(_: M) -> Self {
        Self
    }
}

type StaticName = &'static str;

/// Implements methods of `Serializer` that always fail with [`NeedsRowFormat`].
macro_rules! need_row_format {
    ($($method:ident$(<$value:ident>)?($($type:ty),*) $(-> $state:ident)?;)*) => {$(
        $(type $state = Impossible<(), NeedsRowFormat>;)?

        fn $method$(<$value: Serialize + ?Sized>)?(self, $(_: $type),*) -> WriteResult$(<Self::$state>)? {
            Err(NeedsRowFormat)
        }
    )*};
    (in both) => {
        need_row_format! {
            serialize_i128(i128);
            serialize_u128(u128);
            serialize_bytes(&[u8]);
            serialize_unit();
            serialize_unit_struct(StaticName);
            serialize_newtype_variant<T>(StaticName, u32, StaticName, &T);
            serialize_seq(Option<usize>) -> SerializeSeq;
            serialize_map(Option<usize>) -> SerializeMap;
            serialize_tuple_variant(StaticName, u32, StaticName, usize) -> SerializeTupleVariant;
            serialize_struct_variant(StaticName, u32, StaticName, usize) -> SerializeStructVariant;
        }
    };
}

/// The columns of a row that still need their values.
struct RowWriter<'a> {
    columns: &'a mut [ColumnWriter],
    schema: &'a [Column],
}

impl RowWriter<'_> {
    #[inline(always)]
    fn push<T: Serialize + ?Sized>(&mut self, value: &T) -> WriteResult {
        let column = self.columns.split_off_first_mut().ok_or(NeedsRowFormat)?;
        let data_type = &self.schema.split_off_first().ok_or(NeedsRowFormat)?.data_type;
        match column.storage {
            ColumnStorage::MessagePack => column.push_message_pack(value),
            _ => value.serialize(ValueWriter { column, data_type }),
        }
    }
}

impl Serializer for RowWriter<'_> {
    type Ok = ();
    type Error = NeedsRowFormat;
    type SerializeStruct = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;

    need_row_format!(in both);
    need_row_format! {
        serialize_bool(bool); serialize_char(char); serialize_str(&str);
        serialize_i8(i8); serialize_i16(i16); serialize_i32(i32); serialize_i64(i64);
        serialize_u8(u8); serialize_u16(u16); serialize_u32(u32); serialize_u64(u64);
        serialize_f32(f32); serialize_f64(f64);
        serialize_none(); serialize_some<T>(&T); serialize_unit_variant(StaticName, u32, StaticName);
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: StaticName,
        value: &T,
    ) -> WriteResult {
        value.serialize(self)
    }

    fn serialize_struct(self, _: StaticName, _: usize) -> WriteResult<Self> {
        Ok(self)
    }

    fn serialize_tuple(self, _: usize) -> WriteResult<Self> {
        Ok(self)
    }

    fn serialize_tuple_struct(self, _: StaticName, _: usize) -> WriteResult<Self> {
        Ok(self)
    }
}

macro_rules! states {
    ($($state:ident::$method:ident($($key:ident)?) { $($other:tt)* })*) => {$(
        impl ser::$state for RowWriter<'_> {
            type Ok = ();
            type Error = NeedsRowFormat;

            #[inline(always)]
            fn $method<T: Serialize + ?Sized>(&mut self, $($key: StaticName,)? value: &T) -> WriteResult {
                $(self.schema.first().filter(|column| column.name == $key).ok_or(NeedsRowFormat)?;)?
                self.push(value)
            }

            #[inline]
            fn end(self) -> WriteResult {
                if self.schema.is_empty() { Ok(()) } else { Err(NeedsRowFormat) }
            }

            $($other)*
        }
    )*};
}

states! {
    SerializeTuple::serialize_element() {}
    SerializeTupleStruct::serialize_field() {}
    SerializeStruct::serialize_field(key) {
        fn skip_field(&mut self, key: StaticName) -> WriteResult {
            self.serialize_field(key, &None::<bool>)
        }
    }
}

/// Adds one value to a column that is not MessagePack.
struct ValueWriter<'a> {
    column: &'a mut ColumnWriter,
    data_type: &'a DataType,
}

/// Whether the serializer `S` takes a `Date` or a `Timestamp` as a number. Other serializers need
/// text.
#[inline(always)]
pub(in crate::io) fn takes_time_as_number<S>() -> bool {
    known_types::is_same_type::<S, ValueWriter>()
}

impl ValueWriter<'_> {
    #[inline(always)]
    fn integer<N>(self, number: N) -> WriteResult
    where
        N: TryInto<i32> + TryInto<i64> + TryInto<u64>,
    {
        fn fit<M>(number: impl TryInto<M>) -> WriteResult<M> {
            number.try_into().map_err(|_| NeedsRowFormat)
        }
        match self.data_type {
            DataType::Int32 => self.column.push(&fit::<i32>(number)?.to_le_bytes()),
            DataType::Int64 => self.column.push(&fit::<i64>(number)?.to_le_bytes()),
            DataType::UInt64 => self.column.push(&fit::<u64>(number)?.to_le_bytes()),
            _ => Err(NeedsRowFormat),
        }
    }

    #[inline(always)]
    fn push_if(self, storage: ColumnStorage, value: &[u8]) -> WriteResult {
        if self.column.storage == storage { self.column.push(value) } else { Err(NeedsRowFormat) }
    }
}

macro_rules! integers {
    ($($method:ident($type:ty))*) => {$(
        #[inline(always)]
        fn $method(self, number: $type) -> WriteResult {
            self.integer(number)
        }
    )*};
}

impl Serializer for ValueWriter<'_> {
    type Ok = ();
    type Error = NeedsRowFormat;

    need_row_format!(in both);
    need_row_format! {
        serialize_tuple(usize) -> SerializeTuple;
        serialize_tuple_struct(StaticName, usize) -> SerializeTupleStruct;
        serialize_struct(StaticName, usize) -> SerializeStruct;
    }
    integers! {
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
    }

    #[inline]
    fn serialize_bool(self, value: bool) -> WriteResult {
        self.push_if(ColumnStorage::Bool, &[value.into()])
    }

    #[inline]
    fn serialize_f32(self, number: f32) -> WriteResult {
        self.push_if(ColumnStorage::Float32, &number.to_le_bytes())
    }

    #[inline]
    fn serialize_f64(self, number: f64) -> WriteResult {
        self.push_if(ColumnStorage::Float64, &number.to_le_bytes())
    }

    #[inline]
    fn serialize_str(self, text: &str) -> WriteResult {
        match self.data_type {
            DataType::Text => self.column.push(text.as_bytes()).map(|()| self.column.end_value()),
            // chrono's `NaiveDate` serializes only as text.
            DataType::Date => {
                let date = iso_date(text).ok_or(NeedsRowFormat)?;
                self.column.push(&date.to_epoch_days().to_le_bytes())
            }
            _ => Err(NeedsRowFormat),
        }
    }

    fn serialize_char(self, character: char) -> WriteResult {
        self.serialize_str(character.encode_utf8(&mut [0; 4]))
    }

    fn serialize_unit_variant(self, _: StaticName, _: u32, variant: StaticName) -> WriteResult {
        self.serialize_str(variant)
    }

    #[inline]
    fn serialize_none(self) -> WriteResult {
        self.column.push_null()
    }

    #[inline(always)]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> WriteResult {
        value.serialize(self)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: StaticName,
        value: &T,
    ) -> WriteResult {
        let data_type = match (name, self.data_type) {
            (known_types::DATE_NEWTYPE, DataType::Date) => &DataType::Int32,
            (known_types::TIMESTAMP_NEWTYPE, DataType::Timestamp) => &DataType::Int64,
            (known_types::DATE_NEWTYPE | known_types::TIMESTAMP_NEWTYPE, _) => {
                return Err(NeedsRowFormat);
            }
            (_, data_type) => data_type,
        };
        value.serialize(ValueWriter { data_type, ..self })
    }
}
