//! The files that a driver says its tasks staged, checked against the staging area.

use std::collections::HashMap;

use serde_json::Value;
use wisk_abi::Fault;
use wisk_abi::data::{InputFile, Save, StagedFile, code};

use super::partitions::{Partition, Partitioning};
use super::sample::Sample;
use crate::commit::staging_folder;
use crate::error::{AtPath, Result, misuse};
use crate::find::{MAX_FILES, too_many_files};
use crate::read::Input;
use crate::roots::Place;
use crate::{Caller, path};

pub(super) struct StagedOutput {
    /// For each of the RDD's partitions, each file's staged name and the values of its folders.
    pub parts: Vec<Vec<(String, Partition)>>,
    /// One of the files, to show the columns.
    pub example: Option<Input>,
    pub records: u64,
    pub bytes: u64,
    pub sample: Vec<Value>,
}

impl StagedOutput {
    pub fn new(
        caller: &Caller,
        save: &Save,
        target: &Place,
        parts: Vec<Vec<StagedFile>>,
    ) -> Result<Self> {
        if parts.iter().map(Vec::len).sum::<usize>() > MAX_FILES {
            return Err(too_many_files(&target.path));
        }
        let (staging, partitioning) = (staging_folder(&caller.staging)?, Partitioning::new(save)?);
        let listing = target.root.store.list(&staging).at(&target.path)?;
        let mut staged: HashMap<_, _> = listing.into_iter().collect();
        let mut output =
            Self { parts: Vec::new(), example: None, records: 0, bytes: 0, sample: Vec::new() };
        let mut sample = Sample::default();
        for files in parts {
            caller.meter.check()?;
            let mut part = Vec::new();
            for StagedFile { name, folder, records } in files {
                let partition = partitioning.check_folder(target, &folder)?;
                if !name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-') {
                    return Err(misuse(format!("no task stages a file named {name:?}")));
                }
                let stat = staged.remove(&name).ok_or_else(|| missing(target))?;
                output.records = output.records.saturating_add(records);
                output.bytes += stat.size;
                // The path gives a reader the folders' values and the compression.
                let input = || Input {
                    place: Place { key: path::join(&staging, &name), ..target.clone() },
                    file: InputFile {
                        path: format!("{folder}part{}", super::names::extension(save)),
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

    pub fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.parts.iter().flatten().map(|(_, partition)| partition)
    }
}

fn missing(target: &Place) -> Fault {
    let message = format!(
        "a part of `{}` is missing from the staging area; every worker must see the same data root",
        target.path
    );
    Fault::new(code::NOT_FOUND, message)
}
