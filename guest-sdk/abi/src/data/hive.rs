//! `key=value` folders, as Hive, Spark, pyarrow and DuckDB name them.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Appends `key=value/`, escaped so that it is one folder whatever the value holds.
pub fn push_folder(path: &mut String, key: &str, value: Option<&str>) {
    path.extend(utf8_percent_encode(key, ESCAPED));
    path.push('=');
    match value {
        None => path.push_str(NULL),
        Some(NULL) => path.extend(utf8_percent_encode(NULL, NON_ALPHANUMERIC)),
        Some(text) => path.extend(utf8_percent_encode(text, ESCAPED)),
    }
    path.push('/');
}

/// The keys and values of the folders in a path, outermost first. Of a repeated key the innermost
/// counts.
pub fn folder_values(path: &str) -> Vec<(String, Option<String>)> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut values: Vec<(String, Option<String>)> = Vec::new();
    for (key, value) in path.rsplit('/').skip(1).filter_map(|folder| folder.split_once('=')) {
        let key = decode(key);
        if !key.is_empty() && values.iter().all(|(inner, _)| *inner != key) {
            values.push((key, (value != NULL).then(|| decode(value))));
        }
    }
    values.reverse();
    values
}
