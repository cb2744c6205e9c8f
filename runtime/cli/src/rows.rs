//! Prints a job's result.

use crate::terminal;

pub fn print<'a>(rows: impl Iterator<Item = &'a str>) -> anyhow::Result<()> {
    terminal::stdout(|out| {
        rows.into_iter().try_for_each(|row| writeln!(out, "{}", terminal::json(row)))
    })
}
