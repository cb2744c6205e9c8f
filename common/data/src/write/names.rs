//! The names that staged files get in the output.

use std::collections::HashMap;

use wisk_abi::data::{Save, SaveMode, hive};

use super::format::extension;
use super::partitions::PartitionLayout;
use super::staged::StagedOutput;
use crate::error::{AtPath, Result};
use crate::roots::ResolvedPath;
use crate::store::{FileType, StoreBackend};
use crate::{ResourceMeter, path};

/// Pairs each staged file's name with its final path, relative to the output's folder.
pub(super) fn plan_moves(
    save: &Save,
    target: &ResolvedPath,
    output: &StagedOutput,
    layout: &PartitionLayout,
    commit_id: &str,
    meter: &dyn ResourceMeter,
) -> Result<Vec<(String, String)>> {
    let first = if save.mode == SaveMode::Append { next_part_number(target, meter)? } else { 0 };
    // Names of one width sort in the partitions' order.
    let width = (first + output.parts.len().saturating_sub(1) as u64).to_string().len().max(5);
    let unique = match target.root.store.backend() {
        StoreBackend::FileSystem(_) => String::new(),
        // In a bucket, a stalled publisher can still delete by name, so names must never be reused.
        StoreBackend::Bucket(_) => format!("-{commit_id}"),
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

/// One more than the highest `part-NNNNN` anywhere in the output.
fn next_part_number(target: &ResolvedPath, meter: &dyn ResourceMeter) -> Result<u64> {
    let number_after = |name: &str| {
        let digits = name.strip_prefix("part-")?.split(|c: char| !c.is_ascii_digit()).next()?;
        digits.parse::<u64>().ok().filter(|number| *number < 1 << 60).map(|number| number + 1)
    };
    let store = &target.root.store;
    if let StoreBackend::Bucket(bucket) = store.backend() {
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
            if stat.kind == FileType::Folder {
                folders.push(path::join(&folder, &name));
            }
        }
    }
    Ok(next)
}
