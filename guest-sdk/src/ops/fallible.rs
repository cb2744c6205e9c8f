//! What becomes of the records on which `try_map` and its kin fail.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use wisk_abi::FaultCode;

use crate::error::without_backtraces;
use crate::failure::fail_task;
use crate::io::SaveMode;
use crate::lineage::Lineage;
use crate::task::{self, OperatorLabel};
use crate::{Context, Data, Error, Rdd, Result};

/// The same counter as the readers'.
const BAD_RECORDS_COUNTER: &str = "bad_records";
const MAX_SHOWN_BYTES: usize = 1000;

/// What [`Rdd::set_aside`] saves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FailedRecord {
    /// The operator, and the line of the job that called it.
    pub operator: String,
    /// The file, with the bytes or rows of the record's batch. Absent after a shuffle or a cache.
    pub input: Option<String>,
    /// The error's message.
    pub reason: String,
    /// The record as the closure was given it.
    pub record: Value,
}

impl fmt::Display for FailedRecord {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", truncated_json(&self.record))?;
        if let Some(input) = &self.input {
            write!(formatter, " from {input}")?;
        }
        write!(formatter, ": {}", self.reason)
    }
}

fn to_json(record: &impl Serialize) -> Value {
    serde_json::to_value(crate::io::for_json(record))
        .unwrap_or_else(|error| format!("(it cannot be shown as JSON: {error})").into())
}

fn truncated_json(record: &Value) -> String {
    let json = record.to_string();
    let end = json.floor_char_boundary(MAX_SHOWN_BYTES);
    if end < json.len() { format!("{}…", &json[..end]) } else { json }
}

/// An RDD with a rule for the records on which the next operator's closure fails. Made by
/// [`Rdd::skip_bad`], [`Rdd::set_aside`] and [`Rdd::show_bad`].
#[must_use = "it does nothing until `try_map`, `try_flat_map` or `try_filter` is called"]
pub struct Fallible<T> {
    rdd: Rdd<T>,
    skip_limit: Option<u64>,
    set_aside: Option<(String, SaveMode)>,
}

impl<T: Serialize + 'static> Rdd<T> {
    /// Makes the error of the `try_map`, `try_flat_map` or `try_filter` that follows show the record.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let texts = Context::new().parallelize(["1", "x"], 1);
    /// let error = texts.show_bad().try_map(|s| Ok(s.parse::<u8>()?)).count().unwrap_err();
    /// assert!(error.message().contains(r#"on the record "x""#));
    /// ```
    pub fn show_bad(&self) -> Fallible<T> {
        Fallible { rdd: self.clone(), skip_limit: None, set_aside: None }
    }

    /// Makes the `try_map`, `try_flat_map` or `try_filter` that follows leave out the records on
    /// which its closure returns an error, and fail if there are more than `limit` in all.
    ///
    /// That operator then runs at once, in an action of its own, and its output is cached. So the
    /// limit holds before anything is computed from it, and the closure sees each record once. The
    /// number of bad records is added to the counter `bad_records`.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let texts = Context::new().parallelize(["1", "x", "3"], 2);
    /// assert_eq!(texts.skip_bad(1).try_map(|s| Ok(s.parse::<u8>()?)).collect()?, [1, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn skip_bad(&self, limit: u64) -> Fallible<T> {
        self.show_bad().skip_bad(limit)
    }

    /// As [`skip_bad`](Self::skip_bad), with no limit unless that sets one, and saves each bad
    /// record as a [`FailedRecord`] in JSON Lines to the folder `path`.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// # let root = tempfile::tempdir()?;
    /// # wisk_sdk::testing::set_data_root(&root)?;
    /// let sc = Context::new();
    /// let texts = sc.parallelize(["1", "x"], 1).set_aside("bad", SaveMode::Overwrite);
    /// assert_eq!(texts.try_map(|s| Ok(s.parse::<u8>()?)).collect()?, [1]);
    /// assert_eq!(sc.json_lines::<wisk_sdk::FailedRecord>("bad").first()?.record, "x");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn set_aside(&self, path: impl AsRef<str>, mode: SaveMode) -> Fallible<T> {
        self.show_bad().set_aside(path, mode)
    }
}

/// Boxed, so that the good records of a batch stay small.
type RecordResult<U> = Result<U, Box<FailedRecord>>;

