//! Reading a file of HDFS.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use hdfs_native::HdfsError;

use super::HdfsStore;
use crate::error::file_changed;
use crate::store::{FileStore, FileType, if_present};

/// Twice this covers the hundred packets of 64 KiB that the library fetches ahead, and a batch.
pub(super) const READ_AHEAD_BYTES: u64 = 4 << 20;
/// The most packets that are taken from the library at once.
const BATCH_PACKETS: usize = 16;

type PacketBatches = BoxStream<'static, Vec<Result<Bytes, HdfsError>>>;

pub(super) struct HdfsReader {
    store: HdfsStore,
    key: String,
    version: String,
    /// `None` after a failure.
    batches: Option<PacketBatches>,
    packets: VecDeque<Bytes>,
    unread: usize,
}

impl HdfsReader {
    pub fn open(
        store: &HdfsStore,
        key: &str,
        version: &str,
        range: Range<u64>,
    ) -> io::Result<Self> {
        let opened = store.call(key, |client, path| async move {
            let file = client.read(&path).await?;
            // The library panics at a range that ends past the file.
            let end = range.end.min(file.file_length() as u64) as usize;
            let start = range.start.min(end as u64) as usize;
            let packets = file.read_range_stream(start, end - start);
            Ok((packets.ready_chunks(BATCH_PACKETS).boxed(), end - start))
        });
        let (batches, unread) = if_present(opened)?.ok_or_else(file_changed)?;
        let download = Self {
            store: store.clone(),
            key: key.to_owned(),
            version: version.to_owned(),
            batches: Some(batches),
            packets: VecDeque::new(),
            unread,
        };
        // The open reader has its list of blocks, and blocks never change, so one check is enough.
        download.check_version()?;
        Ok(download)
    }

    fn check_version(&self) -> io::Result<()> {
        match self.store.stat(&self.key)? {
            Some(stat) if stat.kind == FileType::File && stat.version == self.version => Ok(()),
            _ => Err(file_changed()),
        }
    }

    fn fetch(&mut self) -> io::Result<()> {
        let mut batches = self.batches.take().ok_or(ErrorKind::BrokenPipe)?;
        let request = self.store.start(async move {
            let batch = batches.next().await.ok_or(io::Error::from(ErrorKind::UnexpectedEof))?;
            Ok((batch.into_iter().collect::<Result<_, _>>()?, batches))
        });
        // DataNodes drop the blocks of a file that has been removed.
        let (packets, batches) = request.wait().map_err(|error| match self.check_version() {
            Err(change) if change.kind() == file_changed().kind() => change,
            _ => error,
        })?;
        (self.packets, self.batches) = (packets, Some(batches));
        Ok(())
    }
}

impl Read for HdfsReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread > 0 {
            match self.packets.front_mut() {
                None => self.fetch()?,
                Some(packet) if packet.is_empty() => drop(self.packets.pop_front()),
                Some(packet) => {
                    let bytes = packet.split_to(buffer.len().min(packet.len()).min(self.unread));
                    buffer[..bytes.len()].copy_from_slice(&bytes);
                    self.unread -= bytes.len();
                    return Ok(bytes.len());
                }
            }
        }
        Ok(0)
    }
}
