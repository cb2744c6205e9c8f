//! Saves, and what applying them one after another must give.

use std::collections::{BTreeMap, BTreeSet};

use super::scheduler::Random;
use super::*;
use crate::path;
use crate::store::FileType;

/// Paths that are equal to, inside, above and unrelated to each other.
pub const PATHS: [&str; 8] = ["t", "t", "t", "t", "t/k=1", "t/k=2", "t/k=1/in", "u/v"];
const FOLDERS: [&str; 3] = ["k=1/", "k=2/", "k=3/"];

pub struct PlannedSave {
    pub name: String,
    pub save: Save,
    /// For each part, each record's folder and its text, which no other record has.
    parts: Vec<Vec<(&'static str, String)>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    /// Each folder's records, in the order of its files' names.
    pub records: BTreeMap<String, Vec<String>>,
    pub markers: BTreeSet<String>,
}

impl PlannedSave {
    pub fn random(name: String, random: &mut Random) -> Self {
        use SaveMode::*;
        let modes = [ErrorIfExists, Overwrite, Overwrite, Append, Append, OverwritePartitions];
        let mode = random.pick(&[&modes[..], &[OverwritePartitions]].concat());
        let has_keys = mode == OverwritePartitions || random.below(2) == 0;
        let mut save = text_output(random.pick(&PATHS), mode, &["k"][..usize::from(has_keys)]);
        let mut folders = if has_keys { &FOLDERS[..] } else { &[""] };
        if mode == OverwritePartitions && random.below(2) == 0 {
            folders = &FOLDERS[..2];
            save.replaced_partitions = Some(folders.iter().map(|&it| it.to_owned()).collect());
        }
        let part = |number| {
            let records = if has_keys { random.below(3) } else { 1 };
            (0..records).map(|n| (random.pick(folders), format!("{name}.{number}.{n}\n"))).collect()
        };
        let parts = (0..2).map(part).collect();
        Self { name, save, parts }
    }

    pub fn run(&self, driver: &mut TestSandbox) -> Result<bool> {
        let parts: Vec<Vec<(&str, &[u8])>> = (self.parts.iter())
            .map(|part| part.iter().map(|(folder, text)| (*folder, text.as_bytes())).collect())
            .collect();
        driver.save(&self.save, &parts.iter().map(Vec::as_slice).collect::<Vec<_>>())
    }
}

impl Contents {
    /// All that is stored outside the staging area.
    pub fn from_store(store: &dyn FileStore) -> Self {
        let (mut contents, mut folders) = (Self::default(), vec![String::new()]);
        while let Some(folder) = folders.pop() {
            let mut children = store.list(&folder).unwrap();
            assert!(folder.is_empty() || !children.is_empty(), "`{folder}` is empty");
            children.sort_by(|left, right| left.0.cmp(&right.0));
            for (name, stat) in children.into_iter().filter(|(name, _)| !name.starts_with('.')) {
                let key = path::join(&folder, &name);
                match stat.kind {
                    FileType::Folder => folders.push(key),
                    _ if name == "_SUCCESS" => drop(contents.markers.insert(key)),
                    _ => contents.add_file(&key, &store.read_whole(&key).unwrap().unwrap()),
                }
            }
        }
        contents
    }

    pub fn add_file(&mut self, key: &str, content: &[u8]) {
        let records = self.records.entry(path::split(key).0.to_owned()).or_default();
        records.extend(str::from_utf8(content).unwrap().split_inclusive('\n').map(str::to_owned));
    }

    pub fn records_in(&self, folder: &str) -> BTreeMap<String, Vec<String>> {
        let inside =
            self.records.iter().filter(|(key, _)| path::strip_folder(key, folder).is_some());
        inside.map(|(key, records)| (key.clone(), records.clone())).collect()
    }

    pub fn apply(&mut self, PlannedSave { name, save, parts }: &PlannedSave) {
        let at = |folder: &str| path::join(&save.path, folder.trim_end_matches('/'));
        let written = parts.iter().flatten();
        let replaced: Vec<String> = match (save.mode, &save.replaced_partitions) {
            (SaveMode::Overwrite, _) => vec![at("")],
            (SaveMode::OverwritePartitions, Some(named)) => named.iter().map(|it| at(it)).collect(),
            (SaveMode::OverwritePartitions, None) => written.clone().map(|it| at(it.0)).collect(),
            (SaveMode::Append, _) => Vec::new(),
            (SaveMode::ErrorIfExists, _) => {
                assert!(self.records_in(&save.path).is_empty(), "{name} found its folder free");
                Vec::new()
            }
        };
        let stays =
            |key: &String| replaced.iter().all(|folder| path::strip_folder(key, folder).is_none());
        self.records.retain(|key, _| stays(key));
        self.markers.retain(stays);
        for (folder, text) in written {
            self.records.entry(at(folder)).or_default().push(text.clone());
        }
        self.markers.insert(at("_SUCCESS"));
    }
}
