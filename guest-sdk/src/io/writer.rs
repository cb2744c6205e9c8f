//! The options of an output, and the action that saves it.

use serde::Serialize;
use serde_json::Value;
use wisk_abi::Request;
use wisk_abi::data::{
    Compression, DataRequest, Format, PartTrailer, Save, SaveMode, Saved, StagedFile, hive,
};

use super::column_types::ColumnType;
use super::for_json;
use super::parquet::BatchWriter;
use crate::blocking::hash_table::HashTable;
use crate::host::{self, HostStream};
use crate::{Error, Rdd, Records, Result, job, task};

const FRAME_BYTES: usize = 256 << 10;
/// The memory that a folder's empty frame and its hash table entry take.
const BYTES_PER_FOLDER: usize = 256;

/// An output with its options, made by [`Rdd::save`]. A format's method saves it.
///
/// ```
/// # use wisk_sdk::prelude::*;
/// # let root = tempfile::tempdir()?;
/// # wisk_sdk::testing::set_data_root(&root)?;
/// let sc = Context::new();
/// let save = |day: u8, total: f64| {
///     let totals = sc.parallelize([(day, total)], 1).save("totals");
///     totals.partition_by("day", |row| row.0).overwrite_partitions().no_header().csv()
/// };
/// save(1, 0.5)?;
/// save(2, 7.0)?;
/// save(1, 1.5)?;
/// assert_eq!(sc.text_file("totals").collect()?, ["1,1.5", "2,7.0"]);
/// # Ok::<(), Error>(())
/// ```
#[must_use = "a writer does nothing until it is given a format"]
pub struct Writer<T> {
    pub(super) rdd: Rdd<T>,
    pub(super) path: String,
    pub(super) mode: SaveMode,
    pub(super) compression: Option<Compression>,
    keys: Vec<(String, PartitionKeyFn<T>)>,
    replaced_partitions: Option<serde_json::Result<Vec<Value>>>,
    pub(super) allow_schema_change: bool,
    pub(super) format_options: FormatOptions,
}

type PartitionKeyFn<T> = Box<dyn Fn(&T) -> serde_json::Result<Value> + Send + Sync>;

