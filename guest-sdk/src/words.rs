//! Splitting at whitespace, which is much of the work of many text jobs.

use wide::i8x16;

use crate::simd::ByteMatches;

/// The words of a [`Text`](crate::Text).
#[derive(Clone, Debug)]
pub struct Words<'a> {
    /// What comes before `start` is kept, so that the search can always load sixteen bytes.
    text: &'a str,
    start: usize,
    /// The bytes that may be whitespace, from `start` on.
    marks: ByteMatches<4>,
}

impl<'a> Words<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self { text, start: 0, marks: ByteMatches::starting_at(0) }
    }

    fn rest(&self) -> &'a str {
        self.text.get(self.start..).unwrap_or("")
    }
}

/// The first word, and what follows it.
#[inline(never)]
fn split_by_characters(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_once(char::is_whitespace).unwrap_or((text, ""))
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a str;

    #[inline(always)]
    fn next(&mut self) -> Option<&'a str> {
        let Self { text, start, .. } = *self;
        if start >= text.len() {
            return None;
        }
        // As signed numbers, the bytes that are not ASCII are below the space too.
        let end = self.marks.next(text.as_bytes(), |bytes| bytes.simd_lt(i8x16::splat(0x21)));
        if end > start && matches!(text.as_bytes().get(end), None | Some(b' ' | b'\t')) {
            self.start = end + 1;
            return Some(&text[start..end]);
        }
        let (word, rest) = split_by_characters(self.rest());
        self.start = text.len() - rest.len();
        self.marks = ByteMatches::starting_at(self.start);
        Some(word).filter(|word| !word.is_empty())
    }
}

impl DoubleEndedIterator for Words<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        let text = self.rest().trim_end();
        let (rest, word) = text.rsplit_once(char::is_whitespace).unwrap_or(("", text));
        *self = Self::new(rest);
        Some(word).filter(|word| !word.is_empty())
    }
}

impl std::iter::FusedIterator for Words<'_> {}
