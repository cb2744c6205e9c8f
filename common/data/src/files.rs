//! Listing, downloading, uploading and removing files, for the HTTP API and for drivers.

use std::io::{Read, Write};

use wisk_abi::data::{Entry, EntryKind};
use wisk_abi::{Fault, FaultCode};

use crate::error::{AtPath, Result};
use crate::roots::ResolvedPath;
use crate::store::{AtomicFileWriter, FileStat, FileType, STAGING_FOLDER};
use crate::{Roots, commit, meter, path};

const UPLOAD_PREFIX: &str = ".upload-";
/// An upload that has not grown for this long belonged to a process that died.
const UPLOAD_ABANDONED_AFTER_MILLIS: i64 = 24 * 3600 * 1000;

/// An open download of one version of a file.
pub struct FileDownload {
    pub size: u64,
    /// Fails if the file changes.
    pub reader: Box<dyn Read + Send>,
}

/// An upload in progress. The file appears whole when finished, and nothing remains if this is
/// dropped.
pub struct FileUpload {
    resolved: ResolvedPath,
    file: Box<dyn AtomicFileWriter>,
    durable: bool,
}

fn entry(path: String, stat: &FileStat) -> Entry {
    let kind = if stat.kind == FileType::Folder { EntryKind::Folder } else { EntryKind::File };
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
        let resolved = self.resolve_path(path)?;
        Ok(resolved.stat()?.map(|stat| entry(resolved.path, &stat)))
    }

    /// What a folder holds, sorted by name, or a file alone. Links that lead out of reach are left
    /// out.
    pub fn list(&self, path: &str) -> Result<Vec<Entry>, Fault> {
        let folder = self.resolve_path(path)?;
        let stat = folder.stat_existing()?;
        if stat.kind == FileType::File {
            return Ok(vec![entry(folder.path, &stat)]);
        }
        let children = self.children(&folder)?.into_iter();
        let followed =
            children.filter_map(|(name, stat)| self.resolve_child(&folder, &name, stat).ok());
        let mut entries: Vec<_> =
            followed.map(|(resolved, stat)| entry(resolved.path, &stat)).collect();
        if folder.path.is_empty() {
            entries
                .extend(self.mount_names().map(|name| entry(name.to_owned(), &FileStat::FOLDER)));
            entries.sort_by(|left, right| left.name.cmp(&right.name));
        }
        Ok(entries)
    }

    /// Opens a file for reading. Returns `None` for a folder.
    pub fn download(&self, path: &str) -> Result<Option<FileDownload>, Fault> {
        let resolved = self.resolve_path(path)?;
        let FileStat { kind: FileType::File, size, version, .. } = resolved.stat_existing()? else {
            return Ok(None);
        };
        let reader = resolved.root.store.read(&resolved.key, &version, 0..size).at(path)?;
        Ok(Some(FileDownload { size, reader }))
    }

    /// Replaces any file at `path`, and makes the folders above it.
    pub fn upload(&self, path: &str) -> Result<FileUpload, Fault> {
        let resolved = self.resolve_writable_path(path)?;
        if path.ends_with('/') || resolved.stat()?.is_some_and(|stat| stat.kind == FileType::Folder)
        {
            return Err(conflict(path, "is a folder; name a file in it"));
        }
        resolved.nearest_existing_parent()?;
        let store = &resolved.root.store;
        let long_ago = Some(self.clock.now().as_millis() as i64 - UPLOAD_ABANDONED_AFTER_MILLIS);
        let abandoned: Vec<String> = (store.list(STAGING_FOLDER).at(path)?.iter())
            .filter(|(name, stat)| name.starts_with(UPLOAD_PREFIX) && stat.modified < long_ago)
            .map(|(name, _)| path::join(STAGING_FOLDER, name))
            .collect();
        store.delete(&abandoned).at(path)?;
        let scratch = format!("{STAGING_FOLDER}/{UPLOAD_PREFIX}{:016x}", self.clock.random());
        let file = store.create(&resolved.key, &scratch).at(path)?;
        Ok(FileUpload { resolved, file, durable: self.durable })
    }

    /// Removes a file, a link or an empty folder; with `recursive`, a folder and all that it holds.
    pub fn remove(&self, path: &str, recursive: bool) -> Result<(), Fault> {
        let resolved = self.resolve_writable_path(path)?;
        // Finish any save first, or it would go on filling the folder. Its failure is ignored,
        // because removing the folder is how a user abandons a save that cannot finish.
        let _ = commit::finish_commits_at(self, &resolved, &meter::unmetered());
        let is_folder = resolved.stat_existing()?.kind == FileType::Folder;
        if is_folder && !recursive && !self.children(&resolved)?.is_empty() {
            return Err(conflict(
                path,
                "is a folder that is not empty; ask for a recursive removal",
            ));
        }
        // Only the parent is resolved, so that a link is removed and its target stays.
        let (folder, name) = path::split(&resolved.path);
        resolved.root.store.remove(&path::join(&self.resolve_path(folder)?.key, name)).at(path)
    }
}

impl FileUpload {
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.file.write_all(bytes).at(&self.resolved.path)
    }

    pub fn finish(self) -> Result<Entry, Fault> {
        let Self { resolved, mut file, durable } = self;
        file.finish(durable).at(&resolved.path)?;
        if durable {
            resolved.root.store.sync(path::split(&resolved.key).0).at(&resolved.path)?;
        }
        resolved.root.store.remove_if_empty(STAGING_FOLDER);
        let stat = resolved.stat_existing()?;
        Ok(entry(resolved.path, &stat))
    }
}
