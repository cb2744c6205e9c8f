//! Columns of text for people to read.

use comfy_table::{CellAlignment, presets};

use crate::terminal;

/// Prints a table, with no header if `header` is empty. Columns of numbers are aligned right.
pub fn print(
    header: &[impl AsRef<str>],
    rows: impl IntoIterator<Item = Vec<String>>,
) -> anyhow::Result<()> {
    let mut table = comfy_table::Table::new();
    table.load_preset(presets::NOTHING);
    if !header.is_empty() {
        table.set_header(header.iter().map(|name| terminal::escape_line(name.as_ref())));
    }
    let mut has_words = Vec::new();
    for row in rows {
        has_words.resize(has_words.len().max(row.len()), false);
        for (has_words, cell) in has_words.iter_mut().zip(&row) {
            *has_words |= !cell.is_empty() && cell.parse::<f64>().is_err();
        }
        table.add_row(row.iter().map(|cell| terminal::escape_line(cell)));
    }
    for (column, has_words) in table.column_iter_mut().zip(has_words) {
        column.set_padding((0, 2));
        if !has_words {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    terminal::write_stdout(|out| {
        table.lines().try_for_each(|line| writeln!(out, "{}", line.trim_end()))
    })
}
