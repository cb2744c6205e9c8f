//! Writing an object.

use std::io::{self, Write};

use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt};

use super::{BucketStore, RemoteRequest};
use crate::store::AtomicFileWriter;

const PART_BYTES: usize = 8 << 20;

/// Writes a small file in one request and a large one in parts, filling one while another is sent.
pub(super) struct ObjectWriter {
    store: BucketStore,
    path: Path,
    buffer: Vec<u8>,
    upload: Option<Box<dyn MultipartUpload>>,
    sending: Option<RemoteRequest<()>>,
    sent: usize,
}

impl ObjectWriter {
    pub fn new(store: BucketStore, path: Path) -> Self {
        Self { store, path, buffer: Vec::new(), upload: None, sending: None, sent: 0 }
    }

    /// Doubles every 2,000 parts, since S3 takes only 10,000.
    fn part_bytes(&self) -> usize {
        PART_BYTES << (self.sent / 2000)
    }

    fn await_part(&mut self) -> io::Result<()> {
        self.sending.take().map_or(Ok(()), RemoteRequest::wait)
    }

    fn send_part(&mut self) -> io::Result<()> {
        self.await_part()?;
        let upload = match &mut self.upload {
            Some(upload) => upload,
            none => {
                let path = self.path.clone();
                none.insert(
                    self.store
                        .start(
                            |client| async move { client.long_timeout.put_multipart(&path).await },
                        )
                        .wait()?,
                )
            }
        };
        let part = upload.put_part(std::mem::take(&mut self.buffer).into());
        self.sending = Some(self.store.start(|_| part));
        self.sent += 1;
        Ok(())
    }
}

impl Write for ObjectWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() >= self.part_bytes() {
            self.send_part()?;
            self.buffer.reserve_exact(self.part_bytes());
        }
        let count = bytes.len().min(self.part_bytes() - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AtomicFileWriter for ObjectWriter {
    fn finish(&mut self, _durable: bool) -> io::Result<()> {
        if self.upload.is_some() {
            self.send_part()?;
            self.await_part()?;
        }
        let (path, content) = (self.path.clone(), std::mem::take(&mut self.buffer));
        let upload = self.upload.take();
        let request = self.store.start(|client| async move {
            match upload {
                Some(mut upload) => upload.complete().await,
                None => client.normal.put(&path, content.into()).await,
            }
        });
        request.wait().map(drop)
    }

    fn buffered_bytes(&self) -> u64 {
        (self.buffer.len() + self.sending.as_ref().map_or(0, |_| self.part_bytes())) as u64
    }
}

impl Drop for ObjectWriter {
    fn drop(&mut self) {
        if let Some(mut upload) = self.upload.take() {
            self.store.runtime.spawn(async move { upload.abort().await });
        }
    }
}
