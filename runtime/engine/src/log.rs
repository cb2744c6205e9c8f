//! A job's log. If it grows too long, only its head and its tail are kept.

use std::collections::VecDeque;

use wisk_abi::{Fault, FaultCode};

use crate::Limits;
use crate::fault::over_limit;
use crate::limits::mib_to_bytes;

const PAUSE_NOTICE: &str = "[the log is too long to follow; its end comes when the job ends]\n";

#[derive(Default)]
pub(crate) struct JobLog {
    max_head_or_tail_bytes: usize,
    limit_mb: u64,
    written: u64,
    /// How many more bytes fit in the head.
    head_bytes_left: usize,
    /// The part of the head that nobody has taken yet.
    head: String,
    tail: VecDeque<u8>,
    omitted_bytes: u64,
    has_announced_pause: bool,
}

impl JobLog {
    pub fn new(limits: &Limits) -> Self {
        let max_head_or_tail_bytes = (mib_to_bytes(limits.log_kept_mb) / 2) as usize;
        Self {
            max_head_or_tail_bytes,
            limit_mb: limits.log_mb,
            head_bytes_left: max_head_or_tail_bytes,
            ..Self::default()
        }
    }

    pub fn write(&mut self, text: &str) -> Result<(), Fault> {
        let text = text.replace('\0', "\u{fffd}");
        self.written += text.len() as u64;
        if text.len() <= self.head_bytes_left {
            self.head_bytes_left -= text.len();
            self.head.push_str(&text);
        } else {
            self.head_bytes_left = 0;
            self.tail.extend(text.as_bytes());
            let excess = self.tail.len().saturating_sub(self.max_head_or_tail_bytes);
            self.tail.drain(..excess);
            self.omitted_bytes += excess as u64;
        }
        if self.written > mib_to_bytes(self.limit_mb) {
            let what = "the job printed too much";
            return Err(over_limit(FaultCode::LogLimit, what, "log_mb", self.limit_mb));
        }
        Ok(())
    }

    /// Takes the new part of the head. Once the head is full, a last line says so.
    pub fn take_head(&mut self) -> String {
        let mut text = std::mem::take(&mut self.head);
        if !self.tail.is_empty() && !std::mem::replace(&mut self.has_announced_pause, true) {
            text.push_str(PAUSE_NOTICE);
        }
        text
    }

    /// Takes the head and the tail, and begins a new head.
    pub fn take_all(&mut self) -> String {
        let mut text = std::mem::take(&mut self.head);
        let mut tail = Vec::from(std::mem::take(&mut self.tail));
        if self.omitted_bytes > 0 {
            let newline = tail.iter().position(|byte| *byte == b'\n');
            let broken_line = newline.map(|at| at + 1).filter(|end| *end < tail.len()).unwrap_or(0);
            tail.drain(..broken_line);
            let omitted_bytes = std::mem::take(&mut self.omitted_bytes) + broken_line as u64;
            text.push_str(&format!("[{omitted_bytes} bytes of the log are left out]\n"));
        }
        self.head_bytes_left = self.max_head_or_tail_bytes;
        text + &String::from_utf8_lossy(&tail)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_log_keeps_its_head_and_tail_and_counts_the_rest() {
        let mut log = JobLog::new(&Limits { log_kept_mb: 1, ..Limits::default() });
        (0..200_000).for_each(|line| log.write(&format!("{line:09}\n")).unwrap());
        let kept = log.take_head() + &log.take_head() + &log.take_all();
        let (head, rest) = kept.split_once(&format!("{PAUSE_NOTICE}[")).unwrap();
        assert!(!head.contains('['));
        let (omitted_bytes, tail) = rest.split_once(" bytes of the log are left out]\n").unwrap();
        assert!(head.starts_with("000000000\n") && tail.ends_with("000199999\n"));
        assert!(tail.lines().all(|line| line.len() == 9));
        assert!(head.len() + tail.len() <= 1 << 20);
        assert_eq!(head.len() + omitted_bytes.parse::<usize>().unwrap() + tail.len(), 2_000_000);
    }
}
