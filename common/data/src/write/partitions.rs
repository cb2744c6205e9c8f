//! An output's `key=value` folders. They are matched by value, since each tool spells one its own
//! way.

use std::collections::{BTreeMap, BTreeSet};

use wisk_abi::data::{Save, SaveMode, find_column, hive};
use wisk_abi::{Fault, FaultCode};

use crate::commit::ReplacedPaths;
use crate::error::{AtPath, Result, abi_misuse};
use crate::roots::ResolvedPath;
use crate::store::FileType;
use crate::{ResourceMeter, path};

/// The bytes of a key that are set aside for a part's name.
const PART_NAME_BYTES: usize = 64;

/// The values of a save's keys, outermost first, or of the first few.
pub(super) type PartitionValues = Vec<Option<String>>;

/// A save's partition keys, and the partitions that it replaces by name.
pub(super) struct Partitioning {
    keys: Vec<String>,
    replaced_by_name: Option<BTreeSet<PartitionValues>>,
}

/// Which existing folders a save's partitions go into, and which paths the save replaces.
pub(super) struct PartitionLayout<'a> {
    keys: &'a [String],
    /// The innermost name of each folder that is there, by its partition after [`merge_null_like`].
    existing: BTreeMap<PartitionValues, String>,
    pub replaced: ReplacedPaths,
}

/// Maps null-like values to null, so that partitions that may share a folder compare equal.
fn merge_null_like(partition: &[Option<String>]) -> PartitionValues {
    let merge =
        |value: &Option<String>| value.clone().filter(|text| !hive::is_null_like(Some(text)));
    partition.iter().map(merge).collect()
}

fn is_within(partition: &[Option<String>], outer: &BTreeSet<PartitionValues>) -> bool {
    (1..=partition.len()).any(|keys| outer.contains(&partition[..keys]))
}

fn values(path: &str) -> PartitionValues {
    hive::folder_values(path).into_iter().map(|(_, value)| value).collect()
}

/// Whether all tools read this folder name. Spark misreads any escape beyond ASCII, which other
/// tools write, as wisk 0.1.0 did. DuckDB finds no key in a name with a bare `?`, which Polars
/// writes.
fn is_portable(name: &str) -> bool {
    let is_high = |rest: &str| rest.starts_with(|digit: char| digit.to_digit(16) >= Some(8));
    !name.contains('?') && !name.split('%').skip(1).any(is_high)
}

impl Partitioning {
    pub fn new(save: &Save) -> Result<Self> {
        let mut partitioning = Self { keys: save.partition_by.clone(), replaced_by_name: None };
        if let Some(folders) = &save.replaced_partitions {
            let named = folders.iter().map(|folder| partitioning.parse(folder));
            let named = named.collect::<Result<BTreeSet<_>>>()?;
            if save.mode != SaveMode::OverwritePartitions || named.contains(&Vec::new()) {
                return Err(abi_misuse("the partitions to replace do not fit the save"));
            }
            partitioning.replaced_by_name = Some(named);
        }
        Ok(partitioning)
    }

    /// Parses a guest's `folder`, which must give values to the first keys in order, spelled as the
    /// ABI says.
    fn parse(&self, folder: &str) -> Result<PartitionValues> {
        let (partition, mut expected) = (values(folder), String::new());
        for (key, value) in self.keys.iter().zip(&partition) {
            hive::push_folder(&mut expected, key, value.as_deref());
        }
        if expected != folder {
            let shown: String = folder.chars().take(200).collect();
            return Err(abi_misuse(format!("{shown:?} is not a folder of this output")));
        }
        Ok(partition)
    }

    /// Checks that the save may write to a guest's `folder`, and returns that folder's partition.
    pub fn check_folder(&self, target: &ResolvedPath, folder: &str) -> Result<PartitionValues> {
        let partition = self.parse(folder)?;
        if partition.len() != self.keys.len() {
            return Err(abi_misuse(format!("{folder:?} lacks a key of this output")));
        }
        let stored = PartitionLayout::new(&self.keys).folder(&partition);
        let shown = || stored.chars().take(80).collect::<String>();
        let too_long = target.key.len() + stored.len() + PART_NAME_BYTES > 1024;
        if too_long || stored.split('/').any(|name| name.len() > 255) {
            let message = format!(
                "`{}` cannot have the folder `{}…`: once escaped, a name may have 255 bytes and a path 960",
                target.path,
                shown()
            );
            return Err(Fault::new(FaultCode::InvalidPath, message));
        }
        if self.replaced_by_name.as_ref().is_some_and(|named| !is_within(&partition, named)) {
            let message = format!(
                "a record of `{}` belongs in `{}`, which `replace_partitions` does not name",
                target.path,
                shown()
            );
            return Err(Fault::new(FaultCode::BadRecord, message));
        }
        Ok(partition)
    }

