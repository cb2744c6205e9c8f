//! Where CSV records end. The host cuts frames and the guest cuts records by this one rule.

use memchr::{memchr, memchr3, memrchr, memrchr2};
use serde::{Deserialize, Serialize};

/// The characters that decide whether a line end ends a CSV record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quoting {
    pub quote: u8,
    /// Between quotes, the byte after this one cannot close the field.
    pub escape: Option<u8>,
    /// A record that starts with this is one line, whatever quotes it holds.
    pub comment: Option<u8>,
}

impl Default for Quoting {
    fn default() -> Self {
        Self { quote: b'"', escape: None, comment: None }
    }
}

/// Follows CSV's quotes through a run of bytes, which may come in pieces.
///
/// A quote opens a field only at the field's start, after any spaces; elsewhere it is text. A
/// doubled quote counts as closing the field and opening it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QuoteScanner {
    delimiter: u8,
    quoting: Quoting,
    state: QuoteState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum QuoteState {
    MayOpen,
    InText,
    InQuotes,
    /// Occurs only if an escape character is set.
    Escaped,
    /// This state and the next occur only if a comment character is set.
    MayComment,
    InComment,
}

impl QuoteScanner {
    /// The state at the start of a record.
    pub fn new(delimiter: u8, quoting: Quoting) -> Self {
        let state =
            if quoting.comment.is_some() { QuoteState::MayComment } else { QuoteState::MayOpen };
        Self { delimiter, quoting, state }
    }

    /// Every state that the scan could be in at an arbitrary position in a file.
    pub fn possible_states(self) -> impl Iterator<Item = Self> {
        [QuoteState::MayOpen, QuoteState::InText, QuoteState::InQuotes]
            .into_iter()
            .chain(self.quoting.escape.map(|_| QuoteState::Escaped))
            .chain(
                self.quoting
                    .comment
                    .into_iter()
                    .flat_map(|_| [QuoteState::MayComment, QuoteState::InComment]),
            )
            .map(move |state| Self { state, ..self })
    }

    /// Whether only quotes and line ends matter, so that the bytes between them can be passed over.
    fn is_plain(&self) -> bool {
        self.quoting.escape.is_none() && self.quoting.comment.is_none()
    }

    /// Advances by one byte, and says whether it ends a record.
    fn step(&mut self, byte: u8) -> bool {
        let Quoting { quote, escape, comment } = self.quoting;
        self.state = match self.state {
            QuoteState::InQuotes if byte == quote => QuoteState::MayOpen,
            QuoteState::InQuotes if Some(byte) == escape => QuoteState::Escaped,
            QuoteState::InQuotes | QuoteState::Escaped => QuoteState::InQuotes,
            _ if byte == b'\n' || byte == b'\r' => {
                *self = Self::new(self.delimiter, self.quoting);
                return true;
            }
            QuoteState::MayComment if Some(byte) == comment => QuoteState::InComment,
            QuoteState::InComment => QuoteState::InComment,
            _ if byte == self.delimiter => QuoteState::MayOpen,
            QuoteState::MayComment | QuoteState::MayOpen if byte == quote => QuoteState::InQuotes,
            QuoteState::MayComment | QuoteState::MayOpen if byte == b' ' => QuoteState::MayOpen,
            _ => QuoteState::InText,
        };
        false
    }

    /// Advances past the first CR or LF outside quotes, and returns its index. If there is none,
    /// advances past all the bytes.
    pub fn next_end(&mut self, bytes: &[u8]) -> Option<usize> {
        if !self.is_plain() {
            return bytes.iter().position(|&byte| self.step(byte));
        }
        let (quote, mut at) = (self.quoting.quote, 0);
        loop {
            let rest = &bytes[at..];
            if self.state == QuoteState::InQuotes {
                at += memchr(quote, rest)? + 1;
                self.state = QuoteState::MayOpen;
                continue;
            }
            let Some(found) = memchr3(quote, b'\n', b'\r', rest) else {
                self.skip_unquoted(rest);
                return None;
            };
            if rest[found] != quote {
                self.state = QuoteState::MayOpen;
                return Some(at + found);
            }
            self.skip_unquoted(&rest[..found]);
            if self.state == QuoteState::MayOpen {
                self.state = QuoteState::InQuotes;
            }
            at += found + 1;
        }
    }

    /// Advances past all of `bytes`, and returns the index of the last CR or LF outside quotes.
    pub fn last_end(&mut self, bytes: &[u8]) -> Option<usize> {
        if !self.is_plain() {
            return (0..bytes.len()).fold(None, |last, index| {
                if self.step(bytes[index]) { Some(index) } else { last }
            });
        }
        let (quoted, unquoted) =
            bytes.split_at(memrchr(self.quoting.quote, bytes).map_or(0, |quote| quote + 1));
        let (mut at, mut last) = (0, None);
        while let Some(end) = self.next_end(&quoted[at..]) {
            last = Some(at + end);
            at += end + 1;
        }
        if self.state == QuoteState::InQuotes {
            return last;
        }
        self.skip_unquoted(unquoted);
        memrchr2(b'\n', b'\r', unquoted).map(|end| quoted.len() + end).or(last)
    }

    /// Advances past bytes that lie outside quotes and contain no quote.
    fn skip_unquoted(&mut self, unquoted: &[u8]) {
        if let Some(&last) = unquoted.iter().rfind(|&&byte| byte != b' ' || byte == self.delimiter)
        {
            let starts_field = last == self.delimiter || last == b'\n' || last == b'\r';
            self.state = if starts_field { QuoteState::MayOpen } else { QuoteState::InText };
        }
    }
}
