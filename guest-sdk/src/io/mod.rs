//! Files of text, CSV, JSON Lines and Parquet, and tables in Postgres.
//!
//! [`Context::text_file`] and its kin read with the usual settings, and [`Context::read`] takes
//! options. [`Rdd::save`] writes. Paths are relative to the data root. For tables, see
//! [`Context::read_table`] and [`Rdd::save_table`].
//!
//! ```
//! # use wisk_sdk::prelude::*;
//! # let root = tempfile::tempdir()?;
//! # wisk_sdk::testing::set_data_root(&root)?;
//! # std::fs::write(root.path().join("prices.csv"), "Prices\n\nItem;Price\ntea;1.204,50\n")?;
//! #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
//! struct Price {
//!     item: String,
//!     price: f64,
//! }
//!
//! let sc = Context::new();
//! sc.read("prices.csv").decimal_comma().csv::<Price>().save("prices").parquet()?;
//! assert_eq!(sc.parquet::<Price>("prices").first()?, Price { item: "tea".into(), price: 1204.5 });
//! # Ok::<(), Error>(())
//! ```

mod bad_records;
mod binding;
mod column_check;
mod column_types;
mod convert;
mod csv;
mod filter;
mod infer;
mod input_formats;
mod json;
mod known_types;
mod lines;
mod lossless;
mod output_formats;
mod parquet;
mod reader;
mod record_error;
mod row;
mod scan;
mod splits;
mod table;
#[cfg(test)]
mod tests;
mod text_chunks;
mod time;
mod trace;
mod whole_files;
mod writer;

use serde::de::DeserializeOwned;
use wisk_abi::data::DataRequest;

pub use bad_records::BadRecord;
pub use convert::EpochUnit;
pub use filter::{Comparable, Condition, FilterColumn, column};
pub(crate) use lossless::for_json;
pub use parquet::{Record, Schema, Table};
pub use reader::Reader;
pub use row::Row;
pub use table::{TableReader, TableWriter};
pub use time::{Date, Timestamp};
pub use wisk_abi::data::{Compression, Entry, EntryKind, SaveMode, Saved};
pub use writer::Writer;

use crate::{Context, Rdd, Result, Text, host};

