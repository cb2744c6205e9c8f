//! From a guest's records to the bytes of one staged file.

use std::io::{self, Write};
use std::sync::Arc;

use flate2::write::GzEncoder;
use wisk_abi::data::Compression;

use crate::ResourceMeter;
use crate::store::AtomicFileWriter;

/// The most bytes to write between two checks of whether the sandbox must stop.
const STEP_BYTES: usize = 1 << 20;

/// Encodes records in one file format. Its I/O errors may wrap a [`Fault`](wisk_abi::Fault).
pub(crate) trait RecordEncoder: Send {
    fn write(&mut self, records: &[u8]) -> io::Result<()>;
    /// The memory that the encoder holds between writes.
    fn memory(&self) -> u64;
    fn output(&self) -> &StagedFileWriter;
    fn finish(self: Box<Self>) -> io::Result<()>;
}

const WRITE_BEHIND_BYTES: u64 = 2 << 20;

/// A staged file whose bytes count against the job's limit.
pub(crate) struct StagedFileWriter {
    file: Box<dyn AtomicFileWriter>,
    meter: Arc<dyn ResourceMeter>,
    durable: bool,
    pub written: u64,
}

impl StagedFileWriter {
    pub fn new(
        file: Box<dyn AtomicFileWriter>,
        meter: &Arc<dyn ResourceMeter>,
        durable: bool,
    ) -> Self {
        Self { file, meter: Arc::clone(meter), durable, written: 0 }
    }

    pub fn memory(&self) -> u64 {
        self.file.buffered_bytes()
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.file.finish(self.durable)
    }
}

impl Write for StagedFileWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.meter.count_written(bytes.len() as u64).map_err(io::Error::other)?;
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
    None(StagedFileWriter),
    Gzip(GzEncoder<StagedFileWriter>),
    Zstd(zstd::Encoder<'static, StagedFileWriter>),
}

impl Compressor {
    pub fn new(output: StagedFileWriter, compression: Compression) -> io::Result<Self> {
        Ok(match compression {
            Compression::Gzip => Self::Gzip(GzEncoder::new(output, flate2::Compression::default())),
            Compression::Zstd => {
                Self::Zstd(zstd::Encoder::new(output, zstd::DEFAULT_COMPRESSION_LEVEL)?)
            }
            Compression::None | Compression::Snappy => Self::None(output),
        })
    }
}

impl RecordEncoder for Compressor {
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

    fn output(&self) -> &StagedFileWriter {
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
