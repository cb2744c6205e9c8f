//! The modes of a save to a table, and its steps.

use std::cell::RefCell;
use std::collections::BTreeMap;

use wisk_abi::data::table::{SaveStart, SqlColumn, StagedRows, TableMode, TableRequest, TableSave};
use wisk_abi::data::{DataRequest, Saved, find_column};
use wisk_abi::{FaultCode, Request};

use crate::failure::or_fail_task;
use crate::host::{self, HostStream};
use crate::{Error, Result, task};

const FRAME_BYTES: usize = 256 << 10;

/// Runs the action that encodes the rows for a table's columns. Returns the columns that the rows
/// have, and what each task staged.
pub(super) type StageRows =
    Box<dyn FnOnce(&TableDescription) -> Result<(Vec<SqlColumn>, Vec<StagedRows>)>>;

thread_local! {
    /// How many saves the job has made to each table of each connection.
    static SAVES: RefCell<BTreeMap<(String, String), u32>> = const { RefCell::new(BTreeMap::new()) };
}

/// A save to a table, made by [`Rdd::save_table`](crate::Rdd::save_table) or
/// [`TableReader::copy_to`](super::TableReader::copy_to). Each mode saves all the rows in one
/// transaction, and only once, however often tasks or the job are tried again.
#[must_use = "a writer does nothing until it is given a mode"]
pub struct TableWriter {
    connection: String,
    table: String,
    stage: Result<StageRows>,
}

impl TableWriter {
    pub(super) fn new(connection: &str, table: &str, stage: Result<StageRows>) -> Self {
        Self { connection: connection.to_owned(), table: table.to_owned(), stage }
    }

    /// Adds the rows.
    #[inline]
    pub fn append(self) -> Result<Saved> {
        self.save(TableMode::Append)
    }

    /// Deletes all the table's rows, and adds these. The job may have read the table.
    #[inline]
    pub fn replace(self) -> Result<Saved> {
        self.save(TableMode::Replace)
    }

    /// Updates the rows that have the same values in the columns `keys`, and adds the others. Those
    /// columns need a unique index, and no two records may have the same key.
    pub fn upsert<K: AsRef<str>>(self, keys: impl IntoIterator<Item = K>) -> Result<Saved> {
        let keys = keys.into_iter().map(|key| key.as_ref().to_owned()).collect();
        self.save(TableMode::Upsert { keys })
    }

    #[inline]
    fn save(self, mode: TableMode) -> Result<Saved> {
        let Self { connection, table, stage } = self;
        if task::is_running() {
            let message = "a task cannot save to a table: do that in `main`";
            return or_fail_task(Err(Error::new(FaultCode::NestedAction, message)));
        }
        let key = (connection.clone(), table.clone());
        let number = SAVES.with_borrow(|saves| saves.get(&key).copied().unwrap_or(0));
        let saved =
            stage.and_then(|stage| run(TableSave { connection, table, mode, number }, stage));
        // An I/O failure would not repeat in another attempt of the job. It must not use up a
        // number, or the attempts would number their saves differently.
        if !saved.as_ref().is_err_and(|error| *error.fault_code() == FaultCode::Io) {
            SAVES.with_borrow_mut(|saves| saves.insert(key, number + 1));
        }
        saved
    }
}

fn request(request: TableRequest) -> Request {
    Request::Data(DataRequest::Table(request))
}

#[inline]
fn run(save: TableSave, stage: StageRows) -> Result<Saved> {
    let columns = match host::call(&request(TableRequest::BeginSave(save.clone())), &[])? {
        SaveStart::Committed(saved) => return Ok(saved),
        SaveStart::Columns(columns) => columns,
    };
    let (columns, parts) = stage(&TableDescription { name: save.table.clone(), columns })?;
    host::call(&request(TableRequest::CommitSave { save, columns }), &serde_json::to_vec(&parts)?)
}

/// The table that is saved to.
pub(super) struct TableDescription {
    pub name: String,
    pub columns: Vec<SqlColumn>,
}

impl TableDescription {
    /// The column for each name, or `None` where the database computes that column itself.
    pub fn columns_named(&self, wanted: &[&str]) -> Result<Vec<Option<&SqlColumn>>> {
        let names: Vec<_> = self.columns.iter().map(|column| &column.name).collect();
        let mut is_taken = vec![false; names.len()];
        let find = |wanted: &&str| match find_column(wanted, &names)? {
            None => Err(format!("it has no column `{wanted}`, only {names:?}")),
            Some(index) if std::mem::replace(&mut is_taken[index], true) => {
                Err(format!("two fields fit its column `{}`", names[index]))
            }
            Some(index) => Ok(Some(&self.columns[index]).filter(|column| !column.is_generated)),
        };
        let columns: Result<Vec<_>, String> = wanted.iter().map(find).collect();
        let columns = columns.map_err(|reason| self.mismatch(&reason))?;
        if !columns.is_empty() && columns.iter().all(Option::is_none) {
            return Err(self.mismatch("they have values only for columns that are generated"));
        }
        Ok(columns)
    }

    pub fn mismatch(&self, reason: &str) -> Error {
        let message = format!("the rows do not fit the table `{}`: {reason}", self.name);
        Error::new(FaultCode::SchemaConflict, message)
    }

    /// What an error about a row starts with.
    pub fn error_prefix(&self) -> String {
        format!("a row cannot be saved to `{}`", self.name)
    }
}

/// One partition's rows, on their way to the host.
pub(super) struct PartWriter {
    stream: HostStream,
    frame: Vec<u8>,
    rows: u32,
}

impl PartWriter {
    pub fn open() -> Result<Self> {
        let stream = HostStream::open(&request(TableRequest::WritePart))?;
        Ok(Self { stream, frame: Vec::new(), rows: 0 })
    }

    /// Returns the buffer, to which the caller must append exactly `values` values.
    pub fn start_row(&mut self, values: usize) -> Result<&mut Vec<u8>> {
        if self.frame.len() >= FRAME_BYTES {
            self.send()?;
        }
        self.rows += 1;
        self.frame.extend_from_slice(&(values as u16).to_be_bytes());
        Ok(&mut self.frame)
    }

    fn send(&mut self) -> Result<()> {
        self.frame.extend_from_slice(&self.rows.to_le_bytes());
        host::write(self.stream.id(), 0, &self.frame)?;
        task::add_records_out(std::mem::take(&mut self.rows) as usize);
        self.frame.clear();
        Ok(())
    }

    pub fn finish(mut self) -> Result<[StagedRows; 1]> {
        self.send()?;
        Ok([self.stream.finish()?])
    }
}
