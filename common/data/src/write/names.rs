//! The names that staged files get in the output.

use std::collections::HashMap;

use wisk_abi::data::{Compression, Format, Save, SaveMode, hive};

use super::format_name;
use super::partitions::Layout;
use super::staged::StagedOutput;
use crate::error::{AtPath, Result};
use crate::roots::Place;
use crate::store::{Backend, Kind};
use crate::{Meter, path};

/// Each staged file's name, and its path from the output's folder.
pub(super) fn moves(
    save: &Save,
    target: &Place,
    output: &StagedOutput,
    layout: &Layout,
    commit_id: &str,
    meter: &dyn Meter,
) -> Result<Vec<(String, String)>> {
    let first = if save.mode == SaveMode::Append { next_part_number(target, meter)? } else { 0 };
    // Names of one width sort in the partitions' order.
    let width = (first + output.parts.len().saturating_sub(1) as u64).to_string().len().max(5);
    let unique = match target.root.store.backend() {
        Backend::FileSystem(_) => String::new(),
        // A stalled publisher can still delete by name there.
        Backend::Bucket(_) => format!("-{commit_id}"),
    };
    let (extension, mut moves) = (extension(save), Vec::new());
    for (number, files) in (first..).zip(&output.parts) {
        let mut repeats = HashMap::new();
        for (staged, partition) in files {
            let repeat = *repeats.entry(partition).and_modify(|n| *n += 1).or_insert(0_u32);
            let repeat = if repeat == 0 { String::new() } else { format!("_{repeat:06}") };
            let tag = hive::empty_tag(partition);
            let name = format!("part-{number:0width$}{unique}{repeat}{tag}{extension}");
            let file = path::join(&layout.folder(partition), &name);
            // A name that the store refuses would stop the commit half way.
            path::normalize(&path::join(&target.key, &file))?;
            moves.push((staged.clone(), file));
        }
    }
    Ok(moves)
}

pub(super) fn extension(save: &Save) -> String {
    let compression = match save.compression {
        Compression::Gzip => ".gz",
        Compression::Zstd => ".zst",
        _ => "",
    };
    match &save.format {
        Format::Text => compression.to_owned(),
        Format::Parquet { .. } => ".parquet".to_owned(),
        format => format!(".{}{compression}", format_name(format)),
    }
}

/// One more than the highest `part-NNNNN` anywhere in the output.
fn next_part_number(target: &Place, meter: &dyn Meter) -> Result<u64> {
    let number_after = |name: &str| {
        let digits = name.strip_prefix("part-")?.split(|c: char| !c.is_ascii_digit()).next()?;
        digits.parse::<u64>().ok().filter(|number| *number < 1 << 60).map(|number| number + 1)
    };
    let store = &target.root.store;
    if let Backend::Bucket(bucket) = store.backend() {
        let keys = bucket.list_all(&target.key).at(&target.path)?;
        return Ok(keys
            .iter()
            .filter_map(|key| number_after(path::split(key).1))
            .max()
            .unwrap_or(0));
    }
    let (mut next, mut folders) = (0, vec![target.key.clone()]);
    while let Some(folder) = folders.pop() {
        meter.check()?;
        for (name, stat) in store.list(&folder).at(&target.path)? {
            next = next.max(number_after(&name).unwrap_or(0));
            if stat.kind == Kind::Folder {
                folders.push(path::join(&folder, &name));
            }
        }
    }
    Ok(next)
}
