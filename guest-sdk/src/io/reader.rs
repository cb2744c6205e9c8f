//! An input, and the RDD that reads it in each format.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use wisk_abi::data::{Decoding, InputCompression, InputFile, SaveMode, Split};

use super::bad::{self, Rejects};
use super::convert::Rules;
use super::filter::{self, Condition};
use super::plan::{self, Splitting};
use super::{csv, json, lines, parquet, survey, trace, whole};
use crate::{Error, Rdd, Records, Result, Text, task};

/// An input with its options, made by [`Context::read`](crate::Context::read). A format's method
/// turns it into an RDD; the files are listed then, once.
///
/// ```
/// # use wisk_sdk::prelude::*;
/// # let root = tempfile::tempdir()?;
/// # wisk_sdk::testing::set_data_root(&root)?;
/// # std::fs::write(root.path().join("sales.csv"), "day|units\n03/04/2026|NA\n04/04/2026|many\n")?;
/// let sc = Context::new();
/// let reader = sc.read("sales.csv").date_format("%d/%m/%Y").null_value("NA").skip_bad(10);
/// let sales = reader.csv::<(Date, Option<u32>)>();
/// assert_eq!(sales.collect()?, [("2026-04-03".parse()?, None)]);
/// assert_eq!(sc.counter("bad_records").value(), 1);
/// # Ok::<(), Error>(())
/// ```
#[must_use = "a reader does nothing until it is given a format"]
#[derive(Clone, Debug)]
pub struct Reader {
    pub(super) path: String,
    pub(super) min_partitions: usize,
    pub(super) decoding: Decoding,
    pub(super) replace_invalid: bool,
    pub(super) max_record_bytes: Option<u32>,
    pub(super) csv: csv::Options,
    pub(super) rules: Rules,
    pub(super) conditions: Vec<Condition>,
    pub(super) ignores_table_log: bool,
    pub(super) skip_limit: Option<u64>,
    pub(super) set_aside: Option<(String, SaveMode)>,
}

/// Reads on in one split: adds about so many records to the batch, and says if there may be more.
pub(super) type Batches<T> = Box<dyn FnMut(usize, &mut Vec<T>, &mut Rejects) -> Result<bool>>;

pub(super) type Open<T> = Box<dyn Fn(&Split, &Reader) -> Result<Batches<T>> + Send + Sync>;

/// An input whose files have been listed and shared out.
pub(super) struct Scan<T> {
    pub reader: Reader,
    pub partitions: Vec<Vec<Split>>,
    open: Open<T>,
}

impl<T: 'static> Scan<T> {
    /// Starts on a partition's splits, one after another.
    pub fn start(self: &Arc<Self>, partition: u32) -> Batches<T> {
        let (scan, mut next, mut current) = (self.clone(), 0, None::<Batches<T>>);
        Box::new(move |want, batch, rejects| {
            let batches = match &mut current {
                Some(batches) => batches,
                none => {
                    let Some(split) = scan.partitions[partition as usize].get(next) else {
                        return Ok(false);
                    };
                    next += 1;
                    task::note_stored_input(0);
                    none.insert((scan.open)(split, &scan.reader)?)
                }
            };
            if !batches(want, batch, rejects)? {
                current = None;
            }
            Ok(true)
        })
    }
}

