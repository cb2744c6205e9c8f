//! The rows of a job's result, checked so that whoever stores or prints them can trust them.

use serde::de::IgnoredAny;
use wisk_abi::{Fault, code};

use crate::Limits;
use crate::fault::over_limit;
use crate::limits::mib;

/// Postgres and most clients parse JSON by recursion.
const DEEPEST_ROW: usize = 512;

#[derive(Default)]
pub(super) struct Rows {
    pub lines: Vec<String>,
    bytes: u64,
}

impl Rows {
    pub fn push(&mut self, row: &[u8], limits: &Limits) -> Result<(), Fault> {
        const WAY_OUT: &str = "save large data to files";
        self.bytes += row.len() as u64;
        if self.lines.len() as u64 >= limits.result_rows {
            let what = format!("the result has too many rows ({WAY_OUT})");
            return Err(over_limit(
                code::RESULT_ROWS_LIMIT,
                what,
                "result_rows",
                limits.result_rows,
            ));
        }
        if self.bytes > mib(limits.result_mb) {
            let what = format!("the result is too large ({WAY_OUT})");
            return Err(over_limit(code::RESULT_BYTES_LIMIT, what, "result_mb", limits.result_mb));
        }
        let row =
            str::from_utf8(row).ok().filter(|row| serde_json::from_str::<IgnoredAny>(row).is_ok());
        let row = row.ok_or_else(|| Fault::new(code::ABI_MISUSE, "a result row is not JSON"))?;
        if depth(row) > DEEPEST_ROW {
            let message = format!("a result row is nested more than {DEEPEST_ROW} deep");
            return Err(Fault::new(code::JOB_ERROR, message));
        }
        // In valid JSON a raw line break can only be white space.
        self.lines.push(row.replace(['\n', '\r'], " "));
        Ok(())
    }
}

/// Of valid JSON.
fn depth(json: &str) -> usize {
    let (mut depth, mut deepest, mut in_string) = (0, 0, false);
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth -= 1,
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(row: &[u8]) -> Result<String, String> {
        let mut rows = Rows::default();
        rows.push(row, &Limits::default())
            .map(|()| rows.lines.remove(0))
            .map_err(|fault| fault.code)
    }

    #[test]
    fn a_row_is_one_line_of_json_of_bounded_depth() {
        assert_eq!(push(b"[1,\r\n2]").unwrap(), "[1,  2]");
        for row in [&b"1 2"[..], b"{", b"\"\xff\"", b"\"\0\""] {
            assert_eq!(push(row).unwrap_err(), code::ABI_MISUSE);
        }
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(push(nested(DEEPEST_ROW).as_bytes()).is_ok());
        assert!(push(nested(DEEPEST_ROW + 1).as_bytes()).is_err());
        assert!(push(format!("\"\\\"{}\"", nested(1000)).as_bytes()).is_ok());
    }
}
