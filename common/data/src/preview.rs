//! A file's first records for a person to look at, read as a job would read them.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde_json::Value;
use wisk_abi::data::{Format, InputFile};
use wisk_abi::{Fault, FaultCode};

use crate::error::{AtPath, Result};
use crate::read::MeteredInput;
use crate::write::sample::RecordSample;
use crate::{ResourceMeter, Roots};

/// A preview has no sandbox to limit its memory, and a small file can need a great deal.
const MAX_MEMORY_MB: u64 = 128;
const PARQUET_SIGNATURE: &[u8] = b"PAR1\x15";

pub struct FilePreview {
    /// The rows of a Parquet file as objects, or the lines of any other as strings.
    pub records: Vec<Value>,
    /// Whether the file may have more.
    pub is_truncated: bool,
}

impl Roots {
    /// Reads up to 100 records and 1 MiB. Text is decompressed first.
    pub fn preview(&self, path: &str) -> Result<FilePreview, Fault> {
        let stat = self.resolve_path(path)?.stat_existing()?;
        let file = InputFile { path: path.to_owned(), size: stat.size, version: stat.version };
        let meter: Arc<dyn ResourceMeter> = Arc::new(BoundedMeter::default());
        let input = MeteredInput::new(self, &meter, &file)?;
        let mut signature = Vec::new();
        input
            .open_range(0..PARQUET_SIGNATURE.len() as u64)?
            .read_to_end(&mut signature)
            .at(path)?;
        // The signature's last byte starts the first page, so a Parquet file without rows lacks it.
        let is_parquet = signature == PARQUET_SIGNATURE || path.ends_with(".parquet");
        let format =
            if is_parquet { Format::Parquet { columns: Vec::new() } } else { Format::Text };
        let mut sample = RecordSample::default();
        sample.add(input, &format)?;
        Ok(FilePreview { is_truncated: sample.is_full(), records: sample.records })
    }
}

#[derive(Default)]
struct BoundedMeter {
    reserved: AtomicU64,
}

impl ResourceMeter for BoundedMeter {
    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn reserve(&self, bytes: u64) -> Result<()> {
        let add = |held: u64| held.checked_add(bytes).filter(|sum| *sum <= MAX_MEMORY_MB << 20);
        self.reserved.fetch_update(Relaxed, Relaxed, add).map(drop).map_err(|_| {
            let message = format!("a preview of the file needs more than {MAX_MEMORY_MB} MB");
            Fault::new(FaultCode::OutOfMemory, message)
        })
    }

    fn release(&self, bytes: u64) {
        self.reserved.fetch_sub(bytes, Relaxed);
    }

    fn count_written(&self, _bytes: u64) -> Result<()> {
        Ok(())
    }
}
