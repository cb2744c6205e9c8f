//! Saving to a table: tasks stage rows as files, and the driver loads them in one transaction.

use std::io::{self, Read, Write};
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use wisk_abi::data::table::{SaveStart, SqlColumn, StagedRows, TableSave};
use wisk_abi::data::{InputFile, Saved};
use wisk_abi::{Fault, FaultCode};

use super::committer::{OutputCommitter, driver_ledger};
use super::encoder::StagedFileWriter;
use super::staged;
use crate::commit::staging_folder;
use crate::error::{AtPath, Result, abi_misuse};
use crate::meter::Reservation;
use crate::read::MeteredInput;
use crate::response::to_json;
use crate::roots::ResolvedPath;
use crate::store::STAGING_FOLDER;
use crate::{Database, FrameSink, ResourceMeter, Roots, SandboxIdentity, SaveManifest, path};

/// The [`SaveManifest::commit_reference`] of a save to a table. The fields' names are a released format.
#[derive(Serialize)]
struct TransactionReference {
    connection: String,
    staging: String,
    commit: String,
    transaction: String,
    number: u32,
}

fn manifest_path(save: &TableSave) -> String {
    format!("{}/{}", save.connection, save.table)
}

fn writable_database<'a>(roots: &'a Roots, save: &TableSave) -> Result<&'a dyn Database> {
    let connection = roots.connection(&save.connection)?;
    if !connection.grant.writable {
        let message = format!("the connection `{}` is read-only", connection.name);
        return Err(Fault::new(FaultCode::Forbidden, message));
    }
    Ok(&*connection.database)
}

impl OutputCommitter {
    pub fn begin_table_save(
        &mut self,
        roots: &Roots,
        caller: &SandboxIdentity,
        save: &TableSave,
    ) -> Result<SaveStart> {
        self.sync_with_ledger(roots, caller)?;
        let database = writable_database(roots, save)?;
        match self.committed_to_tables.get(&(manifest_path(save), save.number.into())) {
            Some(saved) => Ok(SaveStart::Committed(*saved)),
            None => database.check_save(save, &caller.meter).map(SaveStart::Columns),
        }
    }

    pub fn write_table_part(
        &mut self,
        roots: &Roots,
        caller: &SandboxIdentity,
    ) -> Result<Box<dyn FrameSink>> {
        let key = self.next_staged_key(caller)?;
        // A file takes up a block however little it holds.
        caller.meter.count_written(4096)?;
        let file = roots.resolve_path("")?.root.store.create(&key, &key).at(STAGING_FOLDER)?;
        Ok(Box::new(RowSink {
            // Not durable: if a power cut shortens the file, the commit notices and refuses it.
            output: StagedFileWriter::new(file, &caller.meter, false),
            name: path::split(&key).1.to_owned(),
            buffers: Reservation::new(&caller.meter, 0)?,
            records: 0,
        }))
    }

    pub fn commit_table_save(
        &mut self,
        roots: &Roots,
        caller: &SandboxIdentity,
        save: &TableSave,
        columns: &[SqlColumn],
        body: &[u8],
    ) -> Result<Saved> {
        let (ledger, database) = (driver_ledger(caller)?, writable_database(roots, save)?);
        let _memory = Reservation::new(&caller.meter, 32 * body.len() as u64)?;
        let parts: Vec<StagedRows> = serde_json::from_slice(body).map_err(abi_misuse)?;
        let ordinal = self.sync_with_ledger(roots, caller)?;
        // The attempt that began a resumed save may also have committed it.
        if let Some(saved) =
            self.committed_to_tables.get(&(manifest_path(save), save.number.into()))
        {
            return Ok(*saved);
        }
        let inputs = staged_inputs(roots, caller, &parts)?;
        let keys: Vec<String> = inputs.iter().map(|input| input.resolved.key.clone()).collect();
        let saved = Saved {
            records: parts.iter().map(|part| part.records).fold(0, u64::saturating_add),
            bytes: inputs.iter().map(|input| input.file.size).sum(),
        };

        let mut transaction = database.begin(&caller.meter)?;
        let id = transaction.id().to_owned();
        let manifest = SaveManifest {
            ordinal,
            path: manifest_path(save),
            format: SaveManifest::TABLE_FORMAT.to_owned(),
            records: saved.records,
            bytes: saved.bytes,
            sample: Vec::new(),
            commit_reference: to_json(TransactionReference {
                connection: save.connection.clone(),
                staging: caller.staging.clone(),
                commit: format!("{}-{id}", caller.staging),
                transaction: id.clone(),
                number: save.number,
            })?,
        };
        // The save is recorded before the transaction takes a lock. So recovery finds each
        // transaction that could still commit or block others.
        ledger.record(&manifest)?;
        let mut rows = StagedReader { rest: inputs.into_iter(), current: Box::new(io::empty()) };
        let loaded = transaction.load(save, columns, &mut rows).and_then(|()| caller.meter.check());
        let outcome = match loaded {
            Ok(()) => match transaction.commit() {
                Err(fault) if !has_committed(database, &id, &caller.meter)? => Err(fault),
                _ => Ok(saved),
            },
            Err(fault) => {
                drop(transaction);
                Err(fault)
            }
        };
        ledger.resolve(&manifest, outcome.is_ok())?;
        if outcome.is_ok() {
            self.committed_count = Some(ordinal + 1);
        }
        // If this fails, the files are removed with the attempt's staging folder.
        let _ = roots.resolve_path("").map(|resolved| resolved.root.store.delete(&keys));
        outcome
    }
}

