//! From a guest's records to the bytes of one staged file.

use std::io::{self, Write};
use std::sync::Arc;

use flate2::write::GzEncoder;
use wisk_abi::data::{Compression, Format, Save};

use super::csv::CsvEncoder;
use crate::Meter;
use crate::error::{AtPath, Result};
use crate::store::NewFile;

/// Between two checks of whether the sandbox must stop.
const STEP_BYTES: usize = 1 << 20;

/// Its errors may carry faults.
pub(crate) trait Encoder: Send {
    fn write(&mut self, records: &[u8]) -> io::Result<()>;
    /// What it holds between writes.
    fn memory(&self) -> u64;
    fn output(&self) -> &Output;
    fn finish(self: Box<Self>) -> io::Result<()>;
}

pub(super) fn open(
    save: &Save,
    output: Output,
    meter: &Arc<dyn Meter>,
) -> Result<Box<dyn Encoder>> {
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
            crate::parquet::encoder(save, columns, output, meter).at(&save.path)?
        }
        #[cfg(not(feature = "parquet"))]
        Format::Parquet { .. } => return Err(crate::error::needs_feature("parquet")),
    })
}

const WRITE_BEHIND_BYTES: u64 = 2 << 20;

/// A staged file whose bytes count against the job's limit.
pub(crate) struct Output {
    file: Box<dyn NewFile>,
    meter: Arc<dyn Meter>,
    durable: bool,
    pub written: u64,
}

impl Output {
    pub fn new(file: Box<dyn NewFile>, meter: &Arc<dyn Meter>, durable: bool) -> Self {
        Self { file, meter: Arc::clone(meter), durable, written: 0 }
    }

    pub fn memory(&self) -> u64 {
        self.file.buffered()
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.file.finish(self.durable)
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.meter.wrote(bytes.len() as u64).map_err(io::Error::other)?;
        self.file.write_all(bytes)?;
        let in_whole_steps = |bytes: u64| bytes - bytes % WRITE_BEHIND_BYTES;
        let sent = in_whole_steps(self.written);
        self.written += bytes.len() as u64;
        let unsent = sent..in_whole_steps(self.written);
        if self.durable && !unsent.is_empty() {
            self.file.write_behind(unsent);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Passes bytes on as they are, or compressed.
pub(super) enum Compressor {
    None(Output),
    Gzip(GzEncoder<Output>),
    Zstd(zstd::Encoder<'static, Output>),
}

impl Compressor {
    fn new(output: Output, compression: Compression) -> io::Result<Self> {
        Ok(match compression {
            Compression::Gzip => Self::Gzip(GzEncoder::new(output, flate2::Compression::default())),
            Compression::Zstd => {
                Self::Zstd(zstd::Encoder::new(output, zstd::DEFAULT_COMPRESSION_LEVEL)?)
            }
            Compression::None | Compression::Snappy => Self::None(output),
        })
    }
}

impl Encoder for Compressor {
    fn write(&mut self, records: &[u8]) -> io::Result<()> {
        records.chunks(STEP_BYTES).try_for_each(|step| {
            self.output().meter.check().map_err(io::Error::other)?;
            match self {
                Self::None(output) => output.write_all(step),
                Self::Gzip(encoder) => encoder.write_all(step),
                Self::Zstd(encoder) => encoder.write_all(step),
            }
        })
    }

    fn memory(&self) -> u64 {
        self.output().memory()
            + match self {
                Self::None(_) => 0,
                Self::Gzip(_) => 512 << 10,
                Self::Zstd(_) => 4 << 20,
            }
    }

    fn output(&self) -> &Output {
        match self {
            Self::None(output) => output,
            Self::Gzip(encoder) => encoder.get_ref(),
            Self::Zstd(encoder) => encoder.get_ref(),
        }
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        match *self {
            Self::None(mut output) => output.finish(),
            Self::Gzip(encoder) => encoder.finish()?.finish(),
            Self::Zstd(encoder) => encoder.finish()?.finish(),
        }
    }
}
