//! From stored bytes to UTF-8: decompression, the byte-order mark and other encodings.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use wisk_abi::data::{Decoding, InputCompression};
use wisk_abi::{Fault, FaultCode};

use super::{BoxedReader, MeteredInput, decompress, fill};
use crate::error::{AtPath, Result, bad_file};
use crate::meter::Reservation;

const BUFFER_BYTES: usize = 64 << 10;
const SIGNATURE_BYTES: usize = 10;
/// Stands for bytes that the encoding does not allow. It is never valid UTF-8, so the guest's
/// check reports it with its line.
const MALFORMED: u8 = 0xff;

/// A file's text, from after its byte-order mark.
pub(super) struct DecodedText {
    pub reader: BoxedReader,
    /// The position of the reader's first byte.
    pub position: u64,
    /// Whether positions are offsets in the stored file, so that a split can start anywhere.
    pub seekable: bool,
}

/// Opens the file as UTF-8. Without `whole`, only its first bytes are read, for a caller that will
/// seek.
pub(super) fn open_text(
    input: &MeteredInput,
    decoding: &Decoding,
    whole: bool,
) -> Result<DecodedText> {
    let named = match &decoding.encoding {
        None => UTF_8,
        Some(label) => Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
            let message = format!("there is no encoding {label:?}; try windows-1252 or utf-16le");
            Fault::new(FaultCode::InvalidOption, message)
        })?,
    };
    let path = input.path();
    let mut reader = input.open_range(0..if whole { u64::MAX } else { SIGNATURE_BYTES as u64 })?;
    let mut head = peek(&mut reader, path)?;
    let compression = InputCompression::from_signature(&head).or(InputCompression::from_path(path));
    if let Some(compression) = compression.filter(|_| !head.is_empty()) {
        if !whole {
            return Ok(DecodedText { reader: Box::new(io::empty()), position: 0, seekable: false });
        }
        reader = decompress::open(input, reader, compression, decoding.max_expansion)?;
        head = peek(&mut reader, path)?;
        if InputCompression::from_signature(&head).is_some() {
            return Err(bad_file(path, "it is compressed twice; decompress it once"));
        }
    }
    if let Some(format) = binary_format(&head) {
        return Err(bad_file(path, format!("it is not text, but {format}")));
    }
    let (encoding, mark) = Encoding::for_bom(&head).unwrap_or((named, 0));
    fill(&mut reader, &mut head[..mark]).at(path)?;
    let reader: BoxedReader = if encoding == UTF_8 {
        reader
    } else {
        Box::new(Transcoder {
            _memory: Reservation::new(&input.meter, 4 * BUFFER_BYTES as u64)?,
            source: BufReader::with_capacity(BUFFER_BYTES, reader),
            decoder: Some(encoding.new_decoder_without_bom_handling()),
            decoded: Cursor::default(),
        })
    };
    Ok(DecodedText {
        reader,
        position: mark as u64,
        seekable: compression.is_none() && encoding == UTF_8,
    })
}

/// Names the file's format if its first bytes show that it is not text. Read as lines, such a file
/// would give bad records, which a job may skip without noticing.
fn binary_format(head: &[u8]) -> Option<&'static str> {
    const SIGNATURES: [(&[u8], &str); 8] = [
        (b"PAR1\x15", "Parquet; read it with `parquet`"),
        (b"PK\x03\x04", "a zip archive or an Excel workbook; unpack it, or export it as CSV"),
        (b"\xd0\xcf\x11\xe0", "an old Excel or Word file; export it as CSV"),
        (b"7z\xbc\xaf", "a 7z archive; unpack it"),
        (b"\x04\x22\x4d\x18", "compressed with LZ4; decompress it"),
        (b"\xff\x06\0\0sNaPpY", "compressed with Snappy; decompress it"),
        (b"Obj\x01", "Avro; convert it to Parquet"),
        (b"ARROW1\0", "an Arrow or Feather file; convert it to Parquet"),
    ];
    SIGNATURES.iter().find(|(signature, _)| head.starts_with(signature)).map(|(_, format)| *format)
}

/// Returns the first bytes without consuming them.
fn peek(reader: &mut BoxedReader, path: &str) -> Result<Vec<u8>> {
    let mut head = vec![0; SIGNATURE_BYTES];
    let length = fill(reader, &mut head).at(path)?;
    head.truncate(length);
    let rest = std::mem::replace(reader, Box::new(io::empty()));
    *reader = Box::new(Cursor::new(head.clone()).chain(rest));
    Ok(head)
}

struct Transcoder {
    source: BufReader<BoxedReader>,
    /// `None` once the input has ended.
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
