//! Copying rows from one table to another, with no Rust type between them.

use std::sync::Arc;

use wisk_abi::data::table::{SqlColumn, SqlType};

use super::reader::{TableReader, TableScan};
use super::wire::{self, ELEMENT_OID, malformed};
use super::writer::{PartWriter, StageRows, TableDescription};
use super::{decode, encode};
use crate::action_runner::PartitionSelection;
use crate::io::convert::ConversionRules;
use crate::io::record_error::RecordError;
use crate::lineage::Lineage;
use crate::task::{self, OperatorLabel};
use crate::{Rdd, Records, Result};

#[inline]
pub(super) fn stage_rows(reader: TableReader, label: OperatorLabel) -> StageRows {
    Box::new(move |target| {
        let source = OperatorLabel { operator: reader.operator(), ..label };
        let mut scan = TableScan::open(reader)?;
        let columns = match_columns(&mut scan, target)?;
        let scan = Arc::new(scan);
        let (frames, rules) = (frames(scan.clone(), source), encode::rules());
        let parts = frames.run_action_on(label, PartitionSelection::All, |_, frames| {
            let mut part = PartWriter::open()?;
            for frame in frames {
                let (mut rest, mut values) = (&frame[..], Vec::new());
                while !rest.is_empty() {
                    wire::take_row(&mut rest, &mut values).map_err(|error| scan.error(error))?;
                    let out = part.start_row(values.len())?;
                    for ((value, from), to) in values.iter().zip(&scan.columns).zip(&columns) {
                        push_cell(*value, from, to, &rules, out)
                            .map_err(|it| it.within(&to.name).into_error(&target.error_prefix()))?;
                    }
                    task::add_records_in(1);
                }
            }
            part.finish()
        })?;
        Ok((columns, parts))
    })
}

/// Narrows the scan to the columns that the target can take, and returns the target's column for
/// each.
#[inline]
fn match_columns(scan: &mut TableScan, target: &TableDescription) -> Result<Vec<SqlColumn>> {
    let names: Vec<&str> = scan.columns.iter().map(|column| &*column.name).collect();
    let found = target.columns_named(&names)?.into_iter().enumerate();
    let (indices, columns): (Vec<_>, Vec<_>) =
        found.filter_map(|(index, column)| Some((index, column?.clone()))).unzip();
    scan.select(indices);
    for (from, to) in scan.columns.iter().zip(&columns) {
        if from.element_oid.is_some() != to.element_oid.is_some() {
            let reason = format!("only one of the columns named `{}` is an array", to.name);
            return Err(target.mismatch(&reason));
        }
    }
    Ok(columns)
}

/// Each record is a frame of rows.
#[inline]
fn frames(scan: Arc<TableScan>, label: OperatorLabel) -> Rdd<Vec<u8>> {
    Rdd::new(Lineage::new(label, scan.partitions(), Vec::new()), move |partition| {
        let stream = scan.start(partition)?;
        Ok(Records::new(move |_| {
            let mut frame = Vec::new();
            Ok(Vec::from_iter(stream.read(&mut frame)?.then_some(frame)))
        }))
    })
}

#[inline]
fn push_cell(
    value: Option<&[u8]>,
    from: &SqlColumn,
    to: &SqlColumn,
    rules: &ConversionRules,
    out: &mut Vec<u8>,
) -> Result<(), RecordError> {
    let (Some(array), Some(oid)) = (value, to.element_oid) else {
        return push_value(value, from.sql_type, to.sql_type, rules, out);
    };
    wire::push_value(out, |out| {
        // The header is kept, with the index at which each dimension starts.
        let (mut elements, start) = (array, out.len());
        wire::take_dimensions(&mut elements)?;
        out.extend_from_slice(&array[..array.len() - elements.len()]);
        out[start..]
            .get_mut(ELEMENT_OID)
            .ok_or_else(malformed)?
            .copy_from_slice(&oid.to_be_bytes());
        while !elements.is_empty() {
            push_value(wire::take_value(&mut elements)?, from.sql_type, to.sql_type, rules, out)?;
        }
        Ok(())
    })
}

#[inline]
fn push_value(
    value: Option<&[u8]>,
    from: SqlType,
    to: SqlType,
    rules: &ConversionRules,
    out: &mut Vec<u8>,
) -> Result<(), RecordError> {
    match value {
        Some(bytes) if from == to => wire::push_value(out, |out| {
            out.extend_from_slice(bytes);
            Ok(())
        }),
        _ => encode::push_scalar(decode::scalar(value, from)?, to, rules, out),
    }
}
