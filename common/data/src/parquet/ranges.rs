//! The rows of one row group that a guest has selected.

use std::collections::VecDeque;
use std::ops::Range;

use parquet::arrow::arrow_reader::RowSelection;

/// The parts of `selected` that lie in `group`, or all of it.
pub(super) fn within(group: &Range<u64>, selected: Option<&[Range<u64>]>) -> VecDeque<Range<u64>> {
    let selected = selected.unwrap_or(std::slice::from_ref(group));
    let from_group = &selected[selected.partition_point(|rows| rows.end <= group.start)..];
    let overlapping = from_group.iter().take_while(|rows| rows.start < group.end);
    overlapping.map(|rows| rows.start.max(group.start)..rows.end.min(group.end)).collect()
}

pub(super) fn are_ascending(ranges: &[Range<u64>]) -> bool {
    ranges.iter().all(|rows| !rows.is_empty())
        && ranges.iter().flat_map(|rows| [rows.start, rows.end]).is_sorted()
}

/// Converts `ranges` for the library. Returns `None` if they cover the whole row group.
pub(super) fn selection(group: &Range<u64>, ranges: &VecDeque<Range<u64>>) -> Option<RowSelection> {
    let relative = |row: u64| (row - group.start) as usize;
    let parts = ranges.iter().map(|rows| relative(rows.start)..relative(rows.end));
    (ranges.front() != Some(group))
        .then(|| RowSelection::from_consecutive_ranges(parts, relative(group.end)))
}
