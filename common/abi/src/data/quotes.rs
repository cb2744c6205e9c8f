//! Where CSV records end. The host cuts frames and the guest cuts records by this one rule.

use memchr::{memchr, memchr3, memrchr, memrchr2};
use serde::{Deserialize, Serialize};

/// The characters that decide whether a line end ends a CSV record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quoting {
    pub quote: u8,
    /// Between quotes, the byte after this one closes nothing.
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
pub struct Quotes {
    delimiter: u8,
    quoting: Quoting,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    MayOpen,
    InText,
    InQuotes,
    /// Only with an escape.
    Escaped,
    /// These two, only with comments.
    MayComment,
    InComment,
}

impl Quotes {
    /// At the start of a record.
    pub fn new(delimiter: u8, quoting: Quoting) -> Self {
        let state = if quoting.comment.is_some() { State::MayComment } else { State::MayOpen };
        Self { delimiter, quoting, state }
    }

    /// Every state that an unknown place in a file can be in.
    pub fn every_state(self) -> impl Iterator<Item = Self> {
        [State::MayOpen, State::InText, State::InQuotes]
            .into_iter()
            .chain(self.quoting.escape.map(|_| State::Escaped))
            .chain(
                self.quoting
                    .comment
                    .into_iter()
                    .flat_map(|_| [State::MayComment, State::InComment]),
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
            State::InQuotes if byte == quote => State::MayOpen,
            State::InQuotes if Some(byte) == escape => State::Escaped,
            State::InQuotes | State::Escaped => State::InQuotes,
            _ if byte == b'\n' || byte == b'\r' => {
                *self = Self::new(self.delimiter, self.quoting);
                return true;
            }
            State::MayComment if Some(byte) == comment => State::InComment,
            State::InComment => State::InComment,
            _ if byte == self.delimiter => State::MayOpen,
            State::MayComment | State::MayOpen if byte == quote => State::InQuotes,
            State::MayComment | State::MayOpen if byte == b' ' => State::MayOpen,
            _ => State::InText,
        };
        false
    }

    /// Advances past the first CR or LF outside quotes and returns its index, or else past all.
    pub fn next_end(&mut self, bytes: &[u8]) -> Option<usize> {
        if !self.is_plain() {
            return bytes.iter().position(|&byte| self.step(byte));
        }
        let (quote, mut at) = (self.quoting.quote, 0);
        loop {
            let rest = &bytes[at..];
            if self.state == State::InQuotes {
                at += memchr(quote, rest)? + 1;
                self.state = State::MayOpen;
                continue;
            }
            let Some(found) = memchr3(quote, b'\n', b'\r', rest) else {
                self.pass(rest);
                return None;
            };
            if rest[found] != quote {
                self.state = State::MayOpen;
                return Some(at + found);
            }
            self.pass(&rest[..found]);
            if self.state == State::MayOpen {
                self.state = State::InQuotes;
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
        let (quoted, plain) =
            bytes.split_at(memrchr(self.quoting.quote, bytes).map_or(0, |quote| quote + 1));
        let (mut at, mut last) = (0, None);
        while let Some(end) = self.next_end(&quoted[at..]) {
            last = Some(at + end);
            at += end + 1;
        }
        if self.state == State::InQuotes {
            return last;
        }
        self.pass(plain);
        memrchr2(b'\n', b'\r', plain).map(|end| quoted.len() + end).or(last)
    }

    /// Advances, outside quotes, past bytes that hold none.
    fn pass(&mut self, plain: &[u8]) {
        if let Some(&last) = plain.iter().rfind(|&&byte| byte != b' ' || byte == self.delimiter) {
            let starts_field = last == self.delimiter || last == b'\n' || last == b'\r';
            self.state = if starts_field { State::MayOpen } else { State::InText };
        }
    }
}
