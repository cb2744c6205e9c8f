//! A record's cells, as the values of a Rust type's fields.

use std::borrow::Cow;

use serde::de::{DeserializeOwned, DeserializeSeed};
use wisk_abi::data::DataType;

use crate::io::bad::Problem;
use crate::io::binding::{Binding, Cells};
use crate::io::convert::{Converter, Folders, Rare, Rules, Scalar};
use crate::io::filter::RowFilter;

/// How one file's rows fill one Rust type.
pub(super) struct RowLayout {
    /// The header, then the keys of `key=value` folders.
    names: Vec<String>,
    binding: Binding,
    folders: Folders,
    rules: Rules,
}

impl RowLayout {
    pub fn new(
        mut names: Vec<String>,
        path: &str,
        wanted: &DataType,
        rules: Rules,
    ) -> Result<Self, String> {
        let (width, folders) = (names.len(), Folders::of(path, &names, &rules));
        names.extend(folders.keys.iter().cloned());
        Ok(Self { binding: Binding::new(&names, width, wanted)?, names, folders, rules })
    }

    #[inline]
    pub fn read<T: DeserializeOwned>(&self, cells: &[Cow<str>]) -> Result<T, Problem> {
        self.binding.read(RowCells { cells, layout: self })
    }

    #[inline(always)]
    pub fn keeps(&self, cells: &[Cow<str>], filter: &RowFilter) -> Result<bool, Problem> {
        if filter.is_empty() {
            Ok(true)
        } else {
            filter.keeps(&|index| Ok(scalar(&cells[index])), &self.rules)
        }
    }

    /// Whether the header is a valid tuple although some field is no text.
    pub fn header_fits<T: DeserializeOwned>(&self, wanted: &DataType) -> bool {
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

    /// Adds the header to the complaint that it lacks a column.
    #[cold]
    pub fn explain(&self, problem: Problem) -> Problem {
        problem.if_column_is_missing(|| format!("the header has {:?}", self.names))
    }

    #[inline(never)]
    fn read_folder<'de, S: DeserializeSeed<'de>>(
        &self,
        index: usize,
        seed: S,
    ) -> Result<S::Value, Problem> {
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
struct RowCells<'a> {
    cells: &'a [Cow<'a, str>],
    layout: &'a RowLayout,
}

impl<'de> Cells<'de> for RowCells<'de> {
    #[inline(always)]
    fn read<S: DeserializeSeed<'de>>(self, index: usize, seed: S) -> Result<S::Value, Problem> {
        let Self { cells, layout } = self;
        let value = match cells.get(index) {
            Some(cell) => {
                let value = scalar(cell);
                seed.deserialize(Converter { value, rules: &layout.rules })
            }
            None => layout.read_folder(index - cells.len(), seed),
        };
        value.map_err(|problem| problem.in_column(&layout.names[index]))
    }
}

/// A type of its own, for the reason that [`Rare`] is.
#[derive(Clone, Copy)]
struct HeaderCells<'a> {
    header: &'a [String],
    layout: &'a RowLayout,
}

impl<'de> Cells<'de> for HeaderCells<'de> {
    fn read<S: DeserializeSeed<'de>>(self, index: usize, seed: S) -> Result<S::Value, Problem> {
        let Some(text) = self.header.get(index) else {
            return self.layout.read_folder(index - self.header.len(), seed);
        };
        let value = Scalar::Cell { text, is_quoted: false };
        seed.deserialize(Rare(Converter { value, rules: &self.layout.rules }))
    }
}
