//! One task's share of an output: a staged file for each folder that it has records for.

use std::sync::Arc;

use serde_json::Value;
use wisk_abi::data::{Format, PartTrailer, Save, StagedFile};

use super::csv::CsvEncoder;
use super::encoder::{Compressor, RecordEncoder, StagedFileWriter};
use super::partitions::Partitioning;
use crate::error::{AtPath, Result, abi_misuse};
use crate::find::{MAX_FILES, too_many_files};
use crate::meter::Reservation;
use crate::response::to_json;
use crate::roots::ResolvedPath;
use crate::{FrameSink, ResourceMeter, path};

/// Beyond either limit, the least recently written file is finished. Its folder gets a new file if
/// needed.
const MAX_OPEN_FILES: usize = 64;
const MAX_OPEN_BYTES: u64 = 64 << 20;
/// S3 copies at most 5 GiB in one request, and publishing is a copy there.
const MAX_FILE_BYTES: u64 = 4 << 30;

pub(super) struct PartSink {
    save: Save,
    partitioning: Partitioning,
    target: ResolvedPath,
    /// The key of each staged file, without the file's number.
    prefix: String,
    meter: Arc<dyn ResourceMeter>,
    durable: bool,
    /// Ordered from least to most recently written.
    open: Vec<OpenFile>,
    /// All files, open or finished, in the order of their first records.
    files: Vec<StagedFile>,
    buffers: Reservation,
    names: Reservation,
    complete: bool,
}

struct OpenFile {
    index: usize,
    encoder: Box<dyn RecordEncoder>,
}

fn open_encoder(
    save: &Save,
    output: StagedFileWriter,
    meter: &Arc<dyn ResourceMeter>,
) -> Result<Box<dyn RecordEncoder>> {
    let compressed = |output| Compressor::new(output, save.compression).at(&save.path);
    Ok(match &save.format {
        Format::Text | Format::JsonLines => Box::new(compressed(output)?),
        Format::Csv { columns, delimiter, header, for_spreadsheet } => {
            let encoder =
                CsvEncoder::new(compressed(output)?, meter, columns, *delimiter, *for_spreadsheet);
            Box::new(encoder.start(*header).at(&save.path)?)
        }
        #[cfg(feature = "parquet")]
        Format::Parquet { columns } => {
            crate::parquet::open_encoder(save, columns, output, meter).at(&save.path)?
        }
        #[cfg(not(feature = "parquet"))]
        Format::Parquet { .. } => return Err(crate::error::needs_feature("parquet")),
    })
}

impl PartSink {
    pub fn new(
        save: Save,
        target: ResolvedPath,
        prefix: String,
        meter: &Arc<dyn ResourceMeter>,
        durable: bool,
    ) -> Result<Self> {
        let save_bytes = 4 * to_json(&save)?.to_string().len() as u64;
        let mut sink = Self {
            buffers: Reservation::new(meter, 0)?,
            names: Reservation::new(meter, save_bytes)?,
            meter: Arc::clone(meter),
            open: Vec::new(),
            files: Vec::new(),
            complete: false,
            partitioning: Partitioning::new(&save)?,
            save,
            target,
            prefix,
            durable,
        };
        // As in Spark, a partition with no records still has its file.
        if sink.save.partition_by.is_empty() {
            let file = sink.start("")?;
            sink.keep_open(file)?;
        }
        Ok(sink)
    }

    pub fn finish_files(mut self) -> Result<Vec<StagedFile>> {
        for file in std::mem::take(&mut self.open) {
            file.encoder.finish().at(&self.target.path)?;
        }
        self.complete = true;
        Ok(std::mem::take(&mut self.files))
    }

    fn key(&self, index: usize) -> String {
        format!("{}-{index}", self.prefix)
    }

    fn start(&mut self, folder: &str) -> Result<OpenFile> {
        self.partitioning.check_folder(&self.target, folder)?;
        let index = self.files.len();
        if index == MAX_FILES {
            return Err(too_many_files(&self.target.path));
        }
        self.names.grow(512 + 2 * folder.len() as u64)?;
        // A file takes up a block however little it holds.
        self.meter.count_written(4096)?;
        let key = self.key(index);
        let file = self.target.root.store.create(&key, &key).at(&self.target.path)?;
        let encoder = open_encoder(
            &self.save,
            StagedFileWriter::new(file, &self.meter, self.durable),
            &self.meter,
        )?;
        let name = path::split(&key).1.to_owned();
        self.files.push(StagedFile { name, folder: folder.to_owned(), records: 0 });
        Ok(OpenFile { index, encoder })
    }

    fn keep_open(&mut self, file: OpenFile) -> Result<()> {
        self.open.push(file);
        loop {
            let bytes = self.open.iter().map(|file| file.encoder.memory()).sum();
            if self.open.len() == 1
                || (self.open.len() <= MAX_OPEN_FILES && bytes <= MAX_OPEN_BYTES)
            {
                return self.buffers.resize(bytes);
            }
            self.open.remove(0).encoder.finish().at(&self.target.path)?;
        }
    }
}

impl FrameSink for PartSink {
    fn write(&mut self, frame: &[u8]) -> Result<()> {
        self.meter.check()?;
        let (records, trailer) =
            PartTrailer::split(frame).ok_or_else(|| abi_misuse("a frame has no trailer"))?;
        let found =
            self.open.iter().rposition(|file| self.files[file.index].folder == trailer.folder);
        let mut file = match found {
            Some(position) => self.open.remove(position),
            None => self.start(trailer.folder)?,
        };
        file.encoder.write(records).at(&self.target.path)?;
        self.files[file.index].records += u64::from(trailer.records);
        if file.encoder.output().written > MAX_FILE_BYTES {
            return file.encoder.finish().at(&self.target.path);
        }
        self.keep_open(file)
    }

    fn finish(self: Box<Self>) -> Result<Value> {
        to_json(self.finish_files()?)
    }
}

impl Drop for PartSink {
    fn drop(&mut self) {
        if !self.complete {
            let keys: Vec<String> = (0..self.files.len()).map(|index| self.key(index)).collect();
            // If this fails, the files are removed with the attempt's staging folder.
            let _ = self.target.root.store.delete(&keys);
        }
    }
}