/// Waits through an outage, since a job that was told of a failure might save the rows again.
fn has_committed(
    database: &dyn Database,
    id: &str,
    meter: &Arc<dyn ResourceMeter>,
) -> Result<bool> {
    loop {
        match database.abort_unless_committed(id, meter) {
            Err(fault) if fault.code == FaultCode::Io => meter.check()?,
            // With this code, a job that tries again makes the same save, which cannot commit twice.
            Err(fault) => {
                meter.check()?;
                let message = format!("cannot tell whether the save committed: {}", fault.message);
                return Err(Fault::new(FaultCode::Io, message));
            }
            outcome => return outcome,
        }
    }
}

fn staged_inputs(
    roots: &Roots,
    caller: &SandboxIdentity,
    parts: &[StagedRows],
) -> Result<Vec<MeteredInput>> {
    let (root, staging) = (roots.resolve_path("")?, staging_folder(&caller.staging)?);
    let names = parts.iter().map(|part| part.name.as_str());
    let mut staged = staged::adopt_staged_files(caller, &*root.root.store, names)?;
    let input = |StagedRows { name, bytes, .. }: &StagedRows| {
        let stat = staged.remove(name).filter(|stat| stat.size == *bytes).ok_or_else(|| {
            let message = "some rows of a save are missing from the staging area; \
                every worker must see the same data root";
            Fault::new(FaultCode::NotFound, message)
        })?;
        Ok(MeteredInput {
            resolved: ResolvedPath { key: path::join(&staging, name), ..root.clone() },
            file: InputFile {
                path: STAGING_FOLDER.to_owned(),
                size: stat.size,
                version: stat.version,
            },
            meter: Arc::clone(&caller.meter),
        })
    };
    parts.iter().map(input).collect()
}

struct RowSink {
    output: StagedFileWriter,
    name: String,
    buffers: Reservation,
    records: u64,
}

impl FrameSink for RowSink {
    fn write(&mut self, frame: &[u8]) -> Result<()> {
        let (rows, count) =
            frame.split_last_chunk().ok_or_else(|| abi_misuse("a frame has no count of rows"))?;
        self.output.write_all(rows).at(STAGING_FOLDER)?;
        self.records = self.records.saturating_add(u32::from_le_bytes(*count).into());
        self.buffers.resize(self.output.memory())
    }

    fn finish(mut self: Box<Self>) -> Result<Value> {
        self.output.finish().at(STAGING_FOLDER)?;
        to_json(StagedRows { name: self.name, records: self.records, bytes: self.output.written })
    }
}

/// The staged files, one after another.
struct StagedReader {
    rest: std::vec::IntoIter<MeteredInput>,
    current: Box<dyn Read + Send>,
}

impl Read for StagedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.current.read(buffer)?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            let Some(input) = self.rest.next() else { return Ok(0) };
            self.current = input.open_range(0..u64::MAX).map_err(io::Error::other)?;
        }
    }
}
