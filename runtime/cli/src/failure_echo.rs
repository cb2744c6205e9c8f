//! A Rust program that fails prints why, so the end of a job's log often repeats the job's error.

/// Where the repeat of the error's `message` starts in `log`, if the log ends with one.
pub fn find(log: &str, message: &str) -> Option<usize> {
    /// What Rust and the SDK print around the message.
    const MAX_EXTRA_BYTES: usize = 200;
    let first_line = message.lines().next().filter(|line| !line.is_empty())?;
    let is_echo = |start: &usize| {
        let line = log[*start..].lines().next().unwrap_or_default();
        line.strip_prefix("Error: ") == Some(first_line)
            || (line.starts_with("thread '") && line.ends_with(first_line))
    };
    let line_starts = log.rmatch_indices('\n').map(|(newline, _)| newline + 1).chain([0]);
    line_starts
        .take_while(|start| log.len() - start <= message.len() + MAX_EXTRA_BYTES)
        .find(is_echo)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_returned_error_and_a_panic_are_found() {
        assert_eq!(find("é\nError: no\n  more\n  with the code codec\n", "no\n  more"), Some(3));
        let panic = "thread 'main' (1) panicked at src/main.rs:1:2:\nno\n";
        assert_eq!(
            find(panic, "panicked at src/main.rs:1:2:\nno\nbacktrace:\n  job::main"),
            Some(0)
        );
    }

    #[test]
    fn the_jobs_own_lines_are_not_mistaken_for_it() {
        assert_eq!(find("Error: not this one\nno\n", "no"), None);
        assert_eq!(find(&format!("Error: no\n{}", "and it went on\n".repeat(20)), "no"), None);
    }
}
