//! Whether a save's columns fit the table that it adds to.

mod difference;
#[cfg(feature = "parquet")]
mod parquet;

use std::collections::HashSet;
use std::sync::Arc;

use wisk_abi::data::{
    Decoding, Format, Framing, InputFile, POSITION_BYTES, Save, find_column, hive,
};
use wisk_abi::{Fault, FaultCode};

use self::difference::SchemaDifference;
use crate::commit::ReplacedPaths;
use crate::error::{AtPath, Result};
use crate::meter::Reservation;
use crate::read::{self, MeteredInput};
use crate::roots::ResolvedPath;
use crate::store::FileType;
use crate::{ResourceMeter, path};

/// Reading every footer of a large table would take longer than most saves.
const MAX_FILES_COMPARED: usize = 32;
const HEADER_BYTES: usize = 1 << 20;

/// Compares `example`, one of the new files, with those that are not `replaced`.
pub(super) fn check(
    save: &Save,
    target: &ResolvedPath,
    example: &MeteredInput,
    replaced: &ReplacedPaths,
    meter: &Arc<dyn ResourceMeter>,
) -> Result<()> {
    let is_table = matches!(save.format, Format::Csv { .. } | Format::Parquet { .. });
    if !is_table || save.allow_schema_change || replaced.folders.contains("") {
        return Ok(());
    }
    let refuse = |reason: String| {
        let message = format!(
            "`{}` cannot be added to: {reason}; to save it regardless, use `allow_schema_change()`",
            target.path
        );
        Err(Fault::new(FaultCode::SchemaConflict, message))
    };
    let replaced_files = replaced.files.iter().map(String::as_str).collect();
    let mut sampler = FileSampler { target, replaced, replaced_files, meter, files: Vec::new() };
    sampler.add("", MAX_FILES_COMPARED)?;

    // A column that only some files have is optional, so the new ones may lack it too.
    let mut required: Option<Vec<String>> = None;
    for (relative, old) in &sampler.files {
        let difference = match compare(save, relative, old, example) {
            Err(fault) if [FaultCode::BadFile, FaultCode::RecordLimit].contains(&fault.code) => {
                return refuse(fault.message);
            }
            difference => difference?,
        };
        if let Some(reason) = difference.conflict {
            return refuse(format!("in `{}`, {reason}", old.path()));
        }
        let required = required.get_or_insert_with(|| difference.missing_columns.clone());
        required.retain(|column| difference.missing_columns.contains(column));
    }
    match required.unwrap_or_default().first() {
        Some(column) => {
            refuse(format!("its files have the column `{column}`, which this save lacks"))
        }
        None => Ok(()),
    }
}

fn compare(
    save: &Save,
    relative: &str,
    old: &MeteredInput,
    new: &MeteredInput,
) -> Result<SchemaDifference> {
    let keys: Vec<String> = hive::folder_values(relative).into_iter().map(|(key, _)| key).collect();
    let is_same = |(old, new): (&String, &String)| find_column(new, &[old]) == Ok(Some(0));
    if keys.len() != save.partition_by.len() || !keys.iter().zip(&save.partition_by).all(is_same) {
        return Ok(SchemaDifference::conflict(format!(
            "the folders' keys are {keys:?}, and this save's are {:?}",
            save.partition_by
        )));
    }
    match &save.format {
        Format::Csv { delimiter, header, .. } => {
            let [old, new] = [old, new].map(|file| first_row(file, *delimiter));
            Ok(compare_csv(old?, new?, *header))
        }
        #[cfg(feature = "parquet")]
        Format::Parquet { .. } => parquet::compare(old, new, &save.partition_by),
        _ => Ok(SchemaDifference::default()),
    }
}

/// Other tools read a folder of CSV by position, so columns can be added only at the end.
fn compare_csv(old: Vec<String>, new: Vec<String>, has_header: bool) -> SchemaDifference {
    if old.is_empty() || new.is_empty() {
        return SchemaDifference::default();
    }
    if !has_header {
        let reason = format!("a row has {} fields, and this save's have {}", old.len(), new.len());
        return SchemaDifference {
            conflict: (old.len() != new.len()).then_some(reason),
            missing_columns: vec![],
        };
    }
    match old.iter().zip(&new).enumerate().find(|(_, (old, new))| old != new) {
        Some((index, (old, new))) => SchemaDifference::conflict(format!(
            "column {} is {:?}, and this save's is {new:?}",
            index + 1,
            old.chars().take(80).collect::<String>()
        )),
        None => {
            let missing_columns = old.iter().skip(new.len()).cloned().collect();
            SchemaDifference { conflict: None, missing_columns }
        }
    }
}

fn first_row(file: &MeteredInput, delimiter: u8) -> Result<Vec<String>> {
    let _memory = Reservation::new(&file.meter, 32 * HEADER_BYTES as u64)?;
    let framing =
        Framing { delimiter: Some(delimiter), origin: 0, max_record_bytes: HEADER_BYTES as u32 };
    let mut source = read::open_text_split(file, 0..u64::MAX, &Decoding::default(), framing)?;
    let mut frame = vec![0; POSITION_BYTES + 2 * HEADER_BYTES];
    let length = source.read(&mut frame)?;
    let text = frame.get(POSITION_BYTES..length).unwrap_or_default();
    let reader =
        csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).from_reader(text);
    let row = reader.into_byte_records().flatten().next().unwrap_or_default();
    Ok(row.iter().map(|cell| String::from_utf8_lossy(cell).into_owned()).collect())
}

/// Picks files evenly from all over a table, without listing all of it.
struct FileSampler<'a> {
    target: &'a ResolvedPath,
    replaced: &'a ReplacedPaths,
    replaced_files: HashSet<&'a str>,
    meter: &'a Arc<dyn ResourceMeter>,
    /// Each with its path from the table's folder.
    files: Vec<(String, MeteredInput)>,
}

impl FileSampler<'_> {
    fn add(&mut self, folder: &str, count: usize) -> Result<()> {
        self.meter.check()?;
        let resolved = self.target.join(folder);
        path::normalize(&resolved.key)?;
        let mut children = resolved.root.store.list(&resolved.key).at(&resolved.path)?;
        children.retain(|(name, stat)| {
            let relative = path::join(folder, name);
            let is_replaced = self.replaced.folders.contains(&relative)
                || self.replaced_files.contains(&*relative);
            !path::is_ignored_name(name)
                && !is_replaced
                && (stat.kind == FileType::Folder || stat.size > 0)
        });
        children.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        let (picks, before) = (count.min(children.len()), self.files.len());
        let evenly_spaced = (0..picks).map(|pick| pick * (children.len() - 1) / (picks - 1).max(1));
        // If the picked folders hold no file that stays, fall back to any other child.
        let others = (0..children.len()).filter(|_| picks < children.len());
        for (number, index) in evenly_spaced.chain(others).enumerate() {
            if number >= picks && self.files.len() > before {
                break;
            }
            let (name, stat) = &children[index];
            let relative = path::join(folder, name);
            if stat.kind == FileType::Folder {
                self.add(&relative, count / picks)?;
            } else {
                let resolved = self.target.join(&relative);
                let (path, version) = (resolved.path.clone(), stat.version.clone());
                let file = InputFile { path, size: stat.size, version };
                self.files.push((
                    relative,
                    MeteredInput { resolved, file, meter: Arc::clone(self.meter) },
                ));
            }
        }
        Ok(())
    }
}
