//! From stored bytes to UTF-8: decompression, the byte-order mark and other encodings.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::Arc;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use wisk_abi::Fault;
use wisk_abi::data::{Compression, Decoding, code};

use super::{Input, Reader, fill};
use crate::Meter;
use crate::error::{AtPath, Result, bad_file};
use crate::memory::Reservation;

const BUFFER_BYTES: usize = 64 << 10;
/// A file may expand to this much whatever its size, since small files can be very regular.
const FREE_EXPANSION_BYTES: u64 = 128 << 20;
/// Enough for every zstd level up to 19.
const USUAL_WINDOW_LOG: u32 = 23;
/// Stands for bytes that the encoding does not allow. It is never valid UTF-8, so the guest's
/// check reports it with its line.
const MALFORMED: u8 = 0xff;

/// A file's text, from after its byte-order mark.
pub(super) struct Text {
    pub reader: Reader,
    /// The position of the reader's first byte.
    pub position: u64,
    /// Whether positions are offsets in the stored file, so that it can be entered anywhere.
    pub seekable: bool,
}

/// Without `whole`, a seekable file's reader may end early: the caller means to seek.
pub(super) fn text(input: &Input, decoding: &Decoding, whole: bool) -> Result<Text> {
    let named = match &decoding.encoding {
        None => UTF_8,
        Some(label) => Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
            let message = format!("there is no encoding {label:?}; try windows-1252 or utf-16le");
            Fault::new(code::INVALID_OPTION, message)
        })?,
    };
    let is_plain = Compression::of(input.path()) == Compression::None;
    let mut head = [0; 4];
    let mut reader = if is_plain && !whole {
        input.raw(0..head.len() as u64)?
    } else {
        decompressed(input, decoding)?
    };
    let length = fill(&mut reader, &mut head).at(input.path())?;
    let (encoding, mark) = Encoding::for_bom(&head[..length]).unwrap_or((named, 0));
    let reader = Box::new(Cursor::new(head[mark..length].to_vec()).chain(reader));
    let reader: Reader = if encoding == UTF_8 {
        reader
    } else {
        Box::new(Transcoder {
            _memory: Reservation::new(&input.meter, 4 * BUFFER_BYTES as u64)?,
            source: BufReader::with_capacity(BUFFER_BYTES, reader),
            decoder: Some(encoding.new_decoder_without_bom_handling()),
            decoded: Cursor::default(),
        })
    };
    Ok(Text { reader, position: mark as u64, seekable: is_plain && encoding == UTF_8 })
}

fn decompressed(input: &Input, decoding: &Decoding) -> Result<Reader> {
    let raw = input.raw(0..input.file.size)?;
    let compression = Compression::of(input.path());
    if compression == Compression::None || input.file.size == 0 {
        return Ok(raw);
    }
    let mut memory = Reservation::new(&input.meter, 8 * BUFFER_BYTES as u64)?;
    let mut raw = BufReader::with_capacity(BUFFER_BYTES, raw);
    let inner: Reader = if compression == Compression::Gzip {
        Box::new(flate2::bufread::MultiGzDecoder::new(raw))
    } else {
        let window_log = zstd_window_log(raw.fill_buf().at(input.path())?);
        memory.grow(1 << window_log)?;
        let mut decoder = zstd::Decoder::with_buffer(raw).at(input.path())?;
        decoder.window_log_max(window_log).at(input.path())?;
        Box::new(decoder)
    };
    let allowed = input.file.size.saturating_mul(decoding.max_expansion.into());
    Ok(Box::new(Expanding {
        inner,
        left: allowed.max(FREE_EXPANSION_BYTES),
        ratio: decoding.max_expansion,
        path: input.file.path.clone(),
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
    asked.clamp(USUAL_WINDOW_LOG, 31)
}

struct Expanding {
    inner: Reader,
    left: u64,
    ratio: u32,
    path: String,
    meter: Arc<dyn Meter>,
    _memory: Reservation,
}

impl Read for Expanding {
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
            io::Error::other(Fault::new(code::EXPANSION_LIMIT, message))
        })?;
        Ok(count)
    }
}

struct Transcoder {
    source: BufReader<Box<io::Chain<Cursor<Vec<u8>>, Reader>>>,
    /// Gone once it has seen the end.
    decoder: Option<Decoder>,
    decoded: Cursor<Vec<u8>>,
    _memory: Reservation,
}

impl Read for Transcoder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoded.fill_buf()?.is_empty()
            && let Some(decoder) = &mut self.decoder
        {
            let source = self.source.fill_buf()?;
            let is_last = source.is_empty();
            let decoded = self.decoded.get_mut();
            decoded.resize(BUFFER_BYTES, 0);
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(source, decoded, is_last);
            decoded.truncate(written);
            match result {
                DecoderResult::Malformed(..) => decoded.push(MALFORMED),
                DecoderResult::InputEmpty if is_last => self.decoder = None,
                _ => {}
            }
            self.source.consume(read);
            self.decoded.set_position(0);
        }
        self.decoded.read(buffer)
    }
}
