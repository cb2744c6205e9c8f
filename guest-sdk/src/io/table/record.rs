//! A job's records as a table's rows. They pass through MessagePack, so that little code here is
//! compiled again for each type.

use std::ops::Range;

use chrono::SubsecRound;
use wisk_abi::data::table::{SqlColumn, SqlType};
use wisk_abi::data::{Column, DataType, Token, Tokens};

use super::json::next;
use super::wire::{self, JSONB_VERSION};
use super::writer::{PartWriter, StageRows, TargetTable};
use super::{encode, json};
use crate::action_runner::PartitionSelection;
use crate::io::convert::{ConversionRules, Converter, Scalar};
use crate::io::record_error::RecordError;
use crate::io::{infer, lossless, trace};
use crate::task::OperatorLabel;
use crate::{Data, Rdd, Result};

#[track_caller]
pub(super) fn stage<T: Data>(mut rdd: Rdd<T>, label: OperatorLabel) -> Result<StageRows> {
    let (declared, found) = (trace::for_writing::<T>(), infer::output_schema(&mut rdd, false)?);
    Ok(Box::new(move |target| {
        let encoder = RowEncoder::new(&declared, found, target)?;
        let parts = rdd.run_action_on(label, PartitionSelection::All, |_, records| {
            let (mut part, mut packed, mut ranges) = (PartWriter::open()?, Vec::new(), Vec::new());
            for record in records.batches().flatten() {
                packed.clear();
                lossless::push_message_pack(&record, &mut packed)?;
                let pushed = encoder.push(&packed, &mut ranges, part.start_row(encoder.width)?);
                pushed.map_err(|error| error.into_error(&target.error_prefix()))?;
            }
            part.finish()
        })?;
        Ok((encoder.fields.into_iter().filter_map(|field| field.column).collect(), parts))
    }))
}

struct EncodedField {
    name: String,
    /// Absent if the database computes it.
    column: Option<SqlColumn>,
    /// The Rust type's, of the value or of an array's elements. `Any` in a dynamic row.
    declared: DataType,
    /// How many dimensions an array has, if the Rust type says.
    dimensions: Option<usize>,
}

struct RowEncoder {
    fields: Vec<EncodedField>,
    /// How many of them have a column.
    width: usize,
    /// The record is its row's only value.
    is_wrapped: bool,
    rules: ConversionRules,
}

impl RowEncoder {
    #[inline]
    fn new(declared: &DataType, found: infer::OutputSchema, target: &TargetTable) -> Result<Self> {
        let infer::OutputSchema { columns: mut fields, mut is_wrapped } = found;
        // Dynamic rows, of which there were none to show their columns.
        if is_wrapped && fields[0].data_type == DataType::Any {
            (fields, is_wrapped) = (Vec::new(), false);
        }
        let names: Vec<&str> = fields.iter().map(|field| &*field.name).collect();
        let columns = if is_wrapped || matches!(declared, DataType::Tuple(_) | DataType::List(_)) {
            let first = target.columns.get(..names.len()).ok_or_else(|| {
                target.mismatch(&format!("it has fewer columns than their {} fields", names.len()))
            })?;
            target.columns_named(&first.iter().map(|column| &*column.name).collect::<Vec<_>>())?
        } else {
            target.columns_named(&names)?
        };
        let is_typed = is_wrapped || matches!(declared, DataType::Struct(_) | DataType::Tuple(_));
        let field = |(Column { name, data_type }, column): (Column, Option<&SqlColumn>)| {
            let mut declared =
                if is_typed && *declared != DataType::Any { data_type } else { DataType::Any };
            let mut dimensions = 0;
            while column.is_some_and(|column| column.element_oid.is_some())
                && let DataType::List(item) = declared
            {
                (declared, dimensions) = (*item, dimensions + 1);
            }
            EncodedField {
                name,
                column: column.cloned(),
                declared,
                dimensions: Some(dimensions).filter(|&it| it > 0),
            }
        };
        let width = columns.iter().flatten().count();
        let fields = fields.into_iter().zip(columns).map(field).collect();
        Ok(Self { fields, width, is_wrapped, rules: encode::rules() })
    }

    /// `ranges` is only kept from one call to the next.
    #[inline]
    fn push(
        &self,
        record: &[u8],
        ranges: &mut Vec<Range<usize>>,
        out: &mut Vec<u8>,
    ) -> Result<(), RecordError> {
        self.locate_fields(record, ranges)?;
        for (field, range) in self.fields.iter().zip(ranges) {
            let Some(column) = &field.column else { continue };
            let mut tokens = Tokens(&record[range.clone()]);
            let first = if tokens.0.is_empty() { Token::Null } else { next(&mut tokens)? };
            let pushed = match column.element_oid {
                Some(oid) if first != Token::Null => wire::push_value(out, |out| {
                    let lengths = dimensions(field, column.sql_type, &record[range.clone()])?;
                    wire::push_dimensions(&lengths, oid, out);
                    let tokens = &mut Tokens(&record[range.clone()]);
                    self.push_elements(field, column.sql_type, &lengths, tokens, out)
                }),
                _ => self.push_value(field, column.sql_type, first, &mut tokens, out),
            };
            pushed.map_err(|error| error.within(&column.name))?;
        }
        Ok(())
    }

