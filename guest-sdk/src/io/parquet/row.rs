//! One row of a batch of column buffers, as the values of a Rust type's fields.

use std::any::type_name;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::{DeserializeOwned, DeserializeSeed};
use serde_json::Value;
use wisk_abi::data::buffers::{Buffers, ColumnStorage};
use wisk_abi::data::{Column, DataType, MessagePackReader, MessagePackToken};

use super::direct::{self, DirectColumn};
use super::nested::ColumnNode;
use super::scalar::scalar;
use crate::io::binding::{Binding, Cells, bind};
use crate::io::convert::{ConversionRules, Converter, FolderValues, Scalar};
use crate::io::filter::RowFilter;
use crate::io::record_error::RecordError;

/// How one file's rows fill one Rust type. Names are matched once, here.
pub(super) struct ParquetRowLayout {
    /// The columns that are read, then the keys of `key=value` folders.
    names: Vec<String>,
    nodes: Vec<(ColumnNode, ColumnStorage)>,
    /// For each column, whether its field is an `f64`.
    wants_float: Vec<bool>,
    binding: Binding,
    folders: FolderValues,
    rules: ConversionRules,
}

struct ColumnReader<'a> {
    direct: DirectColumn<'a>,
    buffers: Buffers<'a>,
    node: &'a ColumnNode,
}

pub(super) struct BatchReader<'a> {
    columns: Vec<ColumnReader<'a>>,
    layout: &'a ParquetRowLayout,
}

#[derive(Clone, Copy)]
struct ParquetCells<'a> {
    batch: &'a BatchReader<'a>,
    row: usize,
}

impl ParquetRowLayout {
    pub fn new(
        columns: Vec<(&Column, ColumnStorage)>,
        folders: FolderValues,
        wanted: &DataType,
        rules: ConversionRules,
    ) -> Result<Self, String> {
        let own = columns.iter().map(|(column, _)| &column.name);
        let names: Vec<String> = own.chain(&folders.keys).cloned().collect();
        let mut types = vec![&DataType::Any; names.len()];
        bind(&names, wanted)?.into_iter().for_each(|(_, index, wanted)| types[index] = wanted);
        let wants_float = types.iter().map(|wanted| **wanted == DataType::Float64).collect();
        let nodes = (columns.iter().zip(types))
            .map(|((column, storage), wanted)| {
                Ok((ColumnNode::new(&column.data_type, wanted)?, *storage))
            })
            .collect::<Result<_, String>>()?;
        let binding = Binding::new(&names, columns.len(), wanted)?;
        Ok(Self { names, nodes, wants_float, binding, folders, rules })
    }

    pub fn batch<'a>(&'a self, buffers: Vec<Buffers<'a>>) -> BatchReader<'a> {
        let column = |(index, buffers): (usize, Buffers<'a>)| {
            let ((node, storage), wants_float) = (&self.nodes[index], self.wants_float[index]);
            let stored = (&node.data_type, *storage);
            let direct = DirectColumn::new(buffers, stored, wants_float, &self.rules);
            ColumnReader { direct, buffers, node }
        };
        BatchReader { columns: buffers.into_iter().enumerate().map(column).collect(), layout: self }
    }
}

