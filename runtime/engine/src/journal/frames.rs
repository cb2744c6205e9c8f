//! The journal's files in the data root: lists of frames, each with its length and a checksum.
//! An empty frame ends a list.

use std::io::{self, BufReader, BufWriter, Read, Write};

use wisk_data::Roots;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::segment::damaged;

const BUFFER_BYTES: usize = 256 << 10;

/// The job's folder in the data root.
#[derive(Clone)]
pub(super) struct JobFiles {
    pub roots: Roots,
    pub folder: String,
}

pub(super) struct FrameWriter<'a> {
    file: BufWriter<&'a mut dyn Write>,
    /// A running checksum of the file's name and all its frames so far.
    checksum: u64,
}

impl FrameWriter<'_> {
    /// The file appears only if `fill` succeeds.
    pub fn create(
        files: &JobFiles,
        name: &str,
        fill: impl FnOnce(&mut FrameWriter) -> io::Result<()>,
    ) -> io::Result<()> {
        files.roots.write_job_file(&files.folder, name, |file| {
            let file = BufWriter::with_capacity(BUFFER_BYTES, file);
            let mut writer = FrameWriter { file, checksum: xxh3_64(name.as_bytes()) };
            fill(&mut writer)?;
            writer.file.flush()
        })
    }

    pub fn write(&mut self, frame: &[u8]) -> io::Result<()> {
        self.checksum = xxh3_64_with_seed(frame, self.checksum);
        self.file.write_all(&(frame.len() as u64).to_le_bytes())?;
        self.file.write_all(&self.checksum.to_le_bytes())?;
        self.file.write_all(frame)
    }

    pub fn end_list(&mut self) -> io::Result<()> {
        self.write(&[])
    }
}

pub(super) struct FrameReader {
    file: BufReader<Box<dyn Read + Send>>,
    checksum: u64,
}

impl FrameReader {
    pub fn open(files: &JobFiles, name: &str) -> io::Result<Self> {
        let file =
            BufReader::with_capacity(BUFFER_BYTES, files.roots.open_job_file(&files.folder, name)?);
        Ok(Self { file, checksum: xxh3_64(name.as_bytes()) })
    }

    /// `None` at the end of a list.
    pub fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        let (len, checksum) = (self.read_u64()?, self.read_u64()?);
        // A damaged length must not decide how much is allocated.
        let mut frame = Vec::new();
        self.file.by_ref().take(len).read_to_end(&mut frame)?;
        self.checksum = xxh3_64_with_seed(&frame, self.checksum);
        if self.checksum != checksum || frame.len() as u64 != len {
            return Err(damaged());
        }
        Ok((len > 0).then_some(frame))
    }

    fn read_u64(&mut self) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.file.read_exact(&mut bytes)?;
        Ok(u64::from_le_bytes(bytes))
    }
}