    /// Finds each field's bytes. One that the record leaves out has none.
    fn locate_fields(
        &self,
        record: &[u8],
        ranges: &mut Vec<Range<usize>>,
    ) -> Result<(), RecordError> {
        ranges.clear();
        if self.is_wrapped {
            ranges.push(0..record.len());
            return Ok(());
        }
        ranges.resize(self.fields.len(), 0..0);
        let mut tokens = Tokens(record);
        let (length, has_names) = match next(&mut tokens)? {
            Token::Map(length) if !self.fields.is_empty() => (length as usize, true),
            Token::Array(length) if (1..=self.fields.len()).contains(&(length as usize)) => {
                (length as usize, false)
            }
            other => {
                return Err(RecordError::new(format!("{} has no fields that fit", other.kind())));
            }
        };
        for position in 0..length {
            let index =
                if has_names { self.index_of(next(&mut tokens)?, position)? } else { position };
            let start = record.len() - tokens.0.len();
            ranges[index] = start..start + tokens.skip().map_err(RecordError::new)?.len();
        }
        Ok(())
    }

    fn index_of(&self, key: Token, likely: usize) -> Result<usize, RecordError> {
        let is_key = |field: &EncodedField| key == Token::Text(&field.name);
        if self.fields.get(likely).is_some_and(is_key) {
            return Ok(likely);
        }
        self.fields.iter().position(is_key).ok_or_else(|| {
            RecordError::new(format!(
                "it has a field, {key:?}, that its type's `Deserialize` lacks"
            ))
        })
    }

    #[inline]
    fn push_elements(
        &self,
        field: &EncodedField,
        sql_type: SqlType,
        lengths: &[u32],
        tokens: &mut Tokens,
        out: &mut Vec<u8>,
    ) -> Result<(), RecordError> {
        match (next(tokens)?, lengths.split_first()) {
            (first, None) => self.push_value(field, sql_type, first, tokens, out),
            (Token::Array(length), Some((&expected, inner))) if length == expected => (0..length)
                .try_for_each(|_| self.push_elements(field, sql_type, inner, tokens, out)),
            _ => Err(RecordError::new("the lists in an array must all have one length")),
        }
    }

    #[inline]
    fn push_value(
        &self,
        field: &EncodedField,
        sql_type: SqlType,
        first: Token,
        rest: &mut Tokens,
        out: &mut Vec<u8>,
    ) -> Result<(), RecordError> {
        let is_json_already = field.declared == DataType::Text;
        let scalar = match (first, sql_type) {
            (Token::Null, _) => Scalar::Null,
            (_, SqlType::Json | SqlType::Jsonb) if !is_json_already => {
                return wire::push_value(out, |out| {
                    out.extend((sql_type == SqlType::Jsonb).then_some(JSONB_VERSION));
                    json::push(first, rest, out)
                });
            }
            (Token::Array(length), SqlType::Bytes) => {
                return wire::push_value(out, |out| {
                    (0..length).try_for_each(|_| next_byte(rest).map(|byte| out.push(byte)))
                });
            }
            // As in a dynamic row that was read.
            (Token::Text(text), SqlType::Bytes) if field.declared == DataType::Any => {
                let (value, rules) = (Scalar::Text(text.into()), &ConversionRules::default());
                return encode::push_scalar(value, sql_type, rules, out);
            }
            (Token::Text(text), SqlType::Timestamp { .. })
                if field.declared == DataType::Timestamp =>
            {
                let time =
                    Converter { value: Scalar::Text(text.into()), rules: &self.rules }.instant()?;
                Scalar::DateTime { time: time.naive_utc().trunc_subsecs(6), is_utc: true }
            }
            (Token::Text(text), _) => Scalar::Text(text.into()),
            (Token::Bool(value), _) => Scalar::Bool(value),
            (Token::Integer(number), _) => Scalar::Integer(number),
            (Token::Float32(number), _) => Scalar::Float32(number),
            (Token::Float64(number), _) => Scalar::Float64(number),
            (Token::Bytes(bytes), _) => Scalar::Bytes(bytes),
            (Token::Array(_) | Token::Map(_), _) => Scalar::Compound(first.kind()),
        };
        encode::push_scalar(scalar, sql_type, &self.rules, out)
    }
}

fn next_byte(tokens: &mut Tokens) -> Result<u8, RecordError> {
    match next(tokens)? {
        Token::Integer(byte @ 0..=255) => Ok(byte as u8),
        _ => Err(RecordError::new("a list for `bytea` must hold only bytes")),
    }
}

/// The length of each of an array's dimensions, going by its first elements.
fn dimensions(
    field: &EncodedField,
    sql_type: SqlType,
    array: &[u8],
) -> Result<Vec<u32>, RecordError> {
    let max_dimensions = match (sql_type, field.dimensions) {
        // A list can be one value of these types.
        (SqlType::Json | SqlType::Jsonb, declared) => declared.unwrap_or(1),
        (SqlType::Bytes, Some(declared)) if field.declared == DataType::Int32 => declared - 1,
        _ => usize::MAX,
    };
    let (mut tokens, mut lengths) = (Tokens(array), Vec::new());
    while lengths.len() < max_dimensions
        && lengths.last() != Some(&0)
        && let Token::Array(length) = next(&mut tokens)?
    {
        lengths.push(length);
    }
    match lengths[..] {
        [] => Err(RecordError::new("the column is an array, and the value is no list")),
        [_, .., 0] => Err(RecordError::new("an array cannot hold empty lists")),
        _ => Ok(lengths),
    }
}
