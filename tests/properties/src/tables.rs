//! Requests about tables, and a database that takes any rows, so that they reach the host's commit.

use std::io::{self, Read};
use std::sync::Arc;

use arbitrary::Unstructured;
use wisk_abi::data::table::{
    PartitionRead, ReadPlan, RowSource, SqlColumn, TableMode, TableRead, TableRequest, TableSave,
};
use wisk_abi::{Fault, FaultCode};
use wisk_data::{Connection, Database, FrameSource, ResourceMeter, Transaction};

use crate::requests::{one_in, small, text};

const CONNECTION: &str = "db";

pub fn connection() -> Connection {
    Connection::parse(&format!("{CONNECTION}=unused"), |_, _| Ok(Arc::new(Discarding))).unwrap()
}

pub fn request(u: &mut Unstructured) -> arbitrary::Result<TableRequest> {
    let connection = if one_in(u, 10)? { text(u)? } else { CONNECTION.to_owned() };
    let (table, partitions, number) = (text(u)?, small(u, 3)?, small(u, 1)?);
    let source = RowSource::Table(table.clone());
    let read = TableRead { connection: connection.clone(), source, split_by: None, partitions };
    let save = TableSave { connection, table, mode: TableMode::Append, number };
    Ok(match u.int_in_range(0..=4)? {
        0 => TableRequest::OpenRead(read),
        1 => TableRequest::ReadPartition(PartitionRead {
            read,
            snapshot: text(u)?,
            columns: Vec::new(),
            start: u.arbitrary()?,
            end: u.arbitrary()?,
        }),
        2 => TableRequest::BeginSave(save),
        3 => TableRequest::WritePart,
        _ => TableRequest::CommitSave { save, columns: Vec::new() },
    })
}

/// Reads the rows of a save and stores none. It refuses to read a partition.
struct Discarding;

impl Database for Discarding {
    fn open_read(
        &self,
        _: &TableRead,
        _: &Arc<dyn ResourceMeter>,
    ) -> Result<(ReadPlan, Box<dyn Send>), Fault> {
        let plan = ReadPlan { columns: Vec::new(), snapshot: String::new(), boundaries: vec![1] };
        Ok((plan, Box::new(())))
    }

    fn read_partition(
        &self,
        _: &PartitionRead,
        _: &Arc<dyn ResourceMeter>,
    ) -> Result<Box<dyn FrameSource>, Fault> {
        Err(Fault::new(FaultCode::DatabaseError, "it stores no rows"))
    }

    fn check_save(
        &self,
        _: &TableSave,
        _: &Arc<dyn ResourceMeter>,
    ) -> Result<Vec<SqlColumn>, Fault> {
        Ok(Vec::new())
    }

    fn begin(&self, _: &Arc<dyn ResourceMeter>) -> Result<Box<dyn Transaction>, Fault> {
        Ok(Box::new(Self))
    }

    fn abort_unless_committed(&self, _: &str, _: &Arc<dyn ResourceMeter>) -> Result<bool, Fault> {
        Ok(true)
    }
}

impl Transaction for Discarding {
    fn id(&self) -> &str {
        "1"
    }

    fn load(&mut self, _: &TableSave, _: &[SqlColumn], rows: &mut dyn Read) -> Result<(), Fault> {
        io::copy(rows, &mut io::sink()).expect("staged rows can be read");
        Ok(())
    }

    fn commit(self: Box<Self>) -> Result<(), Fault> {
        Ok(())
    }
}
