//! The rows of a split that a filter's statistics do not rule out.

use std::ops::Range;

use wisk_abi::data::{
    Column, DataType, MessagePackToken, Split, SplitStatistics, Statistics, StoredValue,
    find_column,
};

use super::footer::statistics;
use super::scalar::scalar;
use super::stream::bad_file;
use crate::io::convert::{ConversionRules, Scalar};
use crate::io::filter::Condition;
use crate::{Context, Result};

/// Returns ranges of rows that are ascending and do not overlap.
#[inline]
pub(super) fn rows_to_read(
    split: &Split,
    wanted: Option<&[Column]>,
    conditions: &[Condition],
    rules: &ConversionRules,
) -> Result<Vec<Range<u64>>> {
    let names = || conditions.iter().map(|condition| condition.column.clone()).collect();
    let group_statistics = statistics(split, names(), None)?;
    let excluded = excluded_rows(split, &group_statistics, conditions, rules)?;
    let is_kept =
        |group: &&Range<u64>| excluded.binary_search_by_key(&group.start, |it| it.start).is_err();
    let groups: Vec<Range<u64>> = group_statistics.groups.iter().filter(is_kept).cloned().collect();
    add_to_counter("row_groups_skipped", group_statistics.groups.len() - groups.len());
    let is_read = |column: &&Column| {
        let names = |field: &Column| find_column(&field.name, &[&column.name]) != Ok(None);
        wanted.is_none_or(|fields| fields.iter().any(names))
    };
    // A list's page does not say how many rows it has, so skipping it means decoding it.
    if groups.is_empty()
        || group_statistics.columns.iter().filter(is_read).any(|it| is_repeated(&it.data_type))
    {
        return Ok(groups);
    }
    let starts = groups.iter().map(|group| group.start).collect();
    let pages =
        excluded_rows(split, &statistics(split, names(), Some(starts))?, conditions, rules)?;
    add_to_counter("pages_skipped", pages.len());
    Ok(subtract_ranges(groups, &pages))
}

fn is_repeated(data_type: &DataType) -> bool {
    match data_type.stored() {
        DataType::Struct(fields) => fields.iter().any(|field| is_repeated(&field.data_type)),
        other => matches!(other, DataType::List(_) | DataType::Map(..)),
    }
}

fn add_to_counter(counter: &str, amount: usize) {
    if amount > 0 {
        Context::new().counter(counter).add(amount as i64);
    }
}

/// The rows of the row groups or pages in which some condition matches nothing, sorted by their
/// first row.
fn excluded_rows(
    split: &Split,
    found: &SplitStatistics,
    conditions: &[Condition],
    rules: &ConversionRules,
) -> Result<Vec<Range<u64>>> {
    let names: Vec<&str> = found.columns.iter().map(|column| column.name.as_str()).collect();
    let mut excluded = Vec::new();
    for (condition, statistics) in conditions.iter().zip(&found.statistics) {
        let index = find_column(&condition.column, &names);
        let Some(index) = index.map_err(|reason| bad_file(&split.file.path, reason))? else {
            if !condition.matches(Scalar::Null, rules)? {
                excluded.extend(found.groups.iter().cloned());
            }
            continue;
        };
        let data_type = found.columns[index].data_type.nullable();
        for Statistics { rows, nulls, bounds } in statistics {
            let bounds = bounds.as_ref().and_then(|[min, max]| {
                Some([scalar(token(min), data_type).ok()?, scalar(token(max), data_type).ok()?])
            });
            if !condition.may_match(rows.end - rows.start, *nulls, bounds, rules) {
                excluded.push(rows.clone());
            }
        }
    }
    excluded.sort_unstable_by_key(|rows| rows.start);
    Ok(excluded)
}

fn token(value: &StoredValue) -> MessagePackToken<'_> {
    match *value {
        StoredValue::Bool(value) => MessagePackToken::Bool(value),
        StoredValue::Signed(number) => MessagePackToken::Integer(number.into()),
        StoredValue::Unsigned(number) => MessagePackToken::Integer(number.into()),
        StoredValue::Float32(bits) => MessagePackToken::Float32(f32::from_bits(bits)),
        StoredValue::Float64(bits) => MessagePackToken::Float64(f64::from_bits(bits)),
        StoredValue::Bytes(ref bytes) => MessagePackToken::Bytes(bytes),
    }
}

/// Removes `pages` from `groups`. Each page lies within one group, and pages of different columns
/// may overlap.
fn subtract_ranges(groups: Vec<Range<u64>>, pages: &[Range<u64>]) -> Vec<Range<u64>> {
    let (mut pages, mut kept) = (pages.iter().peekable(), Vec::new());
    for Range { mut start, end } in groups {
        while let Some(page) = pages.next_if(|page| page.start < end) {
            kept.push(start..page.start);
            start = start.max(page.end);
        }
        kept.push(start..end);
    }
    kept.retain(|rows| !rows.is_empty());
    kept
}
