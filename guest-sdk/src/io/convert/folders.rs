//! The values of a file's `key=value` folders.

use std::borrow::Cow;

use wisk_abi::data::{find_column, hive};

use super::{ColdConverter, ConversionRules, Converter, NumberNotation, Scalar};

/// The `key=value` folders of a file, which count as its columns.
#[derive(Default)]
pub(in crate::io) struct FolderValues {
    pub keys: Vec<String>,
    values: Vec<Option<String>>,
    rules: ConversionRules,
}

impl FolderValues {
    /// The folders in `path` whose keys are not among the file's own `columns`.
    pub fn from_path(path: &str, columns: &[impl AsRef<str>], rules: &ConversionRules) -> Self {
        let mut folders = hive::folder_values(path);
        folders.retain(|(key, _)| find_column(key, columns) == Ok(None));
        Self::new(folders, rules)
    }

    pub fn new(folders: Vec<(String, Option<String>)>, rules: &ConversionRules) -> Self {
        let (keys, values) = folders.into_iter().unzip();
        // Programs name these folders, and none writes a decimal comma.
        Self {
            keys,
            values,
            rules: ConversionRules { notation: NumberNotation::Point, ..rules.clone() },
        }
    }

    /// The text is a copy, since a record may borrow only from its own line.
    pub fn value<'de>(&self, index: usize) -> ColdConverter<'de, '_> {
        let value = self.values[index].clone().map(Cow::from).map_or(Scalar::Null, Scalar::Text);
        ColdConverter(Converter { value, rules: &self.rules })
    }
}
