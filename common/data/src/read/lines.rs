//! Line numbers, counted only when a message needs one, since a split cannot know its own.

use std::io::{BufRead, BufReader};

use wisk_abi::data::{Decoding, InputFile};

use super::{BoxedReader, FRAME_BYTES, MeteredInput, decode};
use crate::error::{AtPath, Result};

pub(crate) struct LineCounter {
    file: InputFile,
    decoding: Decoding,
    reader: BufReader<BoxedReader>,
    position: u64,
    line: u64,
    after_cr: bool,
}

impl LineCounter {
    pub fn new(input: &MeteredInput, decoding: Decoding) -> Result<Self> {
        let text = decode::open_text(input, &decoding, true)?;
        let reader = BufReader::with_capacity(FRAME_BYTES, text.reader);
        let (file, position) = (input.file.clone(), text.position);
        Ok(Self { file, decoding, reader, position, line: 1, after_cr: false })
    }

    pub fn can_reach(&self, file: &InputFile, decoding: &Decoding, position: u64) -> bool {
        self.file == *file && self.decoding == *decoding && self.position <= position
    }

    pub fn line_at(&mut self, position: u64) -> Result<u64> {
        while self.position < position {
            let bytes = self.reader.fill_buf().at(&self.file.path)?;
            let bytes = &bytes[..(position - self.position).min(bytes.len() as u64) as usize];
            let Some(&last) = bytes.last() else { break };
            let pairs = memchr::memmem::find_iter(bytes, b"\r\n").count()
                + usize::from(self.after_cr && bytes[0] == b'\n');
            let count = |end| memchr::memchr_iter(end, bytes).count();
            self.line += (count(b'\n') + count(b'\r') - pairs) as u64;
            self.after_cr = last == b'\r';
            let length = bytes.len();
            self.position += length as u64;
            self.reader.consume(length);
        }
        Ok(self.line)
    }
}
