//! An output's `key=value` folders. They are matched by value, since each tool spells one its own way.

use std::collections::{BTreeMap, BTreeSet};

use wisk_abi::data::{Save, SaveMode, find_column, hive};
use wisk_abi::{Fault, FaultCode};

use crate::commit::Replaced;
use crate::error::{AtPath, Result, misuse};
use crate::roots::Place;
use crate::store::Kind;
use crate::{Meter, path};

/// Room in a key for the name of a part.
const NAME_BYTES: usize = 64;

/// The values of a save's keys, outermost first, or of the first few.
pub(super) type Partition = Vec<Option<String>>;

/// A save's keys, and the partitions that it names.
pub(super) struct Partitioning {
    keys: Vec<String>,
    named: Option<BTreeSet<Partition>>,
}

/// Where a save's partitions lie in what is there now.
pub(super) struct Layout<'a> {
    keys: &'a [String],
    /// The innermost name of each folder that is there, by its partition after [`merge_null_like`].
    existing: BTreeMap<Partition, String>,
    pub replaced: Replaced,
}

/// The partitions that may share a folder become equal.
fn merge_null_like(partition: &[Option<String>]) -> Partition {
    let merge =
        |value: &Option<String>| value.clone().filter(|text| !hive::is_null_like(Some(text)));
    partition.iter().map(merge).collect()
}

fn is_within(partition: &[Option<String>], outer: &BTreeSet<Partition>) -> bool {
    (1..=partition.len()).any(|keys| outer.contains(&partition[..keys]))
}

fn values(path: &str) -> Partition {
    hive::folder_values(path).into_iter().map(|(_, value)| value).collect()
}

/// Spark misreads any escape beyond ASCII, which other tools write, as wisk 0.1.0 did. DuckDB finds
/// no key in a name with a bare `?`, which Polars writes.
fn is_portable(name: &str) -> bool {
    let is_high = |rest: &str| rest.starts_with(|digit: char| digit.to_digit(16) >= Some(8));
    !name.contains('?') && !name.split('%').skip(1).any(is_high)
}

impl Partitioning {
    pub fn new(save: &Save) -> Result<Self> {
        let mut partitioning = Self { keys: save.partition_by.clone(), named: None };
        if let Some(folders) = &save.replaced_partitions {
            let named = folders.iter().map(|folder| partitioning.parse(folder));
            let named = named.collect::<Result<BTreeSet<_>>>()?;
            if save.mode != SaveMode::OverwritePartitions || named.contains(&Vec::new()) {
                return Err(misuse("the partitions to replace do not fit the save"));
            }
            partitioning.named = Some(named);
        }
        Ok(partitioning)
    }

    /// A guest's `folder` must be the first keys with one value each, spelled as the ABI says.
    fn parse(&self, folder: &str) -> Result<Partition> {
        let (partition, mut expected) = (values(folder), String::new());
        for (key, value) in self.keys.iter().zip(&partition) {
            hive::push_folder(&mut expected, key, value.as_deref());
        }
        if expected != folder {
            let shown: String = folder.chars().take(200).collect();
            return Err(misuse(format!("{shown:?} is not a folder of this output")));
        }
        Ok(partition)
    }

    /// The partition that a guest's records are for, if the save can take them.
    pub fn check_folder(&self, target: &Place, folder: &str) -> Result<Partition> {
        let partition = self.parse(folder)?;
        if partition.len() != self.keys.len() {
            return Err(misuse(format!("{folder:?} lacks a key of this output")));
        }
        let stored = Layout::new(&self.keys).folder(&partition);
        let shown = || stored.chars().take(80).collect::<String>();
        let too_long = target.key.len() + stored.len() + NAME_BYTES > 1024;
        if too_long || stored.split('/').any(|name| name.len() > 255) {
            let message = format!(
                "`{}` cannot have the folder `{}…`: once escaped, a name may have 255 bytes and a path 960",
                target.path,
                shown()
            );
            return Err(Fault::new(FaultCode::InvalidPath, message));
        }
        if self.named.as_ref().is_some_and(|named| !is_within(&partition, named)) {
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
        target: &Place,
        mode: SaveMode,
        written: &BTreeSet<Partition>,
        meter: &dyn Meter,
    ) -> Result<Layout<'_>> {
        let mut layout = Layout::new(&self.keys);
        let replaced = match mode {
            SaveMode::Overwrite => {
                layout.replaced.folders.insert(String::new());
                return Ok(layout);
            }
            SaveMode::OverwritePartitions => self.named.as_ref().unwrap_or(written),
            SaveMode::ErrorIfExists | SaveMode::Append => &BTreeSet::new(),
        };
        let merged: BTreeSet<Partition> = replaced.iter().map(|it| merge_null_like(it)).collect();
        let mut wanted = BTreeSet::new();
        for partition in written.iter().chain(replaced) {
            wanted.extend((1..=partition.len()).map(|keys| merge_null_like(&partition[..keys])));
        }

        let mut unlisted = vec![(String::new(), Partition::new())];
        while let Some((folder, outer)) = unlisted.pop() {
            let Some(key) = self.keys.get(outer.len()) else { continue };
            meter.check()?;
            let place = target.join(&folder);
            let mut children = place.root.store.list(&place.key).at(&place.path)?;
            children.sort_unstable_by(|left, right| left.0.cmp(&right.0));
            for (name, stat) in children {
                let Some((found, value)) = hive::folder_values(&format!("{name}/")).pop() else {
                    continue;
                };
                let partition = merge_null_like(&[&outer[..], &[value]].concat());
                if find_column(key, &[found]) != Ok(Some(0)) || !wanted.contains(&partition) {
                    continue;
                }
                let inner = path::join(&folder, &name);
                if stat.kind != Kind::Folder {
                    let message = format!("`{}` is a file or a link", target.join(&inner).path);
                    return Err(Fault::new(FaultCode::PathConflict, message));
                }
                let is_replaced = is_within(&partition, &merged);
                if merged.contains(&partition) {
                    layout.replace(target, &inner, &partition, replaced, meter)?;
                }
                // So that the tool that made the folder still finds it.
                if partition[outer.len()].is_some() && (is_portable(&name) || !is_replaced) {
                    layout.existing.entry(partition.clone()).or_insert(name);
                }
                unlisted.push((inner, partition));
            }
        }
        Ok(layout)
    }
}

impl<'a> Layout<'a> {
    fn new(keys: &'a [String]) -> Self {
        Self { keys, existing: BTreeMap::new(), replaced: Replaced::default() }
    }

    /// From the output's folder.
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
        target: &Place,
        folder: &str,
        merged: &Partition,
        replaced: &BTreeSet<Partition>,
        meter: &dyn Meter,
    ) -> Result<()> {
        let (mut files, mut is_shared) = (Vec::new(), false);
        let mut unlisted = Vec::from_iter(merged.contains(&None).then(|| folder.to_owned()));
        while let Some(inner) = unlisted.pop() {
            meter.check()?;
            let place = target.join(&inner);
            for (name, stat) in place.root.store.list(&place.key).at(&place.path)? {
                let child = path::join(&inner, &name);
                match stat.kind {
                    _ if path::is_skipped(&name) => {}
                    Kind::Folder => unlisted.push(child),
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
