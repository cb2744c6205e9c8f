//! Handles one sandbox's requests to list, read and save files and tables.

use wisk_abi::Fault;
use wisk_abi::data::table::TableRequest;
use wisk_abi::data::{DataRequest, FolderFilter, InputFile, Save};

use crate::commit::list_consistently;
use crate::error::{Result, abi_misuse};
use crate::meter::Reservation;
use crate::read::{self, LineCounter, MeteredInput, TableReads};
use crate::response::to_json;
use crate::write::OutputCommitter;
use crate::{DataResponse, Roots, SandboxIdentity, find};

/// A request's JSON body takes up to this many times its size once parsed.
const JSON_MEMORY_FACTOR: u64 = 16;

/// One sandbox's access to files and tables.
pub struct DataAccess {
    roots: Roots,
    caller: SandboxIdentity,
    committer: OutputCommitter,
    table_reads: TableReads,
    /// The counter of the last request, so that asking for ever later lines reads a file only once.
    lines: Option<LineCounter>,
}

impl DataAccess {
    pub fn new(roots: Roots, caller: SandboxIdentity) -> Self {
        let (committer, table_reads) = Default::default();
        Self { roots: roots.with_meter(&caller.meter), caller, committer, table_reads, lines: None }
    }

    /// Skips a save that the job's journal shows as committed, so that a later save to the same
    /// path is not mistaken for it.
    pub fn skip_replayed_save(&mut self, save: &Save) -> Result<(), Fault> {
        self.committer.take_committed_save(&self.roots, &self.caller, save).map(drop)
    }

    pub fn handle(&mut self, request: DataRequest, body: &[u8]) -> Result<DataResponse, Fault> {
        let Self { roots, caller, committer, table_reads, lines } = self;
        caller.meter.check()?;
        committer.finish_earlier_attempts(roots, caller)?;
        let input = |file: &InputFile| MeteredInput::new(roots, &caller.meter, file);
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
                let _parsed =
                    Reservation::new(&caller.meter, JSON_MEMORY_FACTOR * body.len() as u64)?;
                let filter: FolderFilter = serde_json::from_slice(body).map_err(abi_misuse)?;
                to_json(list_consistently(roots, caller, &pattern, |roots, meter| {
                    find::find(roots, meter, &pattern, &filter, refuses_table_logs)
                })?)
            }
            DataRequest::ReadBytes { file } => {
                return read::open_bytes(&input(&file)?).map(DataResponse::Source);
            }
            DataRequest::ReadText { split, decoding, framing } => {
                let range = split.start..split.end;
                return read::open_text_split(&input(&split.file)?, range, &decoding, framing)
                    .map(DataResponse::Source);
            }
            DataRequest::ReadCsv { split, decoding, framing, quoting } => {
                let (input, range) = (input(&split.file)?, split.start..split.end);
                return read::open_csv_split(&input, range, &decoding, framing, quoting)
                    .map(DataResponse::Source);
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
                return crate::parquet::read_rows(input(&split.file)?, range, wanted)
                    .map(DataResponse::Source);
            }
            #[cfg(feature = "parquet")]
            DataRequest::ReadParquetColumns { split, selection } => {
                let (input, range) = (input(&split.file)?, split.start..split.end);
                return crate::parquet::read_column_batches(input, range, selection)
                    .map(DataResponse::Source);
            }
            #[cfg(feature = "parquet")]
            DataRequest::ParquetStatistics { split, names, pages_in } => {
                let (input, range) = (input(&split.file)?, split.start..split.end);
                let (pages_in, memory) =
                    (pages_in.as_deref(), &mut Reservation::new(&caller.meter, 0)?);
                to_json(crate::parquet::read_statistics(&input, range, &names, pages_in, memory)?)
            }
            #[cfg(not(feature = "parquet"))]
            DataRequest::ReadParquet { .. }
            | DataRequest::ReadParquetColumns { .. }
            | DataRequest::ParquetStatistics { .. } => Err(crate::error::needs_feature("parquet")),
            DataRequest::BeginSave(save) => to_json(committer.begin_save(roots, caller, &save)?),
            DataRequest::WritePart(save) => {
                return committer.write_part(roots, caller, save).map(DataResponse::Sink);
            }
            DataRequest::CommitSave(save) => {
                to_json(committer.commit_save(roots, caller, &save, body)?)
            }
            DataRequest::Table(TableRequest::OpenRead(read)) => {
                return table_reads.open(roots, caller, &read).map(DataResponse::Source);
            }
            DataRequest::Table(TableRequest::ReadPartition(partition)) => {
                return table_reads.partition(roots, caller, &partition).map(DataResponse::Source);
            }
            DataRequest::Table(TableRequest::BeginSave(save)) => {
                to_json(committer.begin_table_save(roots, caller, &save)?)
            }
            DataRequest::Table(TableRequest::WritePart) => {
                return committer.write_table_part(roots, caller).map(DataResponse::Sink);
            }
            DataRequest::Table(TableRequest::CommitSave { save, columns }) => {
                to_json(committer.commit_table_save(roots, caller, &save, &columns, body)?)
            }
        };
        reply.map(DataResponse::Reply)
    }
}