impl<T: Serialize + 'static> Fallible<T> {
    /// See [`Rdd::skip_bad`].
    pub fn skip_bad(self, limit: u64) -> Self {
        Self { skip_limit: Some(limit), ..self }
    }

    /// See [`Rdd::set_aside`].
    pub fn set_aside(self, path: impl AsRef<str>, mode: SaveMode) -> Self {
        Self { set_aside: Some((path.as_ref().to_owned(), mode)), ..self }
    }

    /// As [`Rdd::try_map`]. `f` is given a clone of each record.
    #[track_caller]
    pub fn try_map<U: Data>(self, f: impl Fn(T) -> Result<U> + Send + Sync + 'static) -> Rdd<U>
    where
        T: Clone,
    {
        let lineage = self.rdd.child_lineage("try_map");
        self.apply(lineage, move |record| f(record.clone()), |_, value| Some(value))
    }

    /// As [`Rdd::try_flat_map`]. `f` is given a clone of each record.
    #[track_caller]
    pub fn try_flat_map<I: IntoIterator<Item: Data, IntoIter: 'static>>(
        self,
        f: impl Fn(T) -> Result<I> + Send + Sync + 'static,
    ) -> Rdd<I::Item>
    where
        T: Clone,
    {
        let lineage = self.rdd.child_lineage("try_flat_map");
        self.apply(lineage, move |record| f(record.clone()), |_, items| items)
    }

    /// As [`Rdd::try_filter`].
    #[track_caller]
    pub fn try_filter(self, keep: impl Fn(&T) -> Result<bool> + Send + Sync + 'static) -> Rdd<T>
    where
        T: Data,
    {
        let lineage = self.rdd.child_lineage_keeping_partitioner("try_filter");
        self.apply(lineage, keep, |record, is_kept| is_kept.then_some(record))
    }

    /// Calls `attempt` on each record, and replaces the record with what `output` makes of a success.
    #[track_caller]
    fn apply<R, I: IntoIterator<Item: Data, IntoIter: 'static>>(
        self,
        lineage: Lineage,
        attempt: impl Fn(&T) -> Result<R> + Send + Sync + 'static,
        output: impl Fn(T, R) -> I + Send + Sync + 'static,
    ) -> Rdd<I::Item> {
        if self.skip_limit.is_none() && self.set_aside.is_none() {
            return self.rdd.flat_map_as(lineage, move |record| match attempt(&record) {
                Ok(value) => output(record, value),
                Err(error) => fail_on(&record, error),
            });
        }
        let label = lineage.label;
        let outcomes = self.rdd.flat_map_as(lineage, move |record| {
            let (good, bad) = match without_backtraces(|| attempt(&record)) {
                Ok(value) => (Some(output(record, value).into_iter()), None),
                Err(error) => (None, Some(describe_failure(label, &record, error))),
            };
            good.into_iter().flatten().map(Ok).chain(bad.map(Err))
        });
        match self.check(label, &outcomes.cache()) {
            Ok(()) => outcomes
                .flat_map_as(outcomes.child_lineage_keeping_partitioner("skip_bad"), Result::ok),
            Err(error) => Rdd::failed(label.operator, error),
        }
    }

    /// Counts the bad records, saves them if that was asked for, and applies the limit.
    #[track_caller]
    fn check<U: Data>(&self, label: OperatorLabel, outcomes: &Rdd<RecordResult<U>>) -> Result<()> {
        let bad = outcomes.flat_map_as(outcomes.child_lineage("bad_records"), Result::err);
        let found = bad.run_action("check_records", |_, mut records| {
            Ok(records.next().map(|first| (first.to_string(), 1 + records.count_records())))
        })?;
        let count: u64 = found.iter().map(|(_, count)| count).sum();
        Context::new().counter(BAD_RECORDS_COUNTER).add(count as i64);
        let mut saved_in = String::new();
        if let Some((path, mode)) = &self.set_aside {
            bad.save(path).mode(*mode).json_lines()?;
            saved_in = format!("; they are in `{path}`");
        }
        match (self.skip_limit, found.first()) {
            (Some(limit), Some((first, _))) if count > limit => {
                let message = format!(
                    "{label} failed on {count} records, and `skip_bad` allows {limit}{saved_in}; \
                     the first is {first}"
                );
                Err(Error::new(FaultCode::BadRecordLimit, message))
            }
            _ => Ok(()),
        }
    }
}

#[cold]
fn fail_on(record: &impl Serialize, error: Error) -> ! {
    fail_task(error, &format!("\n  on the record {}", truncated_json(&to_json(record))))
}

#[cold]
fn describe_failure(
    label: OperatorLabel,
    record: &impl Serialize,
    error: Error,
) -> Box<FailedRecord> {
    // These errors are not the record's fault, so skipping it would lose good data.
    if [FaultCode::Io, FaultCode::Internal].contains(error.fault_code()) {
        fail_on(record, error);
    }
    Box::new(FailedRecord {
        operator: label.to_string(),
        input: task::current_input(),
        reason: error.message().to_owned(),
        record: to_json(record),
    })
}