impl<T: 'static> Writer<T> {
    pub(super) fn new(rdd: Rdd<T>, path: &str) -> Self {
        Self {
            rdd,
            path: path.to_owned(),
            mode: SaveMode::default(),
            compression: None,
            keys: Vec::new(),
            replaced_partitions: None,
            allow_schema_change: false,
            format_options: FormatOptions::default(),
        }
    }

    /// What to do if the folder exists. Unless this is set, that is an error.
    pub fn mode(self, mode: SaveMode) -> Self {
        Self { mode, replaced_partitions: None, ..self }
    }

    /// Replaces all that the folder holds, once the new output is complete.
    pub fn overwrite(self) -> Self {
        self.mode(SaveMode::Overwrite)
    }

    /// Replaces the `key=value` folders that get a record, and keeps the others.
    pub fn overwrite_partitions(self) -> Self {
        self.mode(SaveMode::OverwritePartitions)
    }

    /// Replaces the partitions that have these values, even those that get no record, and fails if
    /// a record belongs to another. A value is the first key's, or a tuple of the first few keys'.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// # let root = tempfile::tempdir()?;
    /// # wisk_sdk::testing::set_data_root(&root)?;
    /// let sc = Context::new();
    /// let by_day = |days: Vec<u8>| sc.parallelize(days, 1).save("days").partition_by("day", |day| *day);
    /// by_day(vec![1, 2, 3]).text()?;
    /// by_day(vec![]).replace_partitions([2]).text()?;
    /// assert_eq!(sc.text_file("days").collect()?, ["1", "3"]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn replace_partitions<K: Serialize>(self, values: impl IntoIterator<Item = K>) -> Self {
        let to_value = |value: K| serde_json::to_value(for_json(&value));
        let replaced_partitions = Some(values.into_iter().map(to_value).collect());
        Self { replaced_partitions, ..self.overwrite_partitions() }
    }

    /// Adds Parquet or CSV to a table even if the files that stay have other columns or keys.
    pub fn allow_schema_change(self) -> Self {
        Self { allow_schema_change: true, ..self }
    }

    /// Adds files to the folder.
    pub fn append(self) -> Self {
        self.mode(SaveMode::Append)
    }

    /// None unless set, and Snappy for Parquet.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression: Some(compression), ..self }
    }

    /// Puts each record in the folder `name=value`. Given several times, the folders nest. The
    /// value is a text, a number, a boolean, a date or an `Option` of one. Parquet files leave out
    /// a column of that name, since the folder stands for it.
    pub fn partition_by<K: Serialize>(
        mut self,
        name: &str,
        value: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Self {
        self.keys.push((
            name.to_owned(),
            Box::new(move |record| serde_json::to_value(for_json(&value(record)))),
        ));
        self
    }

    #[track_caller]
    pub(super) fn save_as(
        mut self,
        name: &'static str,
        format: Format,
        encode: impl Fn(&T, &mut PendingFrame) -> Result<()>,
    ) -> Result<Saved> {
        let replaced = self.replaced_partitions.take().transpose()?;
        let replaced = replaced
            .map(|values| values.into_iter().map(|value| self.replaced_folder(value)).collect());
        let save = Save {
            path: self.path.clone(),
            format,
            compression: self.compression.unwrap_or(Compression::None),
            mode: self.mode,
            partition_by: self.keys.iter().map(|(name, _)| name.clone()).collect(),
            replaced_partitions: replaced.transpose()?,
            allow_schema_change: self.allow_schema_change,
        };
        // In a task, skip this: the action below fails with a clearer error.
        if !task::is_running()
            && let Some(saved) = host::call_data(DataRequest::BeginSave(save.clone()))?
        {
            return Ok(saved);
        }
        let parts: Vec<Vec<StagedFile>> = self.rdd.run_action(name, |_, records| {
            let part = HostStream::open(&Request::Data(DataRequest::WritePart(save.clone())))?;
            self.write_part(&part, records, &encode)?;
            Ok([part.finish()?])
        })?;
        host::call(&Request::Data(DataRequest::CommitSave(save)), &serde_json::to_vec(&parts)?)
    }

    fn write_part(
        &self,
        part: &HostStream,
        records: Records<T>,
        encode: impl Fn(&T, &mut PendingFrame) -> Result<()>,
    ) -> Result<()> {
        // The host keeps few files open, so buffering more of each folder's records gives fewer
        // files.
        let max_waiting_bytes = (job::info().memory_bytes / 16).min(64 << 20) as usize;
        let (mut waiting, mut waiting_bytes) =
            (HashTable::<String, (String, PendingFrame)>::new(), 0);
        let (mut values, mut key) = (Vec::new(), String::new());
        for record in records.batches().flatten() {
            // Escaping the folder's name for each record would take longer than encoding it.
            values.clear();
            key.clear();
            for (_, value) in &self.keys {
                push_key(&mut key, values.push_mut(value(&record)?));
            }
            let entry = match waiting.find(&key) {
                Ok(entry) => entry,
                Err(vacancy) => {
                    let folder = self.folder(values.drain(..))?;
                    waiting_bytes += BYTES_PER_FOLDER + key.len() + folder.len();
                    waiting.insert(vacancy, key.clone(), (folder, PendingFrame::default()));
                    waiting.entries.len() - 1
                }
            };
            let (folder, frame) = &mut waiting.entries[entry].1;
            encode(&record, frame)?;
            frame.records += 1;
            waiting_bytes += frame.take_memory_growth();
            if frame.length() >= FRAME_BYTES {
                frame.send(part, folder)?;
            }
            if waiting_bytes > max_waiting_bytes && waiting.entries.len() > 1 {
                send_all(part, std::mem::replace(&mut waiting, HashTable::new()))?;
                waiting_bytes = 0;
            }
        }
        send_all(part, waiting)
    }

    fn folder(&self, values: impl IntoIterator<Item = Value>) -> Result<String> {
        let mut folder = String::new();
        for ((name, _), value) in self.keys.iter().zip(values) {
            push_folder(&mut folder, name, value)?;
        }
        Ok(folder)
    }

    /// The folder of one of the values that [`Self::replace_partitions`] was given.
    fn replaced_folder(&self, value: Value) -> Result<String> {
        let values = match value {
            Value::Array(values) => values,
            value => vec![value],
        };
        if !(1..=self.keys.len()).contains(&values.len()) {
            return Err(Error::invalid(format!(
                "`replace_partitions` was given {} values for one partition, and `partition_by` {} keys",
                values.len(),
                self.keys.len()
            )));
        }
        self.folder(values)
    }
}

