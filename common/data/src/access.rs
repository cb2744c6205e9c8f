//! One sandbox's requests.

use serde::Serialize;
use wisk_abi::data::table::TableRequest;
use wisk_abi::data::{DataRequest, FolderFilter, InputFile, Save};
use wisk_abi::{Fault, FaultCode};

use crate::commit::list_consistently;
use crate::error::{Result, misuse};
use crate::memory::Reservation;
use crate::read::{self, Input, LineCounter, TableReads};
use crate::write::Saves;
use crate::{Caller, Outcome, Roots, find};

/// How much larger a body is once parsed.
const PARSED_GROWTH: u64 = 16;

/// One sandbox's access to files and tables.
pub struct Access {
    roots: Roots,
    caller: Caller,
    saves: Saves,
    table_reads: TableReads,
    /// Kept, so that asking for ever later lines of a file reads it once.
    lines: Option<LineCounter>,
}

pub(crate) fn to_json(value: impl Serialize) -> Result<serde_json::Value> {
    serde_json::to_value(value).map_err(|error| Fault::new(FaultCode::Internal, error.to_string()))
}

impl Access {
    pub fn new(roots: Roots, caller: Caller) -> Self {
        let (saves, table_reads) = Default::default();
        Self { roots: roots.watched(&caller.meter), caller, saves, table_reads, lines: None }
    }

    /// For a save that the job's journal shows as committed, so that no later one is taken for it.
    pub fn note_replayed_save(&mut self, save: &Save) -> Result<(), Fault> {
        self.saves.claim(&self.roots, &self.caller, save).map(drop)
    }

    pub fn handle(&mut self, request: DataRequest, body: &[u8]) -> Result<Outcome, Fault> {
        let Self { roots, caller, saves, table_reads, lines } = self;
        caller.meter.check()?;
        saves.finish_earlier_attempts(roots, caller)?;
        let input = |file: &InputFile| Input::new(roots, &caller.meter, file);
        let reply = match request {
            DataRequest::Find { pattern } => {
                to_json(list_consistently(roots, caller, &pattern, |roots, meter| {
                    find::find(roots, meter, &pattern, &FolderFilter::default(), false)
                        .map(|found| found.files)
                })?)
            }
            DataRequest::List { path } => {
                to_json(list_consistently(roots, caller, &path, |roots, _| roots.list(&path))?)
            }
            DataRequest::Stat { path } => {
                to_json(list_consistently(roots, caller, &path, |roots, _| roots.stat(&path))?)
            }
            DataRequest::FindWhere { pattern, refuses_table_logs } => {
                let _parsed = Reservation::new(&caller.meter, PARSED_GROWTH * body.len() as u64)?;
                let filter: FolderFilter = serde_json::from_slice(body).map_err(misuse)?;
                to_json(list_consistently(roots, caller, &pattern, |roots, meter| {
                    find::find(roots, meter, &pattern, &filter, refuses_table_logs)
                })?)
            }
            DataRequest::ReadBytes { file } => {
                return read::bytes(&input(&file)?).map(Outcome::Source);
            }
            DataRequest::ReadText { split, decoding, framing } => {
                let range = split.start..split.end;
                return read::records(&input(&split.file)?, range, &decoding, framing)
                    .map(Outcome::Source);
            }
            DataRequest::ReadCsv { split, decoding, framing, quoting } => {
                let (input, range) = (input(&split.file)?, split.start..split.end);
                return read::quoted_records(&input, range, &decoding, framing, quoting)
                    .map(Outcome::Source);
            }
            DataRequest::LineAt { file, decoding, position } => {
                let counter =
                    match lines.take().filter(|kept| kept.can_reach(&file, &decoding, position)) {
                        Some(kept) => kept,
                        None => LineCounter::new(&input(&file)?, decoding)?,
                    };
                to_json(lines.insert(counter).line_at(position)?)
            }
            #[cfg(feature = "parquet")]
            DataRequest::ReadParquet { split, wanted } => {
                let range = split.start..split.end;
                return crate::parquet::rows(input(&split.file)?, range, wanted)
                    .map(Outcome::Source);
            }
            #[cfg(feature = "parquet")]
            DataRequest::ReadParquetColumns { split, selection } => {
                let (input, range) = (input(&split.file)?, split.start..split.end);
                return crate::parquet::batches(input, range, selection).map(Outcome::Source);
            }
            #[cfg(feature = "parquet")]
            DataRequest::ParquetStatistics { split, names, pages_in } => {
                let (input, range) = (input(&split.file)?, split.start..split.end);
                let (pages_in, memory) =
                    (pages_in.as_deref(), &mut Reservation::new(&caller.meter, 0)?);
                to_json(crate::parquet::statistics(&input, range, &names, pages_in, memory)?)
            }
            #[cfg(not(feature = "parquet"))]
            DataRequest::ReadParquet { .. }
            | DataRequest::ReadParquetColumns { .. }
            | DataRequest::ParquetStatistics { .. } => Err(crate::error::needs_feature("parquet")),
            DataRequest::BeginSave(save) => to_json(saves.begin(roots, caller, &save)?),
            DataRequest::WritePart(save) => {
                return saves.write_part(roots, caller, save).map(Outcome::Sink);
            }
            DataRequest::CommitSave(save) => to_json(saves.commit(roots, caller, &save, body)?),
            DataRequest::Table(TableRequest::OpenRead(read)) => {
                return table_reads.open(roots, caller, &read).map(Outcome::Source);
            }
            DataRequest::Table(TableRequest::ReadPartition(partition)) => {
                return table_reads.partition(roots, caller, &partition).map(Outcome::Source);
            }
            DataRequest::Table(TableRequest::BeginSave(save)) => {
                to_json(saves.begin_table(roots, caller, &save)?)
            }
            DataRequest::Table(TableRequest::WritePart) => {
                return saves.write_table_part(roots, caller).map(Outcome::Sink);
            }
            DataRequest::Table(TableRequest::CommitSave { save, columns }) => {
                to_json(saves.commit_table(roots, caller, &save, &columns, body)?)
            }
        };
        reply.map(Outcome::Reply)
    }
}
