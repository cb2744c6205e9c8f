//! The formats that an input can have, and the RDD that reads each.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use wisk_abi::data::{InputCompression, InputFile, Split};

use super::bad_records::BadRecordHandler;
use super::filter::{self, Condition};
use super::scan::{FileScan, OpenSplit, check_bad_records};
use super::splits::{self, Splitting};
use super::{Reader, column_check, csv, json, lines, parquet, trace, whole_files};
use crate::{Error, Rdd, Records, Result, Text, task};

impl Reader {
    /// Each line, without its end: LF, CRLF or a lone CR.
    #[track_caller]
    pub fn text(self) -> Rdd<Text> {
        self.map_lines(|line| line.into())
    }

    /// As `text().map(parse)`, but `parse` borrows each line, which saves its allocation.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// # let root = tempfile::tempdir()?;
    /// # wisk_sdk::testing::set_data_root(&root)?;
    /// # std::fs::write(root.path().join("words"), "one\nthree\n")?;
    /// assert_eq!(Context::new().read("words").map_lines(str::len).collect()?, [3, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn map_lines<T: 'static>(
        self,
        parse: impl Fn(&str) -> T + Send + Sync + 'static,
    ) -> Rdd<T> {
        self.try_map_lines(move |line| Ok(parse(line)))
    }

    /// As [`map_lines`](Self::map_lines). A line for which `parse` fails is a bad record: it is
    /// reported with its file and number, or skipped or set aside.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// # let root = tempfile::tempdir()?;
    /// # wisk_sdk::testing::set_data_root(&root)?;
    /// # std::fs::write(root.path().join("ports"), "80\nhttp\n")?;
    /// let ports = Context::new().read("ports").try_map_lines(|line| Ok(line.parse::<u16>()?));
    /// assert!(ports.count().unwrap_err().message().contains("`ports` line 2: invalid digit"));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn try_map_lines<T: 'static>(
        self,
        parse: impl Fn(&str) -> Result<T> + Send + Sync + 'static,
    ) -> Rdd<T> {
        let (parse, files) = (Arc::new(parse), self.find_without_columns());
        self.scan_text(
            "text_file",
            files,
            Box::new(move |split, reader| lines::parsed_lines(split, reader, parse.clone())),
        )
    }

    /// Each line's JSON value. Blank lines are left out, and `key=value` folders count as keys.
    #[track_caller]
    pub fn json_lines<T: DeserializeOwned + 'static>(self) -> Rdd<T> {
        let ((wanted, fields), files) = (trace::for_reading::<T>(), self.find());
        let files = column_check::check(&self, files, &fields, column_check::JsonLines);
        self.scan_text(
            "json_lines",
            files,
            Box::new(move |split, reader| json::rows(split, reader, &wanted)),
        )
    }

    /// Each row of CSV files. A struct's fields are matched to each file's header, whatever the
    /// order, letter case, spaces, `_` and `-`; a tuple takes the columns in order; a
    /// [`Row`](super::Row) takes them all, as strings. Empty rows and a title are left out.
    #[track_caller]
    pub fn csv<T: DeserializeOwned + 'static>(self) -> Rdd<T> {
        let (wanted, fields) = trace::for_reading::<T>();
        // An alias is no column of its own.
        let wanted = if self.csv.no_header { trace::for_writing::<T>() } else { wanted };
        let files = self
            .find()
            .and_then(|files| csv::compare_headers(&files, &self, &wanted).map(|()| files));
        let files = column_check::check(&self, files, &fields, column_check::Csv(&wanted));
        self.scan_text(
            "csv",
            files,
            Box::new(move |split, reader| csv::rows(split, reader, &wanted)),
        )
    }

    /// Each row of Parquet files. Only the columns that `T` names are read. They are matched as
    /// for [`csv`](Self::csv), and `key=value` folders count as columns.
    #[track_caller]
    pub fn parquet<T: DeserializeOwned + 'static>(self) -> Rdd<T> {
        let ((wanted, fields), files) = (trace::for_reading::<T>(), self.find_parquet());
        let files = column_check::check(&self, files, &fields, column_check::Parquet);
        let open = move |split: &Split, reader: &Reader| parquet::rows(split, reader, &wanted);
        let (rdd, scan) =
            self.rdd_with_scan("parquet", files, Splitting::Where(&|_| true), Box::new(open));
        if let Some((scan, required)) = scan.zip(parquet::RequiredColumns::for_type::<T>()) {
            rdd.set_fast_count(move |partition| {
                let splits = scan.partitions[partition as usize].iter();
                let count: Result<Option<u64>> =
                    splits.map(|split| required.count(split, &scan.reader)).sum();
                count.inspect(|count| task::add_records_in(count.unwrap_or(0) as usize))
            });
        }
        rdd
    }

    /// Each file's path with all its text.
    #[track_caller]
    #[inline]
    pub fn whole_files(self) -> Rdd<(String, String)> {
        let files = self.find_without_columns();
        self.scan(
            "whole_files",
            files,
            Splitting::Never,
            whole_files::one_record_per_file(whole_files::text),
        )
    }

    /// Each file's path with its bytes, as they are stored.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// # let root = tempfile::tempdir()?;
    /// # wisk_sdk::testing::set_data_root(&root)?;
    /// # std::fs::write(root.path().join("a.png"), [137])?;
    /// assert_eq!(Context::new().read("*.png").binary_files().collect()?, [("a.png".into(), vec![137])]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    #[inline]
    pub fn binary_files(self) -> Rdd<(String, Vec<u8>)> {
        let files = self.find_without_columns();
        self.scan(
            "binary_files",
            files,
            Splitting::Never,
            whole_files::one_record_per_file(|file, _| whole_files::bytes(file)),
        )
    }

    /// One file's text, read now: [`read_to_string`](crate::Context::read_to_string) with options.
    pub fn string(self) -> Result<String> {
        whole_files::text(&whole_files::single_file(&self.path)?, &self)
    }

    pub(super) fn find(&self) -> Result<Vec<InputFile>> {
        filter::folders::find(self, false)
    }

    fn find_without_columns(&self) -> Result<Vec<InputFile>> {
        self.require_folder_filters_only(self.find()?)
    }

    /// For a format whose rows cannot be filtered: fails unless the files' folders decide every
    /// condition.
    pub(super) fn require_folder_filters_only(
        &self,
        files: Vec<InputFile>,
    ) -> Result<Vec<InputFile>> {
        for file in &files {
            if let Some(Condition { column, .. }) =
                filter::row_conditions(&self.conditions, &file.path).pop()
            {
                return Err(Error::invalid(format!(
                    "this reader filters only by folders, and `{}` lies in no `{column}=` folder",
                    file.path
                )));
            }
        }
        Ok(files)
    }

    pub(super) fn find_parquet(&self) -> Result<Vec<InputFile>> {
        if !self.ignores_table_log {
            return filter::folders::find(self, true);
        }
        // Delta's and Hudi's logs have hidden names, so only Iceberg's must be left out here.
        let is_log =
            |path: &str| path.rsplit('/').nth(1) == Some("metadata") && !path.ends_with(".parquet");
        Ok(self.find()?.into_iter().filter(|file| !is_log(&file.path)).collect())
    }

    #[track_caller]
    fn scan_text<T: 'static>(
        self,
        operator: &'static str,
        files: Result<Vec<InputFile>>,
        open: OpenSplit<T>,
    ) -> Rdd<T> {
        let is_utf8 = |label: &str| label.replace('-', "").eq_ignore_ascii_case("utf8");
        let is_utf8 = self.decoding.encoding.as_deref().is_none_or(is_utf8);
        let can_split =
            |file: &InputFile| is_utf8 && InputCompression::from_path(&file.path).is_none();
        self.scan(operator, files, Splitting::Where(&can_split), open)
    }

    #[track_caller]
    pub(super) fn scan<T: 'static>(
        self,
        operator: &'static str,
        files: Result<Vec<InputFile>>,
        splitting: Splitting,
        open: OpenSplit<T>,
    ) -> Rdd<T> {
        self.rdd_with_scan(operator, files, splitting, open).0
    }

    /// Returns the RDD with its scan. There is no scan if the RDD has failed.
    #[track_caller]
    fn rdd_with_scan<T: 'static>(
        self,
        operator: &'static str,
        files: Result<Vec<InputFile>>,
        splitting: Splitting,
        open: OpenSplit<T>,
    ) -> (Rdd<T>, Option<Arc<FileScan<T>>>) {
        let partitions = match files {
            Ok(files) => splits::plan_partitions(files, splitting, self.min_partitions),
            Err(error) => return (Rdd::failed(operator, error), None),
        };
        let skips_bad_records = self.skip_limit.is_some() || self.set_aside.is_some();
        let scan = Arc::new(FileScan { reader: self, partitions, open });
        if skips_bad_records && let Err(error) = check_bad_records(operator, &scan) {
            return (Rdd::failed(operator, error), None);
        }
        let shared = Some(scan.clone());
        let rdd = Rdd::source(operator, scan.partitions.len(), move |partition| {
            let mut batches = scan.start(partition);
            let mut bad_records =
                if skips_bad_records { BadRecordHandler::Ignore } else { BadRecordHandler::Fail };
            let mut expected = 0;
            Ok(Records::new(move |want| {
                let mut batch = Vec::with_capacity(expected);
                while batch.is_empty() && batches(want, &mut batch, &mut bad_records)? {}
                expected = batch.len() + batch.len() / 8;
                task::add_records_in(batch.len());
                Ok(batch)
            }))
        });
        (rdd, shared)
    }
}