/// Appends a value to a lookup key. Two keys are equal only if their values belong in the same
/// folder.
fn push_key(key: &mut String, value: &Value) {
    let start = key.len();
    match value {
        Value::Null => return key.push('-'),
        Value::String(text) => key.push_str(text),
        other => key.push_str(&other.to_string()),
    }
    // The length after each value keeps the key unambiguous.
    let length = key.len() - start;
    key.extend(
        [length >> 21, length >> 14, length >> 7, length].map(|it| char::from(it as u8 & 127)),
    );
    key.push('+');
}

fn push_folder(folder: &mut String, name: &str, value: Value) -> Result<()> {
    match value {
        Value::Null => hive::push_folder(folder, name, None),
        Value::String(text) => hive::push_folder(folder, name, Some(&text)),
        Value::Array(_) | Value::Object(_) => {
            return Err(Error::invalid(format!(
                "the key `{name}` is a compound value; give `partition_by` each part by itself"
            )));
        }
        scalar => hive::push_folder(folder, name, Some(&scalar.to_string())),
    }
    Ok(())
}

/// One folder's records that have not been sent yet.
#[derive(Default)]
pub(super) struct PendingFrame {
    /// Only for Parquet. Its records come first.
    pub batch: BatchWriter,
    pub bytes: Vec<u8>,
    records: u32,
    /// The memory that the frame held when it was last measured. It is measured again once it is
    /// longer than `next_measure_length`.
    memory: usize,
    next_measure_length: usize,
}

impl PendingFrame {
    fn length(&self) -> usize {
        self.bytes.len() + self.batch.bytes()
    }

    /// About how much memory it has gained since this was last asked.
    fn take_memory_growth(&mut self) -> usize {
        if self.length() <= self.next_measure_length {
            return 0;
        }
        self.next_measure_length = self.length() + self.length() / 8;
        let memory = self.bytes.capacity() + self.batch.memory();
        memory.saturating_sub(std::mem::replace(&mut self.memory, memory))
    }

    fn send(&mut self, part: &HostStream, folder: &str) -> Result<()> {
        if self.records > 0 {
            self.batch.move_before(&mut self.bytes);
            PartTrailer { folder, records: self.records }.append_to(&mut self.bytes);
            host::write(part.id(), 0, &self.bytes)?;
            task::add_records_out(std::mem::take(&mut self.records) as usize);
            self.bytes.clear();
            self.next_measure_length = 0;
        }
        Ok(())
    }
}

fn send_all(part: &HostStream, waiting: HashTable<String, (String, PendingFrame)>) -> Result<()> {
    let mut frames: Vec<_> = waiting.entries.into_iter().map(|(_, frame)| frame).collect();
    frames.sort_by(|left, right| left.0.cmp(&right.0));
    frames.into_iter().try_for_each(|(folder, mut frame)| frame.send(part, &folder))
}

pub(super) struct FormatOptions {
    pub delimiter: char,
    pub header: bool,
    pub for_spreadsheet: bool,
    /// For Parquet, by the column's path.
    pub column_types: Vec<(String, ColumnType)>,
}

impl Default for FormatOptions {
    fn default() -> Self {
        Self { delimiter: ',', header: true, for_spreadsheet: false, column_types: Vec::new() }
    }
}
