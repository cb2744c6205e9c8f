//! An input whose files have been listed, and how a task reads its partition.

use std::fmt;
use std::sync::Arc;

use wisk_abi::FaultCode;
use wisk_abi::data::Split;

use super::Reader;
use super::bad_records::BadRecordHandler;
use crate::records::BATCH_SIZE;
use crate::{Context, Error, Rdd, Records, Result, task};

const BAD_RECORDS_COUNTER: &str = "bad_records";

/// Reads the next records of a split. It adds about the given number to the batch, and returns
/// whether there may be more.
pub(super) type SplitReader<T> =
    Box<dyn FnMut(usize, &mut Vec<T>, &mut BadRecordHandler) -> Result<bool>>;

pub(super) type OpenSplit<T> = Box<dyn Fn(&Split, &Reader) -> Result<SplitReader<T>> + Send + Sync>;

/// An input whose files have been listed and divided into partitions.
pub(super) struct FileScan<T> {
    pub reader: Reader,
    pub partitions: Vec<Vec<Split>>,
    pub open: OpenSplit<T>,
}

impl<T: 'static> FileScan<T> {
    /// Starts reading a partition's splits, one after another.
    pub fn start(self: &Arc<Self>, partition: u32) -> SplitReader<T> {
        let (scan, mut next, mut current) = (self.clone(), 0, None::<SplitReader<T>>);
        Box::new(move |want, batch, bad_records| {
            let read_batch = match &mut current {
                Some(read_batch) => read_batch,
                none => {
                    let Some(split) = scan.partitions[partition as usize].get(next) else {
                        return Ok(false);
                    };
                    next += 1;
                    task::add_non_file_input(0);
                    none.insert((scan.open)(split, &scan.reader)?)
                }
            };
            if !read_batch(want, batch, bad_records)? {
                current = None;
            }
            Ok(true)
        })
    }
}

/// Finds all of an input's bad records before anything is computed from it, so that the limit
/// applies to the whole input and each is counted once.
#[track_caller]
pub(super) fn check_bad_records<T: 'static>(
    operator: &'static str,
    scan: &Arc<FileScan<T>>,
) -> Result<()> {
    let limit = scan.reader.skip_limit.unwrap_or(u64::MAX);
    let too_many = move |example: &dyn fmt::Display| {
        let message = format!(
            "there are more bad records than the {limit} that `skip_bad` allows; {example}"
        );
        Error::new(FaultCode::BadRecordLimit, message)
    };
    let source = scan.clone();
    let bad = Rdd::source(operator, scan.partitions.len(), move |partition| {
        let (mut read_batch, mut count) = (source.start(partition), 0);
        Ok(Records::new(move |_| {
            loop {
                let mut bad_records = BadRecordHandler::Keep(Vec::new());
                let is_more = read_batch(BATCH_SIZE, &mut Vec::new(), &mut bad_records)?;
                let found = if let BadRecordHandler::Keep(found) = bad_records {
                    found
                } else {
                    Vec::new()
                };
                count += found.len() as u64;
                match found.first() {
                    Some(example) if count > limit => {
                        return Err(too_many(&format!("one is {example}")));
                    }
                    None if is_more => {}
                    _ => return Ok(found),
                }
            }
        }))
    });

    let (count, example) = match &scan.reader.set_aside {
        Some((path, mode)) => {
            (bad.save(path).mode(*mode).json_lines()?.records, format!("they are in `{path}`"))
        }
        None => {
            let found = bad.run_action("check_records", |_, mut records| {
                Ok(records.next().map(|first| (first.to_string(), 1 + records.count() as u64)))
            })?;
            let first = found.first().map(|(first, _)| format!("the first is {first}"));
            (found.iter().map(|(_, count)| count).sum(), first.unwrap_or_default())
        }
    };
    Context::new().counter(BAD_RECORDS_COUNTER).add(count as i64);
    if count > limit { Err(too_many(&example)) } else { Ok(()) }
}
