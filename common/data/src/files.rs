//! Single files and folders, as the HTTP API and a driver see them.

use std::io::{Read, Write};

use wisk_abi::data::{Entry, EntryKind};
use wisk_abi::{Fault, FaultCode};

use crate::error::{AtPath, Result};
use crate::roots::{Place, STAGING};
use crate::store::{Kind, NewFile, Stat};
use crate::{Roots, commit, memory, path};

const UPLOAD_PREFIX: &str = ".upload-";
/// An upload that has not grown for this long belonged to a process that died.
const ABANDONED_MILLIS: i64 = 24 * 3600 * 1000;

/// One version of a file.
pub struct Download {
    pub size: u64,
    /// Fails if the file changes.
    pub reader: Box<dyn Read + Send>,
}

/// A file on its way in. It appears whole when finished, and leaves nothing if dropped.
pub struct Upload {
    place: Place,
    file: Box<dyn NewFile>,
    durable: bool,
}

fn entry(path: String, stat: &Stat) -> Entry {
    let kind = if stat.kind == Kind::Folder { EntryKind::Folder } else { EntryKind::File };
    Entry {
        name: path::split(&path).1.to_owned(),
        path,
        kind,
        size: stat.size,
        modified: stat.modified,
    }
}

fn conflict(path: &str, reason: &str) -> Fault {
    Fault::new(FaultCode::PathConflict, format!("`{path}` {reason}"))
}

impl Roots {
    /// What is at `path`, if anything.
    pub fn stat(&self, path: &str) -> Result<Option<Entry>, Fault> {
        let place = self.place(path)?;
        Ok(place.stat()?.map(|stat| entry(place.path, &stat)))
    }

    /// What a folder holds, sorted by name, or a file alone. Links that lead out of reach are left out.
    pub fn list(&self, path: &str) -> Result<Vec<Entry>, Fault> {
        let folder = self.place(path)?;
        let stat = folder.existing()?;
        if stat.kind == Kind::File {
            return Ok(vec![entry(folder.path, &stat)]);
        }
        let children = self.children(&folder)?.into_iter();
        let followed = children.filter_map(|(name, stat)| self.follow(&folder, &name, stat).ok());
        let mut entries: Vec<_> = followed.map(|(place, stat)| entry(place.path, &stat)).collect();
        if folder.path.is_empty() {
            entries.extend(self.mount_names().map(|name| entry(name.to_owned(), &Stat::FOLDER)));
            entries.sort_by(|left, right| left.name.cmp(&right.name));
        }
        Ok(entries)
    }

    /// `None` for a folder.
    pub fn download(&self, path: &str) -> Result<Option<Download>, Fault> {
        let place = self.place(path)?;
        let Stat { kind: Kind::File, size, version, .. } = place.existing()? else {
            return Ok(None);
        };
        let reader = place.root.store.read(&place.key, &version, 0..size).at(path)?;
        Ok(Some(Download { size, reader }))
    }

    /// Replaces any file at `path`, and makes the folders above it.
    pub fn upload(&self, path: &str) -> Result<Upload, Fault> {
        let place = self.writable_place(path)?;
        if path.ends_with('/') || place.stat()?.is_some_and(|stat| stat.kind == Kind::Folder) {
            return Err(conflict(path, "is a folder; name a file in it"));
        }
        place.existing_parent()?;
        let store = &place.root.store;
        let long_ago = Some(self.clock.now().as_millis() as i64 - ABANDONED_MILLIS);
        let abandoned: Vec<String> = (store.list(STAGING).at(path)?.iter())
            .filter(|(name, stat)| name.starts_with(UPLOAD_PREFIX) && stat.modified < long_ago)
            .map(|(name, _)| path::join(STAGING, name))
            .collect();
        store.delete(&abandoned).at(path)?;
        let scratch = format!("{STAGING}/{UPLOAD_PREFIX}{:016x}", self.clock.random());
        let file = store.create(&place.key, &scratch).at(path)?;
        Ok(Upload { place, file, durable: self.durable })
    }

    /// Removes a file, a link or an empty folder; with `recursive`, a folder and all that it holds.
    pub fn remove(&self, path: &str, recursive: bool) -> Result<(), Fault> {
        let place = self.writable_place(path)?;
        // A save would otherwise go on filling the folder. One that cannot finish must not keep the
        // folder from being removed, since that is how it is given up.
        let _ = commit::finish_commits_at(self, &place, &memory::unmetered());
        let is_folder = place.existing()?.kind == Kind::Folder;
        if is_folder && !recursive && !self.children(&place)?.is_empty() {
            return Err(conflict(
                path,
                "is a folder that is not empty; ask for a recursive removal",
            ));
        }
        // By its name in its folder, so that a link goes and what it leads to stays.
        let (folder, name) = path::split(&place.path);
        place.root.store.remove(&path::join(&self.place(folder)?.key, name)).at(path)
    }
}

impl Upload {
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.file.write_all(bytes).at(&self.place.path)
    }

    pub fn finish(self) -> Result<Entry, Fault> {
        let Self { place, mut file, durable } = self;
        file.finish(durable).at(&place.path)?;
        if durable {
            place.root.store.sync(path::split(&place.key).0).at(&place.path)?;
        }
        place.root.store.prune(STAGING);
        let stat = place.existing()?;
        Ok(entry(place.path, &stat))
    }
}
