//! Where CSV records end. The host cuts frames and the guest cuts records by this one rule.

use memchr::{memchr, memchr3, memrchr, memrchr2};

/// Follows CSV's quotes through a run of bytes, which may come in pieces.
///
/// A quote opens a field only at the field's start, after any spaces; elsewhere it is text. A
/// doubled quote counts as closing the field and opening it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quotes {
    delimiter: u8,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    MayOpen,
    InText,
    InQuotes,
}

impl Quotes {
    /// At the start of a record.
    pub fn new(delimiter: u8) -> Self {
        Self { delimiter, state: State::MayOpen }
    }

    /// Every state that an unknown place in a file can be in.
    pub fn every_state(delimiter: u8) -> [Self; 3] {
        [State::MayOpen, State::InText, State::InQuotes].map(|state| Self { delimiter, state })
    }

    /// Advances past the first CR or LF outside quotes and returns its index, or else past all.
    pub fn next_end(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        loop {
            let rest = &bytes[at..];
            if self.state == State::InQuotes {
                at += memchr(b'"', rest)? + 1;
                self.state = State::MayOpen;
                continue;
            }
            let Some(found) = memchr3(b'"', b'\n', b'\r', rest) else {
                self.pass(rest);
                return None;
            };
            if rest[found] != b'"' {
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
        let (quoted, plain) = bytes.split_at(memrchr(b'"', bytes).map_or(0, |quote| quote + 1));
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
