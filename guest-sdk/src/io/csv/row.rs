//! A record's cells, as the values of a Rust type's fields.

use std::borrow::Cow;

use serde::de::{DeserializeOwned, DeserializeSeed};
use wisk_abi::data::DataType;

use crate::io::binding::{Binding, Cells};
use crate::io::convert::{ColdConverter, ConversionRules, Converter, FolderValues, Scalar};
use crate::io::filter::RowFilter;
use crate::io::record_error::RecordError;

/// How one file's rows fill one Rust type.
pub(super) struct CsvRowLayout {
    /// The header, then the keys of `key=value` folders.
    names: Vec<String>,
    binding: Binding,
    folders: FolderValues,
    rules: ConversionRules,
}

impl CsvRowLayout {
    pub fn new(
        mut names: Vec<String>,
        path: &str,
        wanted: &DataType,
        rules: ConversionRules,
    ) -> Result<Self, String> {
        let (width, folders) = (names.len(), FolderValues::from_path(path, &names, &rules));
        names.extend(folders.keys.iter().cloned());
        Ok(Self { binding: Binding::new(&names, width, wanted)?, names, folders, rules })
    }

    #[inline]
    pub fn read<T: DeserializeOwned>(&self, cells: &[Cow<str>]) -> Result<T, RecordError> {
        self.binding.read(CsvCells { cells, layout: self })
    }

    #[inline(always)]
    pub fn matches_row(&self, cells: &[Cow<str>], filter: &RowFilter) -> Result<bool, RecordError> {
        if filter.is_empty() {
            Ok(true)
        } else {
            filter.matches_row(&|index| Ok(scalar(&cells[index])), &self.rules)
        }
    }

    /// Whether the header parses as a record, although the tuple has a field that is not text. If
    /// so, the file probably has no header.
    pub fn header_parses_as_record<T: DeserializeOwned>(&self, wanted: &DataType) -> bool {
        let DataType::Tuple(fields) = wanted else { return false };
        let header = &self.names[..self.names.len() - self.folders.keys.len()];
        let mut types = fields.iter().take(header.len()).map(|field| &field.data_type);
        types.any(|data_type| {
            !matches!(
                data_type,
                DataType::Text | DataType::Any | DataType::Bytes | DataType::List(_)
            )
        }) && self.binding.read::<T>(HeaderCells { header, layout: self }).is_ok()
    }

    /// Adds the header's names to an error about a missing column.
    #[cold]
    pub fn add_header_to_error(&self, error: RecordError) -> RecordError {
        error.if_column_is_missing(|| format!("the header has {:?}", self.names))
    }

    #[inline(never)]
    fn read_folder<'de, S: DeserializeSeed<'de>>(
        &self,
        index: usize,
        seed: S,
    ) -> Result<S::Value, RecordError> {
        let mut folder = self.folders.value(index);
        if let Scalar::Null = folder.0.value {
            // CSV's null, which a `String` can take.
            folder.0.value = Scalar::Cell { text: "", is_quoted: false };
        }
        seed.deserialize(folder)
    }
}

#[inline(always)]
#[allow(clippy::ptr_arg, reason = "an empty cell is owned if it was quoted")]
fn scalar<'a>(cell: &'a Cow<str>) -> Scalar<'a> {
    Scalar::Cell { text: cell, is_quoted: matches!(cell, Cow::Owned(_)) }
}

#[derive(Clone, Copy)]
struct CsvCells<'a> {
    cells: &'a [Cow<'a, str>],
    layout: &'a CsvRowLayout,
}

impl<'de> Cells<'de> for CsvCells<'de> {
    #[inline(always)]
    fn read<S: DeserializeSeed<'de>>(self, index: usize, seed: S) -> Result<S::Value, RecordError> {
        let Self { cells, layout } = self;
        let value = match cells.get(index) {
            Some(cell) => {
                let value = scalar(cell);
                seed.deserialize(Converter { value, rules: &layout.rules })
            }
            None => layout.read_folder(index - cells.len(), seed),
        };
        value.map_err(|error| error.in_column(&layout.names[index]))
    }
}

/// A separate type for the same reason as [`ColdConverter`]: it keeps the hot path inlined.
#[derive(Clone, Copy)]
struct HeaderCells<'a> {
    header: &'a [String],
    layout: &'a CsvRowLayout,
}

impl<'de> Cells<'de> for HeaderCells<'de> {
    fn read<S: DeserializeSeed<'de>>(self, index: usize, seed: S) -> Result<S::Value, RecordError> {
        let Some(text) = self.header.get(index) else {
            return self.layout.read_folder(index - self.header.len(), seed);
        };
        let value = Scalar::Cell { text, is_quoted: false };
        seed.deserialize(ColdConverter(Converter { value, rules: &self.layout.rules }))
    }
}
