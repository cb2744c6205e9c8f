//! One row of a batch of column buffers, as the values of a Rust type's fields.

use std::any::type_name;
use std::marker::PhantomData;

use chrono::NaiveDate;
use serde::de::{DeserializeOwned, DeserializeSeed};
use serde_json::Value;
use wisk_abi::data::buffers::{Buffers, Storage};
use wisk_abi::data::decimal::Decimal;
use wisk_abi::data::{Column, DataType, Token};

use super::nested::Node;
use super::scalar::scalar;
use crate::io::bad::Problem;
use crate::io::binding::{Binding, Cells, bind};
use crate::io::convert::{Converter, Folders, Rare, Rules, Scalar};

/// How one file's rows fill one Rust type. Names are matched once, here.
pub(super) struct RowLayout {
    /// The columns that are read, then the keys of `key=value` folders.
    names: Vec<String>,
    nodes: Vec<(Node, Storage)>,
    binding: Binding,
    folders: Folders,
    rules: Rules,
}

/// The commonest kinds of column, whose values take the fewest steps.
#[derive(Clone, Copy)]
enum Kind<'a> {
    Int32,
    Int64,
    Float64,
    Date,
    Decimal64 {
        scale: u32,
    },
    /// With all the batch's values, which are checked at once.
    Text(&'a str),
    Other,
}

struct ColumnReader<'a> {
    kind: Kind<'a>,
    buffers: Buffers<'a>,
    node: &'a Node,
}

pub(super) struct BatchReader<'a> {
    columns: Vec<ColumnReader<'a>>,
    layout: &'a RowLayout,
}

#[derive(Clone, Copy)]
struct RowCells<'a> {
    batch: &'a BatchReader<'a>,
    row: usize,
}

impl RowLayout {
    pub fn new(
        columns: Vec<(&Column, Storage)>,
        folders: Folders,
        wanted: &DataType,
        rules: Rules,
    ) -> Result<Self, String> {
        let own = columns.iter().map(|(column, _)| &column.name);
        let names: Vec<String> = own.chain(&folders.keys).cloned().collect();
        let mut types = vec![&DataType::Any; names.len()];
        bind(&names, wanted)?.into_iter().for_each(|(_, index, wanted)| types[index] = wanted);
        let nodes = (columns.iter().zip(types))
            .map(|((column, storage), wanted)| {
                Ok((Node::new(&column.data_type, wanted)?, *storage))
            })
            .collect::<Result<_, String>>()?;
        let binding = Binding::new(&names, columns.len(), wanted)?;
        Ok(Self { names, nodes, binding, folders, rules })
    }

    pub fn batch<'a>(&'a self, buffers: Vec<Buffers<'a>>) -> BatchReader<'a> {
        let column = |(buffers, (node, storage)): (Buffers<'a>, &'a (Node, Storage))| {
            let kind = match (storage, &node.data_type) {
                (Storage::Int32, DataType::Int32) => Kind::Int32,
                (Storage::Int32, DataType::Date) => Kind::Date,
                (Storage::Int64, DataType::Int64) => Kind::Int64,
                (Storage::Int64, &DataType::Decimal { scale, .. }) => Kind::Decimal64 { scale },
                (Storage::Float64, DataType::Float64) => Kind::Float64,
                (Storage::Bytes, DataType::Text) => {
                    simdutf8::basic::from_utf8(buffers.values).map_or(Kind::Other, Kind::Text)
                }
                _ => Kind::Other,
            };
            ColumnReader { kind, buffers, node }
        };
        BatchReader {
            columns: buffers.into_iter().zip(&self.nodes).map(column).collect(),
            layout: self,
        }
    }
}

