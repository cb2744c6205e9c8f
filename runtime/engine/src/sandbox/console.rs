//! A sandbox's stdout and stderr, passed to the job's log in whole lines so that tasks do not
//! interleave within one.

use std::collections::VecDeque;

use wisk_abi::Fault;

use crate::attempt::Attempt;

/// A longer line is passed on in pieces.
pub(super) const LONGEST_LINE: usize = 64 << 10;
const STDERR_TAIL: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Console {
    unfinished: Vec<u8>,
    stderr_tail: VecDeque<u8>,
}

impl Console {
    /// Takes at most [`LONGEST_LINE`] bytes at a time.
    pub fn write(&mut self, bytes: &[u8], is_stderr: bool, attempt: &Attempt) -> Result<(), Fault> {
        if is_stderr {
            self.stderr_tail.extend(bytes);
            self.stderr_tail.drain(..self.stderr_tail.len().saturating_sub(STDERR_TAIL));
        }
        let earlier = self.unfinished.len();
        self.unfinished.extend_from_slice(bytes);
        let end = match bytes.iter().rposition(|byte| *byte == b'\n') {
            Some(newline) => earlier + newline + 1,
            // Before the last character, which may be incomplete.
            None if self.unfinished.len() > LONGEST_LINE => {
                let mut last = self.unfinished.iter().rev().take(4);
                let back = last.position(|byte| byte & 0xc0 != 0x80).map_or(0, |back| back + 1);
                self.unfinished.len() - back
            }
            None => return Ok(()),
        };
        let written = attempt.log(&String::from_utf8_lossy(&self.unfinished[..end]));
        self.unfinished.drain(..end);
        written
    }

    /// Ends a line that the guest left unfinished.
    pub fn flush(&mut self, attempt: &Attempt) -> Result<(), Fault> {
        if self.unfinished.is_empty() { Ok(()) } else { self.write(b"\n", false, attempt) }
    }

    pub fn stderr_tail(&mut self) -> String {
        String::from_utf8_lossy(self.stderr_tail.make_contiguous()).trim().to_owned()
    }
}