impl Reader {
    pub(super) fn new(path: &str) -> Self {
        Self {
            path: path.to_owned(),
            min_partitions: 0,
            decoding: Decoding::default(),
            replace_invalid: false,
            max_record_bytes: None,
            csv: csv::Options::default(),
            rules: Rules::default(),
            conditions: Vec::new(),
            ignores_table_log: false,
            skip_limit: None,
            set_aside: None,
        }
    }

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
            Box::new(move |split, reader| lines::parsed(split, reader, parse.clone())),
        )
    }

    /// Each line's JSON value. Blank lines are left out, and `key=value` folders count as keys.
    #[track_caller]
    pub fn json_lines<T: DeserializeOwned + 'static>(self) -> Rdd<T> {
        let ((wanted, fields), files) = (trace::for_reading::<T>(), self.find());
        let files = survey::check(&self, files, &fields, survey::JsonLines);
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
        let files = survey::check(&self, files, &fields, survey::Csv(&wanted));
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
        let files = survey::check(&self, files, &fields, survey::Parquet);
        let open = move |split: &Split, reader: &Reader| parquet::rows(split, reader, &wanted);
        let (rdd, scan) =
            self.shared_scan("parquet", files, Splitting::Where(&|_| true), Box::new(open));
        if let Some((scan, needs)) = scan.zip(parquet::Needs::of::<T>()) {
            rdd.set_quick_count(move |partition| {
                let splits = scan.partitions[partition as usize].iter();
                let count: Result<Option<u64>> =
                    splits.map(|split| needs.count(split, &scan.reader)).sum();
                count.inspect(|count| task::count_in(count.unwrap_or(0) as usize))
            });
        }
        rdd
    }

    /// Each file's path with all its text.
    #[track_caller]
    #[inline]
    pub fn whole_files(self) -> Rdd<(String, String)> {
        let files = self.find_without_columns();
        self.scan("whole_files", files, Splitting::Never, whole::each(whole::text))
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
            whole::each(|file, _| whole::bytes(file)),
        )
    }

    /// One file's text, read now: [`read_to_string`](crate::Context::read_to_string) with options.
    pub fn string(self) -> Result<String> {
        whole::text(&whole::only_file(&self.path)?, &self)
    }

    pub(super) fn find(&self) -> Result<Vec<InputFile>> {
        filter::folders::find(self, false)
    }

    fn find_without_columns(&self) -> Result<Vec<InputFile>> {
        self.only_by_folders(self.find()?)
    }

    /// For a format whose rows cannot be filtered.
    pub(super) fn only_by_folders(&self, files: Vec<InputFile>) -> Result<Vec<InputFile>> {
        for file in &files {
            if let Some(Condition { column, .. }) =
                filter::for_rows(&self.conditions, &file.path).pop()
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
        // Only Iceberg's log has no hidden name.
        let is_log =
            |path: &str| path.rsplit('/').nth(1) == Some("metadata") && !path.ends_with(".parquet");
        Ok(self.find()?.into_iter().filter(|file| !is_log(&file.path)).collect())
    }

    #[track_caller]
    fn scan_text<T: 'static>(
        self,
        operator: &'static str,
        files: Result<Vec<InputFile>>,
        open: Open<T>,
    ) -> Rdd<T> {
        let is_utf8 = |label: &str| label.replace('-', "").eq_ignore_ascii_case("utf8");
        let is_utf8 = self.decoding.encoding.as_deref().is_none_or(is_utf8);
        let can_split =
            |file: &InputFile| is_utf8 && InputCompression::of_path(&file.path).is_none();
        self.scan(operator, files, Splitting::Where(&can_split), open)
    }

    #[track_caller]
    pub(super) fn scan<T: 'static>(
        self,
        operator: &'static str,
        files: Result<Vec<InputFile>>,
        splitting: Splitting,
        open: Open<T>,
    ) -> Rdd<T> {
        self.shared_scan(operator, files, splitting, open).0
    }

    /// With the scan, unless the RDD has failed.
    #[track_caller]
    fn shared_scan<T: 'static>(
        self,
        operator: &'static str,
        files: Result<Vec<InputFile>>,
        splitting: Splitting,
        open: Open<T>,
    ) -> (Rdd<T>, Option<Arc<Scan<T>>>) {
        let partitions = match files {
            Ok(files) => plan::share_out(files, splitting, self.min_partitions),
            Err(error) => return (Rdd::failed(operator, error), None),
        };
        let is_tolerant = self.skip_limit.is_some() || self.set_aside.is_some();
        let scan = Arc::new(Scan { reader: self, partitions, open });
        if is_tolerant && let Err(error) = bad::check(operator, &scan) {
            return (Rdd::failed(operator, error), None);
        }
        let shared = Some(scan.clone());
        let rdd = Rdd::source(operator, scan.partitions.len(), move |partition| {
            let mut batches = scan.start(partition);
            let mut rejects = if is_tolerant { Rejects::Ignore } else { Rejects::Fail };
            let mut expected = 0;
            Ok(Records::new(move |want| {
                let mut batch = Vec::with_capacity(expected);
                while batch.is_empty() && batches(want, &mut batch, &mut rejects)? {}
                expected = batch.len() + batch.len() / 8;
                task::count_in(batch.len());
                Ok(batch)
            }))
        });
        (rdd, shared)
    }
}
