//! Writing a file of HDFS.

use std::io::{self, ErrorKind, Write};

use hdfs_native::WriteOptions;
use hdfs_native::file::FileWriter;

use super::HdfsStore;
use super::error::is_hsync_unsupported;
use crate::store::{AtomicFileWriter, FileStore};

const BUFFER_BYTES: usize = 256 << 10;
/// The library queues up to a hundred packets of 64 KiB for a slow DataNode.
const MAX_QUEUED_BYTES: u64 = 100 << 16;

pub(super) struct HdfsWriter {
    store: HdfsStore,
    key: String,
    scratch: String,
    /// `None` once it is closed, or has failed.
    writer: Option<FileWriter>,
    buffer: Vec<u8>,
    sent: u64,
    is_finished: bool,
}

impl HdfsWriter {
    pub fn create(store: &HdfsStore, key: &str, scratch: &str) -> io::Result<Self> {
        let writer = store.call(scratch, |client, path| async move {
            client.create(&path, WriteOptions::default().overwrite(true)).await
        })?;
        Ok(Self {
            store: store.clone(),
            key: key.to_owned(),
            scratch: scratch.to_owned(),
            writer: Some(writer),
            buffer: Vec::new(),
            sent: 0,
            is_finished: false,
        })
    }

    /// Sends the buffer and returns the writer, which the caller puts back if there is more to
    /// write.
    fn send(&mut self) -> io::Result<FileWriter> {
        let mut writer = self.writer.take().ok_or(ErrorKind::BrokenPipe)?;
        let bytes = std::mem::take(&mut self.buffer);
        self.sent += bytes.len() as u64;
        self.store.start(async { writer.write_bytes(bytes.into()).await.map(|_| writer) }).wait()
    }
}

impl Write for HdfsWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == BUFFER_BYTES {
            self.writer = Some(self.send()?);
        }
        let count = bytes.len().min(BUFFER_BYTES - self.buffer.len());
        self.buffer.extend(&bytes[..count]);
        Ok(count)
    }

    /// Nobody reads the file before it is finished.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AtomicFileWriter for HdfsWriter {
    /// Always durable, since HDFS cannot flush a file once it is closed.
    fn finish(&mut self, _durable: bool) -> io::Result<()> {
        let mut writer = self.send()?;
        let is_empty = self.sent == 0;
        let closing = self.store.start(async move {
            match if is_empty { Ok(()) } else { writer.hsync().await } {
                Err(error) if is_hsync_unsupported(&error) => {}
                flushed => flushed?,
            }
            writer.close().await
        });
        closing.wait()?;
        if self.scratch != self.key {
            self.store.move_into_folder(&self.scratch, &self.key, true)?;
        }
        self.is_finished = true;
        Ok(())
    }

    fn buffered_bytes(&self) -> u64 {
        self.buffer.len() as u64 + self.sent.min(MAX_QUEUED_BYTES)
    }
}

impl Drop for HdfsWriter {
    fn drop(&mut self) {
        if !self.is_finished {
            // If the sandbox is stopping and HDFS is slow, the staging area's cleanup deletes the
            // file instead.
            let _ = self.store.delete(&[std::mem::take(&mut self.scratch)]);
        }
    }
}