    /// Finds the folders of the partitions that are `written`, and of those that are replaced.
    pub fn layout(
        &self,
        target: &ResolvedPath,
        mode: SaveMode,
        written: &BTreeSet<PartitionValues>,
        meter: &dyn ResourceMeter,
    ) -> Result<PartitionLayout<'_>> {
        let mut layout = PartitionLayout::new(&self.keys);
        let replaced = match mode {
            SaveMode::Overwrite => {
                layout.replaced.folders.insert(String::new());
                return Ok(layout);
            }
            SaveMode::OverwritePartitions => self.replaced_by_name.as_ref().unwrap_or(written),
            SaveMode::ErrorIfExists | SaveMode::Append => &BTreeSet::new(),
        };
        let merged: BTreeSet<PartitionValues> =
            replaced.iter().map(|it| merge_null_like(it)).collect();
        let mut wanted = BTreeSet::new();
        for partition in written.iter().chain(replaced) {
            wanted.extend((1..=partition.len()).map(|keys| merge_null_like(&partition[..keys])));
        }

        let mut unlisted = vec![(String::new(), PartitionValues::new())];
        while let Some((folder, outer)) = unlisted.pop() {
            let Some(key) = self.keys.get(outer.len()) else { continue };
            meter.check()?;
            let resolved = target.join(&folder);
            let mut children = resolved.root.store.list(&resolved.key).at(&resolved.path)?;
            children.sort_unstable_by(|left, right| left.0.cmp(&right.0));
            for (name, stat) in children {
                let Some((found, value)) = hive::folder_values(&format!("{name}/")).pop() else {
                    continue;
                };
                let partition = merge_null_like(&[&outer[..], &[value]].concat());
                if find_column(key, &[found]) != Ok(Some(0)) || !wanted.contains(&partition) {
                    continue;
                }
                let relative = path::join(&folder, &name);
                if stat.kind != FileType::Folder {
                    let message = format!("`{}` is a file or a link", target.join(&relative).path);
                    return Err(Fault::new(FaultCode::PathConflict, message));
                }
                let is_replaced = is_within(&partition, &merged);
                if merged.contains(&partition) {
                    layout.replace(target, &relative, &partition, replaced, meter)?;
                }
                // Keep the existing spelling, so that the tool that made the folder still finds it.
                if partition[outer.len()].is_some() && (is_portable(&name) || !is_replaced) {
                    layout.existing.entry(partition.clone()).or_insert(name);
                }
                unlisted.push((relative, partition));
            }
        }
        Ok(layout)
    }
}

impl<'a> PartitionLayout<'a> {
    fn new(keys: &'a [String]) -> Self {
        Self { keys, existing: BTreeMap::new(), replaced: ReplacedPaths::default() }
    }

    /// The partition's folder, relative to the output's folder.
    pub fn folder(&self, partition: &[Option<String>]) -> String {
        let merged = merge_null_like(partition);
        let name = |(level, (key, value)): (usize, (&String, &Option<String>))| {
            let existing = self.existing.get(&merged[..=level]).cloned();
            existing.unwrap_or_else(|| hive::folder_name(key, value.as_deref()))
        };
        self.keys.iter().zip(partition).enumerate().map(name).collect::<Vec<_>>().join("/")
    }

    /// Replaces `folder`, or only some of its files if it also holds a partition that stays.
    fn replace(
        &mut self,
        target: &ResolvedPath,
        folder: &str,
        merged: &PartitionValues,
        replaced: &BTreeSet<PartitionValues>,
        meter: &dyn ResourceMeter,
    ) -> Result<()> {
        let (mut files, mut is_shared) = (Vec::new(), false);
        let mut unlisted = Vec::from_iter(merged.contains(&None).then(|| folder.to_owned()));
        while let Some(relative) = unlisted.pop() {
            meter.check()?;
            let resolved = target.join(&relative);
            for (name, stat) in resolved.root.store.list(&resolved.key).at(&resolved.path)? {
                let child = path::join(&relative, &name);
                match stat.kind {
                    _ if path::is_ignored_name(&name) => {}
                    FileType::Folder => unlisted.push(child),
                    _ if is_within(&values(&child), replaced) => files.push(child),
                    _ => is_shared = true,
                }
            }
        }
        if is_shared {
            self.replaced.files.extend(files);
        } else {
            self.replaced.folders.insert(folder.to_owned());
        }
        Ok(())
    }
}
