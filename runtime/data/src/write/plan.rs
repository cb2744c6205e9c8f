//! From the files that a driver says its tasks staged to a manifest.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use wisk_abi::Fault;
use wisk_abi::data::{Compression, Format, InputFile, Save, SaveMode, StagedFile, code};

use super::part::check_folder;
use super::sample::Sample;
use super::{format_name, staging_folder};
use crate::access::to_json;
use crate::error::{AtPath, Result, misuse};
use crate::find::{MAX_FILES, too_many_files};
use crate::read::Input;
use crate::roots::Place;
use crate::store::Kind;
use crate::{Caller, Manifest, Meter, path};

/// [`Manifest::plan`]. Names are fixed here, before the commit, so that publishing can be repeated.
#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    /// The mount's name; empty for the data root.
    pub root: String,
    pub staging: String,
    /// The key of the output's folder.
    pub target: String,
    /// Folders, from the target, in which nothing else may stay.
    pub replaced: BTreeSet<String>,
    /// Each staged file's name, and its path from the target.
    pub moves: Vec<(String, String)>,
    pub durable: bool,
}

impl Plan {
    /// A staged file that exists from before the commit until publishing is complete.
    pub fn pending_marker(&self, ordinal: u32) -> Result<String> {
        Ok(format!("{}/pending-{ordinal}", staging_folder(&self.staging)?))
    }
}

pub(super) fn prepare(
    caller: &Caller,
    save: &Save,
    target: &Place,
    ordinal: u32,
    parts: Vec<Vec<StagedFile>>,
    durable: bool,
) -> Result<Manifest> {
    if parts.iter().map(Vec::len).sum::<usize>() > MAX_FILES {
        return Err(too_many_files(&target.path));
    }
    let store = &target.root.store;
    let staging = staging_folder(&caller.staging)?;
    let mut staged: HashMap<_, _> = store.list(&staging).at(&target.path)?.into_iter().collect();
    let first = match save.mode {
        SaveMode::Append => next_part_number(target, &target.key, &*caller.meter)?,
        _ => 0,
    };
    // Names of one width sort in the partitions' order.
    let width = (first + parts.len().saturating_sub(1) as u64).to_string().len().max(5);
    let extension = extension(save);

    let (mut moves, mut folders) = (Vec::new(), BTreeSet::new());
    let (mut records, mut bytes, mut sample) = (0_u64, 0, Sample::default());
    for (number, files) in (first..).zip(parts) {
        caller.meter.check()?;
        let mut in_folder = HashMap::new();
        for StagedFile { name, folder, records: count } in files {
            check_folder(save, target, &folder)?;
            if !name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-') {
                return Err(misuse(format!("no task stages a file named {name:?}")));
            }
            let stat = staged.remove(&name).ok_or_else(|| {
                let message = format!(
                    "a part of `{}` is missing from the staging area; every worker must see the same data root",
                    target.path
                );
                Fault::new(code::NOT_FOUND, message)
            })?;
            let repeat = *in_folder.entry(folder.clone()).and_modify(|n| *n += 1).or_insert(0_u32);
            let suffix = if repeat == 0 { String::new() } else { format!("_{repeat:06}") };
            let published = format!("{folder}part-{number:0width$}{suffix}{extension}");
            (records, bytes) = (records.saturating_add(count), bytes + stat.size);
            if count > 0 && !sample.is_full() {
                let place = Place { key: path::join(&staging, &name), ..target.clone() };
                let file =
                    InputFile { path: published.clone(), size: stat.size, version: stat.version };
                sample.add(Input { place, file, meter: caller.meter.clone() }, &save.format)?;
            }
            folders.insert(folder.trim_end_matches('/').to_owned());
            moves.push((name, published));
        }
    }

    if save.mode != SaveMode::Overwrite {
        // Nothing will clear the way, so no file or link may lie where a folder goes.
        for folder in folders.iter().filter(|folder| !folder.is_empty()) {
            caller.meter.check()?;
            let (path, key) = (path::join(&target.path, folder), path::join(&target.key, folder));
            if store.resolve(&key).at(&path)? != key {
                return Err(Fault::new(
                    code::PATH_CONFLICT,
                    format!("`{path}` is a link, or lies in one"),
                ));
            }
            Place { path, key: path::join(&key, "part"), ..target.clone() }.existing_parent()?;
        }
    }
    let replaced = match save.mode {
        SaveMode::Overwrite => BTreeSet::from([String::new()]),
        SaveMode::OverwritePartitions => folders,
        SaveMode::ErrorIfExists | SaveMode::Append => BTreeSet::new(),
    };
    let (root, key) = (target.root.name.clone(), target.key.clone());
    let plan =
        Plan { root, staging: caller.staging.clone(), target: key, replaced, moves, durable };
    store.put(&plan.pending_marker(ordinal)?, b"", true).at(&target.path)?;
    if durable {
        store.sync(&staging).at(&target.path)?;
    }
    let (path, format) = (target.path.clone(), format_name(&save.format).to_owned());
    Ok(Manifest {
        ordinal,
        path,
        format,
        records,
        bytes,
        sample: sample.records,
        plan: to_json(plan)?,
    })
}

fn extension(save: &Save) -> String {
    let compression = match save.compression {
        Compression::Gzip => ".gz",
        Compression::Zstd => ".zst",
        Compression::None | Compression::Snappy => "",
    };
    match &save.format {
        Format::Text => compression.to_owned(),
        Format::Parquet { .. } => ".parquet".to_owned(),
        format => format!(".{}{compression}", format_name(format)),
    }
}

/// One more than the highest `part-NNNNN` anywhere in a folder.
fn next_part_number(target: &Place, folder: &str, meter: &dyn Meter) -> Result<u64> {
    meter.check()?;
    let mut next = 0;
    for (name, stat) in target.root.store.list(folder).at(&target.path)? {
        let digits = name
            .strip_prefix("part-")
            .and_then(|rest| rest.split(|c: char| !c.is_ascii_digit()).next());
        let number = digits.and_then(|digits| digits.parse::<u64>().ok()).filter(|n| *n < 1 << 60);
        next = next.max(number.map_or(0, |number| number + 1));
        if stat.kind == Kind::Folder {
            next = next.max(next_part_number(target, &path::join(folder, &name), meter)?);
        }
    }
    Ok(next)
}
