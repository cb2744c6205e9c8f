//! Decompression, with its memory counted and its output limited.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use liblzma::stream::{CONCATENATED, Stream};
use wisk_abi::data::InputCompression;
use wisk_abi::{Fault, FaultCode};

use super::{BoxedReader, MeteredInput};
use crate::ResourceMeter;
use crate::error::{AtPath, Result, bad_file};
use crate::meter::Reservation;

const BUFFER_BYTES: usize = 64 << 10;
/// A file may expand to this much whatever its size, since small files can be very regular.
const MIN_EXPANSION_LIMIT_BYTES: u64 = 128 << 20;
/// Enough for every zstd level up to 19.
const MIN_WINDOW_LOG: u32 = 23;
const ZSTD_HEADER_BYTES: u64 = 18;
/// What the largest block size needs.
const BZIP2_BYTES: u64 = 4 << 20;
/// What `xz -9` needs. A file that asks for more is refused.
const XZ_BYTES: u64 = 66 << 20;
/// The largest standard window, with the decoder's tables.
const BROTLI_BYTES: u64 = 20 << 20;

/// Decompresses `raw`, which must read the whole file.
pub(super) fn open(
    input: &MeteredInput,
    raw: BoxedReader,
    compression: InputCompression,
    max_expansion: u32,
) -> Result<BoxedReader> {
    let path = input.path();
    let mut memory = Reservation::new(&input.meter, 8 * BUFFER_BYTES as u64)?;
    let mut head = Vec::new();
    let mut raw = BufReader::with_capacity(BUFFER_BYTES, raw);
    raw.by_ref().take(ZSTD_HEADER_BYTES).read_to_end(&mut head).at(path)?;
    let raw = io::Cursor::new(head.clone()).chain(raw);
    let inner: BoxedReader = match compression {
        InputCompression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(raw)),
        InputCompression::Zstd => {
            let window_log = zstd_window_log(&head);
            memory.grow(1 << window_log)?;
            let mut decoder = zstd::Decoder::with_buffer(raw).at(path)?;
            decoder.window_log_max(window_log).at(path)?;
            Box::new(decoder)
        }
        InputCompression::Bzip2 => {
            memory.grow(BZIP2_BYTES)?;
            Box::new(bzip2::bufread::MultiBzDecoder::new(raw))
        }
        InputCompression::Xz => {
            memory.grow(XZ_BYTES)?;
            let stream = Stream::new_stream_decoder(XZ_BYTES, CONCATENATED);
            let stream = stream.map_err(|error| bad_file(path, error))?;
            Box::new(liblzma::bufread::XzDecoder::new_stream(raw, stream))
        }
        // This first byte asks for a window of up to 1 GiB, which the standard does not allow.
        InputCompression::Brotli if head.starts_with(&[0x11]) => {
            return Err(bad_file(path, "it is Brotli with a large window; compress it without"));
        }
        InputCompression::Brotli => {
            memory.grow(BROTLI_BYTES)?;
            Box::new(brotli_decompressor::Decompressor::new(raw, BUFFER_BYTES))
        }
    };
    Ok(Box::new(ExpansionLimitedReader {
        inner,
        left: input.file.size.saturating_mul(max_expansion.into()).max(MIN_EXPANSION_LIMIT_BYTES),
        ratio: max_expansion,
        path: path.to_owned(),
        meter: Arc::clone(&input.meter),
        _memory: memory,
    }))
}

/// The window that a zstd file's first frame asks for (RFC 8878, 3.1.1.1), which bounds the
/// decoder's memory.
fn zstd_window_log(head: &[u8]) -> u32 {
    const SINGLE_SEGMENT: u8 = 0x20;
    let asked = match *head {
        [0x28, 0xb5, 0x2f, 0xfd, flags, window, ..] if flags & SINGLE_SEGMENT == 0 => {
            10 + u32::from(window >> 3) + u32::from(window & 7 != 0)
        }
        _ => {
            let size = zstd::zstd_safe::get_frame_content_size(head).ok().flatten();
            size.and_then(u64::checked_ilog2).map_or(0, |log| log + 1)
        }
    };
    asked.clamp(MIN_WINDOW_LOG, 31)
}

struct ExpansionLimitedReader {
    inner: BoxedReader,
    left: u64,
    ratio: u32,
    path: String,
    meter: Arc<dyn ResourceMeter>,
    _memory: Reservation,
}

impl Read for ExpansionLimitedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.meter.check().map_err(io::Error::other)?;
        let count = self.inner.read(buffer).map_err(|error| {
            let damaged = |error| {
                bad_file(
                    &self.path,
                    format!(
                        "it is cut short, damaged or not compressed as its name says ({error})"
                    ),
                )
            };
            io::Error::other(error.downcast::<Fault>().unwrap_or_else(damaged))
        })?;
        self.left = self.left.checked_sub(count as u64).ok_or_else(|| {
            let message = format!(
                "`{}` expands to more than {} times its size; if that is right, raise `max_expansion`",
                self.path, self.ratio
            );
            io::Error::other(Fault::new(FaultCode::ExpansionLimit, message))
        })?;
        Ok(count)
    }
}