impl<'a> ColumnReader<'a> {
    /// `None` for any value that needs [`Self::rare`].
    #[inline(always)]
    fn common(&self, row: usize) -> Option<Scalar<'a>> {
        let buffers = &self.buffers;
        Some(match self.kind {
            _ if buffers.is_null(row) => Scalar::Null,
            Kind::Int32 => Scalar::Integer(i32::from_le_bytes(buffers.fixed(row)).into()),
            Kind::Int64 => Scalar::Integer(i64::from_le_bytes(buffers.fixed(row)).into()),
            Kind::Float64 => Scalar::Float64(f64::from_le_bytes(buffers.fixed(row))),
            Kind::Date => {
                Scalar::Date(NaiveDate::from_epoch_days(i32::from_le_bytes(buffers.fixed(row)))?)
            }
            Kind::Decimal64 { scale } => {
                let unscaled = i64::from_le_bytes(buffers.fixed(row)).into();
                Scalar::Decimal(Decimal { unscaled, scale })
            }
            Kind::Text(text) => Scalar::Text(text.get(buffers.range(row))?.into()),
            Kind::Other => return None,
        })
    }

    #[inline(never)]
    fn rare(&self, row: usize, storage: Storage) -> Result<Scalar<'a>, Problem> {
        let (buffers, data_type) = (&self.buffers, &self.node.data_type);
        let token = match storage {
            Storage::Bool => Token::Bool(buffers.fixed(row) != [0]),
            Storage::Int32 => Token::Integer(i32::from_le_bytes(buffers.fixed(row)).into()),
            Storage::Int64 if matches!(data_type, DataType::UInt64) => {
                Token::Integer(u64::from_le_bytes(buffers.fixed(row)).into())
            }
            Storage::Int64 => Token::Integer(i64::from_le_bytes(buffers.fixed(row)).into()),
            Storage::Int128 => Token::Integer(i128::from_le_bytes(buffers.fixed(row))),
            Storage::Float32 => Token::Float32(f32::from_le_bytes(buffers.fixed(row))),
            Storage::Float64 => Token::Float64(f64::from_le_bytes(buffers.fixed(row))),
            Storage::Bytes | Storage::MessagePack => {
                Token::Bytes(&buffers.values[buffers.range(row)])
            }
        };
        scalar(token, data_type)
    }
}

impl<'a> BatchReader<'a> {
    #[inline]
    pub fn read<T: DeserializeOwned>(&'a self, row: usize) -> Result<T, Problem> {
        self.layout.binding.read(RowCells { batch: self, row })
    }

    /// The row as JSON, with the reason in place of a value that cannot be read.
    #[cold]
    pub fn show(&'a self, row: usize) -> String {
        let names = self.layout.names.iter().take(self.columns.len()).enumerate();
        let values = names.map(|(index, name)| {
            let value = RowCells { batch: self, row }.read(index, PhantomData::<Value>);
            (name.clone(), value.unwrap_or_else(|problem| problem.to_string().into()))
        });
        Value::Object(values.collect()).to_string()
    }
}

impl<'de> RowCells<'de> {
    #[inline(never)]
    fn read_rare<S: DeserializeSeed<'de>>(
        self,
        index: usize,
        seed: S,
    ) -> Result<S::Value, Problem> {
        let BatchReader { columns, layout } = self.batch;
        let Some(column) = columns.get(index) else {
            return seed.deserialize(layout.folders.value(index - columns.len()));
        };
        match layout.nodes[index].1 {
            Storage::MessagePack => {
                let value = &column.buffers.values[column.buffers.range(self.row)];
                column.node.read(value, &layout.rules, seed)
            }
            storage => {
                let value = column.rare(self.row, storage)?;
                seed.deserialize(Rare(Converter { value, rules: &layout.rules }))
                    .map_err(|problem| column.node.mismatch(problem, type_name::<S::Value>()))
            }
        }
    }
}

impl<'de> Cells<'de> for RowCells<'de> {
    #[inline(always)]
    fn read<S: DeserializeSeed<'de>>(self, index: usize, seed: S) -> Result<S::Value, Problem> {
        let column = self.batch.columns.get(index);
        match column.and_then(|column| Some((column, column.common(self.row)?))) {
            Some((column, value)) => seed
                .deserialize(Converter { value, rules: &self.batch.layout.rules })
                .map_err(|problem| column.node.mismatch(problem, type_name::<S::Value>())),
            None => self.read_rare(index, seed),
        }
        .map_err(|problem| problem.within(&self.batch.layout.names[index]))
    }
}
