//! Splitting at whitespace, which is much of the work of many text jobs.

use crate::hash::load_short;

/// The words of a [`Text`](crate::Text).
#[derive(Clone, Debug)]
pub struct Words<'a> {
    rest: &'a str,
}

/// The length of the run of ASCII above the space that `bytes` starts with.
#[inline(always)]
fn plain_prefix(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let mut len = 0;
    loop {
        let rest = &bytes[len..];
        let word = rest.first_chunk().map_or_else(|| load_short(rest), |&w| u64::from_le_bytes(w));
        // The lowest byte that is under 0x21 borrows, and so gains the top bit that non-ASCII has.
        let stops = (word.wrapping_sub(ONES * 0x21) | word) & (ONES * 0x80);
        if stops != 0 {
            return len + stops.trailing_zeros() as usize / 8;
        }
        len += 8;
    }
}

impl<'a> Words<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self { rest: text }
    }

    fn next_by_characters(&mut self) -> Option<&'a str> {
        let text = self.rest.trim_start();
        let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        self.rest = rest;
        Some(word).filter(|word| !word.is_empty())
    }
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a str;

    #[inline(always)]
    fn next(&mut self) -> Option<&'a str> {
        let text = self.rest;
        if text.is_empty() {
            return None;
        }
        let len = plain_prefix(text.as_bytes());
        match text.as_bytes().get(len) {
            None => Some(std::mem::take(&mut self.rest)),
            Some(b' ' | b'\t') if len > 0 => {
                self.rest = &text[len + 1..];
                Some(&text[..len])
            }
            Some(_) => self.next_by_characters(),
        }
    }
}

impl DoubleEndedIterator for Words<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        let text = self.rest.trim_end();
        let (rest, word) = text.rsplit_once(char::is_whitespace).unwrap_or(("", text));
        self.rest = rest;
        Some(word).filter(|word| !word.is_empty())
    }
}

impl std::iter::FusedIterator for Words<'_> {}
