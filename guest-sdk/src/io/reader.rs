//! An input and its options.

use wisk_abi::data::{Decoding, SaveMode};

use super::convert::{ConversionRules, NumberNotation};
use super::csv::CsvOptions;
use super::{Condition, EpochUnit};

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
    pub(super) csv: CsvOptions,
    pub(super) rules: ConversionRules,
    pub(super) conditions: Vec<Condition>,
    pub(super) ignores_table_log: bool,
    pub(super) skip_limit: Option<u64>,
    pub(super) set_aside: Option<(String, SaveMode)>,
}

impl Reader {
    pub(super) fn new(path: &str) -> Self {
        Self {
            path: path.to_owned(),
            min_partitions: 0,
            decoding: Decoding::default(),
            replace_invalid: false,
            max_record_bytes: None,
            csv: CsvOptions::default(),
            rules: ConversionRules::default(),
            conditions: Vec::new(),
            ignores_table_log: false,
            skip_limit: None,
            set_aside: None,
        }
    }

    /// Keeps the rows that meet the condition, as [`Rdd::filter`](crate::Rdd::filter) would, and
    /// does not read the folders, row groups and pages that cannot hold one. Given several times,
    /// all must be met.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// # let root = tempfile::tempdir()?;
    /// # wisk_sdk::testing::set_data_root(&root)?;
    /// use wisk_sdk::io::column;
    ///
    /// let sc = Context::new();
    /// sc.range(0, 100, 1, 2).save("numbers").partition_by("tens", |n| n / 10).parquet()?;
    /// let reader = sc.read("numbers").filter(column("tens").is_in(&[3, 4]));
    /// let some = reader.filter(column("value").at_least(&48)).parquet::<(i64,)>();
    /// assert_eq!(some.collect()?, [(48,), (49,)]);
    /// assert_eq!(sc.counter("folders_skipped").value(), 8);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn filter(mut self, condition: Condition) -> Self {
        self.conditions.push(condition);
        self
    }

    /// Makes at least this many partitions, where the files can be split.
    pub fn min_partitions(self, min_partitions: usize) -> Self {
        Self { min_partitions, ..self }
    }

    /// Names the encoding, such as `windows-1252`, of files that have no byte-order mark. A file
    /// that is not UTF-8 is read by one task.
    pub fn encoding(mut self, label: &str) -> Self {
        self.decoding.encoding = Some(label.to_owned());
        self
    }

    /// Reads invalid bytes as U+FFFD, where they would be an error.
    pub fn replace_invalid(self) -> Self {
        Self { replace_invalid: true, ..self }
    }

    /// The longest record: 64 MiB for a line and 16 MiB for CSV, unless set.
    pub fn max_record_bytes(self, bytes: u32) -> Self {
        Self { max_record_bytes: Some(bytes), ..self }
    }

    /// How many times its size a compressed file may expand to, beyond 128 MiB: 200, unless set.
    pub fn max_expansion(mut self, ratio: u32) -> Self {
        self.decoding.max_expansion = ratio;
        self
    }

    /// Leaves out bad records, and fails if there are more than `limit` in all.
    ///
    /// The input is checked in an action of its own when the RDD is made. That adds the number of
    /// bad records to the counter `bad_records`, once, however often the RDD is used.
    pub fn skip_bad(self, limit: u64) -> Self {
        Self { skip_limit: Some(limit), ..self }
    }

    /// As [`skip_bad`](Self::skip_bad), with no limit unless that sets one, and saves each as a
    /// [`BadRecord`](super::BadRecord) in JSON Lines to the folder `path`.
    pub fn set_aside(self, path: impl AsRef<str>, mode: SaveMode) -> Self {
        Self { set_aside: Some((path.as_ref().to_owned(), mode)), ..self }
    }

    /// CSV: the delimiter, where it is not the one of `,`, `;`, tab and `|` that each file shows.
    pub fn delimiter(mut self, delimiter: char) -> Self {
        self.csv.delimiter = Some(delimiter);
        self
    }

    /// CSV: exactly this many rows, empty ones too, lie above the header.
    pub fn skip_rows(mut self, rows: usize) -> Self {
        self.csv.skip_rows = Some(rows);
        self
    }

    /// CSV: there is no header. Fields are taken in order; a dynamic row's are `_c0`, `_c1`…
    pub fn no_header(mut self) -> Self {
        self.csv.no_header = true;
        self
    }

    /// CSV: the character around a field that holds delimiters or line ends. `"` unless set.
    pub fn quote(mut self, quote: char) -> Self {
        (self.csv.quote, self.csv.no_quoting) = (Some(quote), false);
        self
    }

    /// CSV: a quote is text like any other, as in most files with tabs.
    pub fn no_quoting(mut self) -> Self {
        self.csv.no_quoting = true;
        self
    }

    /// CSV: in a quoted field, this character before a quote or before itself stands for that
    /// character. Spark writes `\`.
    pub fn escape(mut self, escape: char) -> Self {
        self.csv.escape = Some(escape);
        self
    }

    /// CSV: leaves out the lines that start with this character.
    pub fn comment(mut self, mark: char) -> Self {
        self.csv.comment = Some(mark);
        self
    }

    /// CSV: a row whose cells are all empty is a record. So is an empty line, in a file of one column.
    pub fn keep_empty_rows(mut self) -> Self {
        self.csv.keeps_empty_rows = true;
        self
    }

    /// CSV: an `Option<String>` is `None` only for a cell with nothing in it, and not for `""` or spaces.
    pub fn keep_empty_strings(mut self) -> Self {
        self.rules.keeps_empty_strings = true;
        self
    }

    /// Parquet: reads every file of a Delta, Iceberg or Hudi table, those of deleted rows included.
    pub fn ignore_table_log(self) -> Self {
        Self { ignores_table_log: true, ..self }
    }

    /// What a number counts, since 1970, where the field is a date or a timestamp. pandas writes
    /// JSON in [`EpochUnit::Millis`].
    pub fn epoch_unit(mut self, unit: EpochUnit) -> Self {
        self.rules.epoch_unit = Some(unit);
        self
    }

    /// Numbers in text are written as `1.234,5`.
    pub fn decimal_comma(mut self) -> Self {
        self.rules.notation = NumberNotation::Comma;
        self
    }

    /// Numbers in text are written as `1,234.5`.
    pub fn decimal_point(mut self) -> Self {
        self.rules.notation = NumberNotation::Point;
        self
    }

    /// A `strftime` format, such as `%d/%m/%Y`, of dates and times that are written as text. Given
    /// several times, the first that fits counts.
    pub fn date_format(mut self, format: &str) -> Self {
        self.rules.date_formats.push(format.to_owned());
        self
    }

    /// A text, such as `NA`, that an `Option` reads as `None`, as it does an empty cell.
    pub fn null_value(mut self, text: &str) -> Self {
        self.rules.null_values.push(text.to_owned());
        self
    }
}
