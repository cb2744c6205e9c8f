//! The options of a read from a database, and the RDD that it makes.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use wisk_abi::data::table::{
    PartitionRead, ReadPlan, RowSource, SqlColumn, TableRead, TableRequest,
};
use wisk_abi::data::{DataRequest, DataType, find_column};
use wisk_abi::{FaultCode, Request};

use super::decode::TableCells;
use super::{encode, wire};
use crate::host::HostStream;
use crate::io::binding::{Binding, Cells, bind};
use crate::io::record_error::RecordError;
use crate::io::trace::{self, TracedField};
use crate::{Error, Rdd, Records, Result, job, task};

/// Each partition is a session of the database, so a large cluster's default would be too many.
const MAX_DEFAULT_PARTITIONS: u32 = 64;

/// A table or a query with its options, made by [`Context::read_table`](crate::Context::read_table)
/// or [`read_query`](crate::Context::read_query).
#[must_use = "a reader does nothing until it is asked for its rows"]
#[derive(Clone, Debug)]
pub struct TableReader {
    read: TableRead,
    has_parameter_without_query: bool,
}

impl TableReader {
    pub(super) fn new(connection: &str, source: RowSource) -> Self {
        let partitions = job::info().default_parallelism.min(MAX_DEFAULT_PARTITIONS);
        let read = TableRead { connection: connection.into(), source, split_by: None, partitions };
        Self { read, has_parameter_without_query: false }
    }

    /// Gives the query's next parameter, `$1` first. Postgres reads the value's text as the type that
    /// the query needs there, and never as SQL.
    pub fn bind(mut self, value: impl ToString) -> Self {
        match &mut self.read.source {
            RowSource::Query { parameters, .. } => parameters.push(value.to_string()),
            RowSource::Table(_) => self.has_parameter_without_query = true,
        }
        self
    }

    /// Divides the rows by even ranges of a column of integers, dates or timestamps. Without this, a
    /// table is divided by its pages, and a query or a view is one partition.
    pub fn split_by(mut self, column: &str) -> Self {
        self.read.split_by = Some(column.to_owned());
        self
    }

    /// How many partitions the rows are divided into. Unless this is set, it is the job's
    /// parallelism, and at most 64.
    pub fn partitions(mut self, count: usize) -> Self {
        self.read.partitions = count.try_into().unwrap_or(u32::MAX);
        self
    }

    /// Each row. A struct's fields are matched to the columns as in a file, and only those are read.
    /// The snapshot is taken now, and every action on the RDD sees it. It lasts until the RDD and all
    /// that is made from it are dropped.
    #[track_caller]
    pub fn rows<T: DeserializeOwned + 'static>(self) -> Rdd<T> {
        let (wanted, fields) = trace::for_reading::<T>();
        let operator = self.operator();
        let (scan, binding) =
            match TableScan::open(self).and_then(|scan| scan.bind(&wanted, &fields)) {
                Ok(bound) => bound,
                Err(error) => return Rdd::failed(operator, error),
            };
        let (scan, binding) = (Arc::new(scan), Arc::new(binding));
        Rdd::source(operator, scan.partitions(), move |partition| {
            let (stream, scan, binding) = (scan.start(partition)?, scan.clone(), binding.clone());
            let (mut frame, rules) = (Vec::new(), encode::rules());
            Ok(Records::new(move |_| {
                stream.read(&mut frame)?;
                let (mut rest, mut values, mut batch) = (&frame[..], Vec::new(), Vec::new());
                while !rest.is_empty() {
                    let record = wire::take_row(&mut rest, &mut values).and_then(|()| {
                        let cells =
                            TableCells { values: &values, columns: &scan.columns, rules: &rules };
                        match &*binding {
                            Some(binding) => binding.read(cells),
                            None => cells.read(0, PhantomData),
                        }
                    });
                    batch.push(record.map_err(|error| scan.error(error))?);
                }
                task::add_non_file_input(batch.len());
                Ok(batch)
            }))
        })
    }

    pub(super) fn operator(&self) -> &'static str {
        match self.read.source {
            RowSource::Table(_) => "read_table",
            RowSource::Query { .. } => "read_query",
        }
    }
}

/// A read whose snapshot has been taken.
pub(super) struct TableScan {
    read: TableRead,
    plan: ReadPlan,
    /// The columns that are read, and their indices in the plan.
    pub columns: Vec<SqlColumn>,
    indices: Vec<usize>,
    _snapshot: HostStream,
}