impl Context {
    /// Starts reading with options. `path` is a file, a folder, a glob or a comma-separated list of
    /// those; a name that exists is taken literally. Compressed files are decompressed.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// # let root = tempfile::tempdir()?;
    /// # wisk_sdk::testing::set_data_root(&root)?;
    /// # std::fs::write(root.path().join("old.txt"), b"caf\xe9")?;
    /// let lines = Context::new().read("*.txt").encoding("windows-1252").text();
    /// assert_eq!(lines.collect()?, ["café"]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn read(&self, path: impl AsRef<str>) -> Reader {
        Reader::new(path.as_ref())
    }

    /// The lines of the files that `path` names, as for [`read`](Self::read), without their ends.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// # let root = tempfile::tempdir()?;
    /// # wisk_sdk::testing::set_data_root(&root)?;
    /// # std::fs::write(root.path().join("notes.txt"), "one\r\n\ntwo")?;
    /// assert_eq!(Context::new().text_file("notes.txt").collect()?, ["one", "", "two"]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn text_file(&self, path: impl AsRef<str>) -> Rdd<Text> {
        self.read(path).text()
    }

    /// The rows of CSV files with headers. See [`Reader::csv`].
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// # let root = tempfile::tempdir()?;
    /// # wisk_sdk::testing::set_data_root(&root)?;
    /// # std::fs::write(root.path().join("ages.csv"), "name,age\n\"Lee, Jo\",41\n")?;
    /// let ages = Context::new().csv::<(String, u8)>("ages.csv");
    /// assert_eq!(ages.collect()?, [("Lee, Jo".to_owned(), 41)]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn csv<T: DeserializeOwned + 'static>(&self, path: impl AsRef<str>) -> Rdd<T> {
        self.read(path).csv()
    }

    /// The values of files with one JSON value on each line.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// # let root = tempfile::tempdir()?;
    /// # wisk_sdk::testing::set_data_root(&root)?;
    /// # std::fs::write(root.path().join("runs.jsonl"), "[1,2]\n\n[]\n")?;
    /// assert_eq!(Context::new().json_lines::<Vec<u8>>("runs.jsonl").collect()?, [vec![1, 2], vec![]]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn json_lines<T: DeserializeOwned + 'static>(&self, path: impl AsRef<str>) -> Rdd<T> {
        self.read(path).json_lines()
    }

    /// The rows of Parquet files. See [`Reader::parquet`].
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// # let root = tempfile::tempdir()?;
    /// # wisk_sdk::testing::set_data_root(&root)?;
    /// let sc = Context::new();
    /// sc.parallelize([(1, true)], 1).save("flags").parquet()?;
    /// assert_eq!(sc.parquet::<(i32, bool)>("flags").collect()?, [(1, true)]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn parquet<T: DeserializeOwned + 'static>(&self, path: impl AsRef<str>) -> Rdd<T> {
        self.read(path).parquet()
    }

    /// Each file's path with all its text.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// # let root = tempfile::tempdir()?;
    /// # wisk_sdk::testing::set_data_root(&root)?;
    /// # std::fs::write(root.path().join("a.md"), "one\ntwo\n")?;
    /// assert_eq!(Context::new().whole_files("*.md").collect()?, [("a.md".into(), "one\ntwo\n".into())]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    #[inline]
    pub fn whole_files(&self, path: impl AsRef<str>) -> Rdd<(String, String)> {
        self.read(path).whole_files()
    }

    /// One file's bytes, as they are stored.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// # let root = tempfile::tempdir()?;
    /// # wisk_sdk::testing::set_data_root(&root)?;
    /// # std::fs::write(root.path().join("weights"), [0, 255])?;
    /// assert_eq!(Context::new().read_bytes("weights")?, [0, 255]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn read_bytes(&self, path: impl AsRef<str>) -> Result<Vec<u8>> {
        whole_files::bytes(&whole_files::single_file(path.as_ref())?)
    }

    /// One file's text, decompressed and without its byte-order mark.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// # let root = tempfile::tempdir()?;
    /// # wisk_sdk::testing::set_data_root(&root)?;
    /// # std::fs::write(root.path().join("stop-words"), "a\nthe\n")?;
    /// assert_eq!(Context::new().read_to_string("stop-words")?, "a\nthe\n");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn read_to_string(&self, path: impl AsRef<str>) -> Result<String> {
        self.read(path).string()
    }

    /// What a folder holds, sorted by name. The data root is `.`.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// # let root = tempfile::tempdir()?;
    /// # wisk_sdk::testing::set_data_root(&root)?;
    /// let sc = Context::new();
    /// sc.parallelize([1], 1).save_as_text_file("out")?;
    /// let paths: Vec<_> = sc.list("out")?.into_iter().map(|entry| entry.path).collect();
    /// assert_eq!(paths, ["out/_SUCCESS", "out/part-00000"]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn list(&self, path: impl AsRef<str>) -> Result<Vec<Entry>> {
        host::call_data(DataRequest::List { path: path.as_ref().to_owned() })
    }

    /// Whether a file or folder has this very name.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert!(!Context::new().exists("out/_SUCCESS")?);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn exists(&self, path: impl AsRef<str>) -> Result<bool> {
        let entry: Option<Entry> =
            host::call_data(DataRequest::Stat { path: path.as_ref().to_owned() })?;
        Ok(entry.is_some())
    }
}

impl<T: 'static> Rdd<T> {
    /// Starts saving to the folder `path`. The output appears whole, or not at all.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// # let root = tempfile::tempdir()?;
    /// # wisk_sdk::testing::set_data_root(&root)?;
    /// let sc = Context::new();
    /// let numbers = sc.range(0, 5, 1, 1);
    /// let saved = numbers.save("out").overwrite().partition_by("odd", |n| n % 2 == 1).json_lines()?;
    /// assert_eq!(saved.records, 5);
    /// assert_eq!(sc.read_to_string("out/odd=true/part-00000.jsonl")?, "1\n3\n");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn save(&self, path: impl AsRef<str>) -> Writer<T> {
        Writer::new(self.clone(), path.as_ref())
    }

    /// Saves each record as a line: `part-NNNNN` for each partition, then `_SUCCESS`. The folder
    /// must not exist.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// # let root = tempfile::tempdir()?;
    /// # wisk_sdk::testing::set_data_root(&root)?;
    /// let sc = Context::new();
    /// sc.parallelize(["a", "b", "c"], 2).save_as_text_file("out")?;
    /// assert_eq!(sc.read_to_string("out/part-00001")?, "b\nc\n");
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn save_as_text_file(&self, path: impl AsRef<str>) -> Result<()>
    where
        T: std::fmt::Display,
    {
        self.save(path).text().map(drop)
    }
}