impl<'a> ColumnReader<'a> {
    #[inline(never)]
    fn scalar(&self, row: usize, storage: ColumnStorage) -> Result<Scalar<'a>, RecordError> {
        let (buffers, data_type) = (&self.buffers, &self.node.data_type);
        let token = match storage {
            _ if buffers.is_null(row) => MessagePackToken::Null,
            ColumnStorage::Bool => MessagePackToken::Bool(buffers.fixed(row) != [0]),
            ColumnStorage::Int32 => {
                MessagePackToken::Integer(i32::from_le_bytes(buffers.fixed(row)).into())
            }
            ColumnStorage::Int64 if matches!(data_type, DataType::UInt64) => {
                MessagePackToken::Integer(u64::from_le_bytes(buffers.fixed(row)).into())
            }
            ColumnStorage::Int64 => {
                MessagePackToken::Integer(i64::from_le_bytes(buffers.fixed(row)).into())
            }
            ColumnStorage::Int128 => {
                MessagePackToken::Integer(i128::from_le_bytes(buffers.fixed(row)))
            }
            ColumnStorage::Float32 => {
                MessagePackToken::Float32(f32::from_le_bytes(buffers.fixed(row)))
            }
            ColumnStorage::Float64 => {
                MessagePackToken::Float64(f64::from_le_bytes(buffers.fixed(row)))
            }
            ColumnStorage::Bytes => MessagePackToken::Bytes(&buffers.values[buffers.range(row)]),
            ColumnStorage::MessagePack => MessagePackReader(&buffers.values[buffers.range(row)])
                .next()
                .map_err(RecordError::new)?,
        };
        scalar(token, data_type)
    }
}

impl<'a> BatchReader<'a> {
    /// Adds records from the first row on, until one needs conversion. Returns how many it added.
    #[inline(never)]
    pub fn read_direct<T: DeserializeOwned>(&'a self, rows: usize, records: &mut Vec<T>) -> usize {
        let columns = self.layout.binding.columns_in_order().and_then(|indexes| {
            indexes.map(|index| Some(&self.columns.get(index)?.direct)).collect::<Option<Vec<_>>>()
        });
        let Some(columns) = columns else { return 0 };
        // A local, so that its length can stay in a register.
        let mut batch = std::mem::take(records);
        batch.reserve(rows);
        let mut row = 0;
        while row < rows
            && batch.len() < batch.capacity()
            && let Some(record) = direct::record(&columns, row)
        {
            batch.push(record);
            row += 1;
        }
        *records = batch;
        row
    }

    #[inline]
    pub fn read<T: DeserializeOwned>(&'a self, row: usize) -> Result<T, RecordError> {
        self.layout.binding.read(ParquetCells { batch: self, row })
    }

    pub fn matches_row(&self, row: usize, filter: &RowFilter) -> Result<bool, RecordError> {
        let cell = |index: usize| self.columns[index].scalar(row, self.layout.nodes[index].1);
        filter.matches_row(&cell, &self.layout.rules)
    }

    /// The row as JSON, with the reason in place of a value that cannot be read.
    #[cold]
    pub fn row_as_json(&'a self, row: usize) -> String {
        let names = self.layout.names.iter().take(self.columns.len()).enumerate();
        let values = names.map(|(index, name)| {
            let value = ParquetCells { batch: self, row }.read(index, PhantomData::<Value>);
            (name.clone(), value.unwrap_or_else(|error| error.to_string().into()))
        });
        Value::Object(values.collect()).to_string()
    }
}

impl<'de> Cells<'de> for ParquetCells<'de> {
    #[inline(always)]
    fn read_direct<T: Deserialize<'de>>(self, index: usize) -> Option<T> {
        self.batch.columns.get(index)?.direct.read(self.row)
    }

    #[inline(never)]
    fn read<S: DeserializeSeed<'de>>(self, index: usize, seed: S) -> Result<S::Value, RecordError> {
        let BatchReader { columns, layout } = self.batch;
        let rules = &layout.rules;
        let value = match columns.get(index).map(|column| (column, layout.nodes[index].1)) {
            None => seed.deserialize(layout.folders.value(index - columns.len())),
            Some((ColumnReader { buffers, node, .. }, ColumnStorage::MessagePack)) => {
                node.read(&buffers.values[buffers.range(self.row)], rules, seed)
            }
            Some((column, storage)) => column.scalar(self.row, storage).and_then(|value| {
                seed.deserialize(Converter { value, rules })
                    .map_err(|error| column.node.mismatch(error, type_name::<S::Value>()))
            }),
        };
        value.map_err(|error| error.within(&layout.names[index]))
    }
}