fn open_stream(request: TableRequest) -> Result<HostStream> {
    HostStream::open(&Request::Data(DataRequest::Table(request)))
}

impl TableScan {
    /// Takes the snapshot. The scan reads all columns until `select` narrows it.
    #[inline]
    pub fn open(TableReader { read, has_parameter_without_query }: TableReader) -> Result<Self> {
        if has_parameter_without_query {
            return Err(Error::invalid(
                "`bind` is for `read_query`, and a table has no parameters",
            ));
        }
        let (stream, mut json) = (open_stream(TableRequest::OpenRead(read.clone()))?, Vec::new());
        stream.read(&mut json)?;
        let plan: ReadPlan = serde_json::from_slice(&json)?;
        let (columns, indices) = (plan.columns.clone(), (0..plan.columns.len()).collect());
        Ok(Self { read, plan, columns, indices, _snapshot: stream })
    }

    pub fn select(&mut self, indices: Vec<usize>) {
        self.columns = indices.iter().map(|&index| self.plan.columns[index].clone()).collect();
        self.indices = indices;
    }

    /// Leaves out the columns that `wanted` lacks. Returns no binding if the record is the value of
    /// the only column.
    #[inline]
    fn bind(
        mut self,
        wanted: &DataType,
        fields: &[TracedField],
    ) -> Result<(Self, Option<Binding>)> {
        use DataType::{Any, List, Map, Struct, Tuple};
        let names = |scan: &Self| scan.columns.iter().map(|it| it.name.clone()).collect::<Vec<_>>();
        let all = names(&self);
        match wanted {
            Struct(_) => {
                let bound = bind(&all, wanted).map_err(|reason| self.mismatch(reason))?;
                self.select(bound.into_iter().map(|(_, index, _)| index).collect());
                self.warn_of_absent(fields, &all);
            }
            Tuple(items) if items.len() != all.len() => {
                let reason =
                    format!("the tuple has {} fields, for the columns {all:?}", items.len());
                return Err(self.mismatch(reason));
            }
            Tuple(_) | List(_) | Map(..) | Any => {}
            _ if all.len() == 1 => return Ok((self, None)),
            _ => return Err(self.mismatch(format!("one value cannot hold the columns {all:?}"))),
        }
        let names = names(&self);
        let binding = Binding::new(&names, names.len(), wanted).map_err(|it| self.mismatch(it))?;
        Ok((self, Some(binding)))
    }

    /// A misspelt `Option` would be `None` in every record.
    fn warn_of_absent(&self, fields: &[TracedField], names: &[String]) {
        let outermost = || fields.iter().filter(|field| field.parent.is_none());
        let is_found = |field: &TracedField| find_column(&field.spelling, names) != Ok(None);
        for TracedField { path, .. } in outermost().filter(|field| field.path == field.spelling) {
            if !outermost().any(|field| field.path == *path && is_found(field)) {
                eprintln!("warning: {} has no column for the field `{path}`", self.name());
            }
        }
    }

    pub fn partitions(&self) -> usize {
        self.plan.boundaries.len() + 1
    }

    pub fn start(&self, partition: u32) -> Result<HostStream> {
        let (boundaries, partition) = (&self.plan.boundaries, partition as usize);
        open_stream(TableRequest::ReadPartition(PartitionRead {
            read: self.read.clone(),
            snapshot: self.plan.snapshot.clone(),
            columns: self.indices.iter().copied().zip(self.columns.iter().cloned()).collect(),
            start: partition.checked_sub(1).map(|before| boundaries[before]),
            end: boundaries.get(partition).copied(),
        }))
    }

    fn name(&self) -> String {
        match &self.read.source {
            RowSource::Table(table) => format!("the table `{table}`"),
            RowSource::Query { .. } => "the query".to_owned(),
        }
    }

    fn mismatch(&self, reason: String) -> Error {
        Error::new(FaultCode::SchemaConflict, format!("{} cannot be read: {reason}", self.name()))
    }

    #[cold]
    pub fn error(&self, error: RecordError) -> Error {
        let names: Vec<_> = self.plan.columns.iter().map(|column| &column.name).collect();
        let error = error.if_column_is_missing(|| format!("it has {names:?}"));
        error.into_error(&format!("a row of {} cannot be read", self.name()))
    }
}
