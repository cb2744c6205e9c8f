//! The files that a driver says its tasks staged, checked against the staging area.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use wisk_abi::data::{InputFile, Save, StagedFile};
use wisk_abi::{Fault, FaultCode};

use super::format::extension;
use super::partitions::{PartitionValues, Partitioning};
use super::sample::RecordSample;
use crate::commit::staging_folder;
use crate::error::{AtPath, Result, abi_misuse};
use crate::find::{MAX_FILES, too_many_files};
use crate::read::MeteredInput;
use crate::roots::ResolvedPath;
use crate::store::{FileStat, FileStore, STAGING_FOLDER, StoreBackend, if_present};
use crate::{SandboxIdentity, path};

pub(super) struct StagedOutput {
    /// For each of the RDD's partitions, each file's staged name and the values of its folders.
    pub parts: Vec<Vec<(String, PartitionValues)>>,
    /// One of the files, to show the columns.
    pub example: Option<MeteredInput>,
    pub records: u64,
    pub bytes: u64,
    pub sample: Vec<Value>,
}

impl StagedOutput {
    pub fn new(
        caller: &SandboxIdentity,
        save: &Save,
        target: &ResolvedPath,
        parts: Vec<Vec<StagedFile>>,
    ) -> Result<Self> {
        if parts.iter().map(Vec::len).sum::<usize>() > MAX_FILES {
            return Err(too_many_files(&target.path));
        }
        let (staging, partitioning) = (staging_folder(&caller.staging)?, Partitioning::new(save)?);
        let names = parts.iter().flatten().map(|file| file.name.as_str());
        let mut staged = adopt_staged_files(caller, &*target.root.store, names)?;
        let mut output =
            Self { parts: Vec::new(), example: None, records: 0, bytes: 0, sample: Vec::new() };
        let mut sample = RecordSample::default();
        for files in parts {
            caller.meter.check()?;
            let mut part = Vec::new();
            for StagedFile { name, folder, records } in files {
                let partition = partitioning.check_folder(target, &folder)?;
                let stat = staged.remove(&name).ok_or_else(|| missing(target))?;
                output.records = output.records.saturating_add(records);
                output.bytes += stat.size;
                // The path gives a reader the folders' values and the compression.
                let input = || MeteredInput {
                    resolved: ResolvedPath { key: path::join(&staging, &name), ..target.clone() },
                    file: InputFile {
                        path: format!("{folder}part{}", extension(save)),
                        size: stat.size,
                        version: stat.version.clone(),
                    },
                    meter: caller.meter.clone(),
                };
                output.example.get_or_insert_with(input);
                if records > 0 && !sample.is_full() {
                    sample.add(input(), &save.format)?;
                }
                part.push((name, partition));
            }
            output.parts.push(part);
        }
        output.sample = sample.records;
        Ok(output)
    }

    pub fn partitions(&self) -> impl Iterator<Item = &PartitionValues> {
        self.parts.iter().flatten().map(|(_, partition)| partition)
    }
}

/// Lists the attempt's staging folder, after moving there those of `names` that earlier attempts
/// staged. Those attempts' commits must be resolved already, so that none can still use a file.
pub(super) fn adopt_staged_files<'a>(
    caller: &SandboxIdentity,
    store: &dyn FileStore,
    names: impl Iterator<Item = &'a str>,
) -> Result<HashMap<String, FileStat>> {
    let own = staging_folder(&caller.staging)?;
    let list = |folder: &str| store.list(folder).map(HashMap::from_iter).at(STAGING_FOLDER);
    let (staged, mut missing): (HashMap<_, _>, _) = (list(&own)?, HashSet::new());
    for name in names {
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-') {
            return Err(abi_misuse(format!("no task stages a file named {name:?}")));
        }
        missing.extend(Some(name).filter(|name| !staged.contains_key(*name)));
    }
    if missing.is_empty() {
        return Ok(staged);
    }
    let mut moves = Vec::new();
    for earlier in caller.ledger.iter().flat_map(|ledger| ledger.earlier_staging()).rev() {
        let folder = staging_folder(&earlier)?;
        let found = list(&folder)?.into_keys().filter(|name| missing.remove(name.as_str()));
        moves.extend(found.map(|name| (path::join(&folder, &name), path::join(&own, &name))));
    }
    match store.backend() {
        StoreBackend::Bucket(bucket) => drop(bucket.copy(&moves).at(STAGING_FOLDER)?),
        StoreBackend::FileSystem(files) => {
            // This creates the staging folder, which a rename would not do.
            store.put(&path::join(&own, "resumed"), b"").at(STAGING_FOLDER)?;
            for (from, to) in &moves {
                caller.meter.check()?;
                if_present(files.rename(from, to)).at(STAGING_FOLDER)?;
            }
        }
    }
    list(&own)
}

fn missing(target: &ResolvedPath) -> Fault {
    let message = format!(
        "a part of `{}` is missing from the staging area; every worker must see the same data root",
        target.path
    );
    Fault::new(FaultCode::NotFound, message)
}
