//! A sandbox's stdout and stderr, passed to the job's log in whole lines so that tasks do not
//! interleave within one, and with the job's secrets masked.

use std::collections::VecDeque;

use wisk_abi::Fault;

use super::JobContext;
use crate::JobSecrets;

/// A longer line is passed on in pieces.
pub(super) const MAX_LINE_BYTES: usize = 64 << 10;
const STDERR_TAIL: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Console {
    /// The text that is not yet in the log, preceded by `logged` bytes that are. Those are kept to
    /// find a secret that spans both parts.
    buffer: Vec<u8>,
    logged: usize,
    stderr_tail: VecDeque<u8>,
    /// Set while the guest repeats output that an earlier attempt has logged.
    pub is_replaying: bool,
}

impl Console {
    /// Takes at most [`MAX_LINE_BYTES`] bytes at a time.
    pub fn write(&mut self, bytes: &[u8], is_stderr: bool, job: &JobContext) -> Result<(), Fault> {
        let secrets = &job.spec.secrets;
        if is_stderr {
            let kept = STDERR_TAIL + secrets.longest_pattern();
            self.stderr_tail.extend(bytes);
            self.stderr_tail.drain(..self.stderr_tail.len().saturating_sub(kept));
        }
        self.push(bytes, secrets)
            .filter(|_| !self.is_replaying)
            .map_or(Ok(()), |text| job.log(&text))
    }

    /// Ends a line that the guest left unfinished.
    pub fn flush(&mut self, job: &JobContext) -> Result<(), Fault> {
        self.take_rest(&job.spec.secrets).map_or(Ok(()), |text| job.log(&text))
    }

    pub fn stderr_tail(&mut self, secrets: &JobSecrets) -> String {
        let tail = self.stderr_tail.make_contiguous();
        let shown = tail.len().saturating_sub(STDERR_TAIL)..tail.len();
        secrets.masked_part(tail, shown).trim().to_owned()
    }

    /// Returns what is now ready for the log.
    fn push(&mut self, bytes: &[u8], secrets: &JobSecrets) -> Option<String> {
        self.buffer.extend_from_slice(bytes);
        let is_long = |end: usize| end - self.logged > MAX_LINE_BYTES;
        if !bytes.contains(&b'\n') && !is_long(self.buffer.len()) {
            return None;
        }
        let settled = secrets.partial_secret_start(&self.buffer).unwrap_or(self.buffer.len());
        let ready = self.buffer.get(self.logged..settled)?;
        let end = match ready.iter().rposition(|byte| *byte == b'\n') {
            Some(newline) => self.logged + newline + 1,
            // Cut before the last character, which may be incomplete.
            None if is_long(settled) => {
                let mut last = ready.iter().rev().take(4);
                settled - last.position(|byte| byte & 0xc0 != 0x80).map_or(0, |back| back + 1)
            }
            None => return None,
        };
        Some(self.take(end, secrets))
    }

    fn take_rest(&mut self, secrets: &JobSecrets) -> Option<String> {
        if *self.buffer[self.logged..].last()? != b'\n' {
            self.buffer.push(b'\n');
        }
        Some(self.take(self.buffer.len(), secrets))
    }

    fn take(&mut self, end: usize, secrets: &JobSecrets) -> String {
        let text = secrets.masked_part(&self.buffer, self.logged..end);
        self.logged = end.min(secrets.longest_pattern());
        self.buffer.drain(..end - self.logged);
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secrets::tests::secrets;

    fn printed(text: &str, write_bytes: usize, secrets: &JobSecrets) -> String {
        let mut console = Console::default();
        let writes = text.as_bytes().chunks(write_bytes);
        let log: String = writes.filter_map(|bytes| console.push(bytes, secrets)).collect();
        log + &console.take_rest(secrets).unwrap_or_default()
    }

    #[test]
    fn a_secret_of_several_lines_is_masked_however_it_is_written() {
        for write_bytes in 1..20 {
            let log = printed("é ab\ncd é\nab\nnot\nab", write_bytes, &secrets(&["ab\ncd"]));
            assert_eq!(log.replace("******", "***"), "é *** é\nab\nnot\nab\n");
        }
    }

    #[test]
    fn a_secret_is_masked_where_a_long_line_is_cut() {
        for before in MAX_LINE_BYTES - 10..MAX_LINE_BYTES + 10 {
            let start = ".".repeat(before);
            let log = printed(&format!("{start}hunter2.."), 3, &secrets(&["hunter2"]));
            assert_eq!(log.replace("******", "***").strip_prefix(&start), Some("***..\n"));
        }
    }
}
