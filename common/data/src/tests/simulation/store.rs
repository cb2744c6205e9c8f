//! A store as one process sees it. Each request is a step of the simulation, and so is each item of
//! a batch.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::scheduler::Process;
use crate::store::{
    AtomicFileWriter, BucketOps, FileStat, FileStore, FileSystemOps, FileType, PUT_IF_ABSENT_FILE,
    STAGING_FOLDER, StoreBackend, if_present,
};
use crate::{ResourceMeter, path};

const READ: (&str, bool) = ("reads", false);

/// What the store itself has seen of the protocol.
#[derive(Default)]
pub struct ProtocolHistory {
    /// The id and the writer of each save's commit, in order.
    pub commits: Vec<(String, usize)>,
    /// The ids of saves' commits, as opposed to those that only put `_SUCCESS` back.
    pub saves: BTreeSet<String>,
    /// For each commit, the first process to put its `_SUCCESS` in place, and where.
    pub finishers: BTreeMap<String, (usize, String)>,
    /// For each process, the commit that it looked at last.
    publishing: BTreeMap<usize, String>,
    /// Each `_SUCCESS` that a publisher deleted after its commit was finished, and whether it was
    /// that commit's own folder's.
    pub deleted_late: BTreeSet<(String, bool)>,
}

#[derive(Clone)]
pub struct ProcessStore {
    pub inner: Arc<dyn FileStore>,
    pub process: Process,
    pub protocol_history: Arc<Mutex<ProtocolHistory>>,
}

fn marker_id(key: &str) -> Option<&str> {
    Some(key.rsplit_once("success-")?.1)
}

impl ProcessStore {
    fn change<T>(
        &self,
        verb: &'static str,
        key: &str,
        request: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        self.process.step((verb, true), key, request)
    }

    fn files(&self) -> &dyn FileSystemOps {
        let StoreBackend::FileSystem(files) = self.inner.backend() else { unreachable!() };
        files
    }

    fn bucket(&self) -> &dyn BucketOps {
        let StoreBackend::Bucket(bucket) = self.inner.backend() else { unreachable!() };
        bucket
    }

    fn record_arrival(&self, from: &str, to: &str) {
        if let Some(id) = marker_id(from).filter(|_| to.ends_with("_SUCCESS")) {
            let finishers = &mut self.protocol_history.lock().unwrap().finishers;
            finishers.entry(id.to_owned()).or_insert((self.process.id, to.to_owned()));
        }
    }

    fn record_deletion(&self, key: &str) {
        let mut protocol_history = self.protocol_history.lock().unwrap();
        let commit = protocol_history.publishing.get(&self.process.id);
        if let Some((_, marker)) = commit.and_then(|id| protocol_history.finishers.get(id)).cloned()
            && key.ends_with("_SUCCESS")
        {
            protocol_history.deleted_late.insert((key.to_owned(), marker == key));
        }
    }
}

impl FileStore for ProcessStore {
    fn address(&self) -> &str {
        self.inner.address()
    }

    fn with_meter(self: Arc<Self>, _: &Arc<dyn ResourceMeter>) -> Arc<dyn FileStore> {
        self
    }

    fn read_ahead_bytes(&self) -> u64 {
        0
    }

    fn follow_links(&self, key: &str) -> io::Result<String> {
        self.inner.follow_links(key)
    }

    fn stat(&self, key: &str) -> io::Result<Option<FileStat>> {
        if let Some(id) = marker_id(key) {
            self.protocol_history.lock().unwrap().publishing.insert(self.process.id, id.to_owned());
        }
        self.process.step(READ, key, || self.inner.stat(key))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<(String, FileStat)>> {
        let mut children = self.process.step(READ, folder, || self.inner.list(folder))?;
        children.sort_by(|left, right| left.0.cmp(&right.0));
        Ok(children)
    }

    fn read(
        &self,
        key: &str,
        version: &str,
        range: Range<u64>,
    ) -> io::Result<Box<dyn Read + Send>> {
        self.process.step(READ, key, || self.inner.read(key, version, range))
    }

    fn create(&self, key: &str, scratch: &str) -> io::Result<Box<dyn AtomicFileWriter>> {
        let (key, scratch) = (key.to_owned(), scratch.to_owned());
        Ok(Box::new(ProcessFile { store: self.clone(), key, scratch, content: Vec::new() }))
    }

    fn put(&self, key: &str, content: &[u8]) -> io::Result<()> {
        self.change("writes", key, || self.inner.put(key, content))
    }

    fn put_if_absent(&self, folder: &str, content: &[u8], _: bool) -> io::Result<()> {
        let id = path::split(folder).0.rsplit_once("commit-").unwrap().1;
        self.change(if content.is_empty() { "aborts" } else { "commits" }, folder, || {
            if !content.is_empty()
                && self.protocol_history.lock().unwrap().saves.contains(id)
                && !self.inner.exists(&path::join(folder, PUT_IF_ABSENT_FILE))?
                && self.inner.exists(&format!("{STAGING_FOLDER}/.commit-{id}"))?
            {
                self.protocol_history
                    .lock()
                    .unwrap()
                    .commits
                    .push((id.to_owned(), self.process.id));
            }
            self.inner.put_if_absent(folder, content, false)
        })
    }

    fn delete(&self, keys: &[String]) -> io::Result<()> {
        keys.iter().try_for_each(|key| {
            self.change("deletes", key, || {
                self.record_deletion(key);
                self.inner.delete(std::slice::from_ref(key))
            })
        })
    }

    fn remove(&self, key: &str) -> io::Result<()> {
        if let StoreBackend::Bucket(bucket) = self.backend() {
            return self.delete(&bucket.list_all(key)?);
        }
        if self.inner.stat(key)?.is_none_or(|stat| stat.kind != FileType::Folder) {
            return self.delete(&[key.to_owned()]);
        }
        self.list(key)?.iter().try_for_each(|(name, _)| self.remove(&path::join(key, name)))?;
        if_present(self.remove_folder(key)).map(drop)
    }

    fn remove_if_empty(&self, folder: &str) {
        if let StoreBackend::FileSystem(_) = self.backend() {
            let _ = self.process.step(READ, folder, || self.files().remove_folder(folder));
        }
    }

    fn sync(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn backend(&self) -> StoreBackend<'_> {
        match self.inner.backend() {
            StoreBackend::FileSystem(_) => StoreBackend::FileSystem(self),
            StoreBackend::Bucket(_) => StoreBackend::Bucket(self),
        }
    }
}

impl FileSystemOps for ProcessStore {
    fn create_folder(&self, key: &str) -> io::Result<()> {
        self.change("makes", key, || self.files().create_folder(key))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.change("renames", &format!("{from} to {to}"), || {
            self.files().rename(from, to).inspect(|()| self.record_arrival(from, to))
        })
    }

    fn remove_folder(&self, key: &str) -> io::Result<()> {
        self.change("removes", key, || self.files().remove_folder(key))
    }
}

impl BucketOps for ProcessStore {
    fn list_all(&self, folder: &str) -> io::Result<Vec<String>> {
        self.process.step(READ, folder, || self.bucket().list_all(folder))
    }

    fn copy(&self, copies: &[(String, String)]) -> io::Result<Vec<bool>> {
        let copy = |copy: &(String, String)| {
            self.change("copies to", &copy.1, || {
                let found = self.bucket().copy(std::slice::from_ref(copy))?[0];
                if found {
                    self.record_arrival(&copy.0, &copy.1);
                }
                Ok(found)
            })
        };
        copies.iter().map(copy).collect()
    }
}

struct ProcessFile {
    store: ProcessStore,
    key: String,
    scratch: String,
    content: Vec<u8>,
}

impl Write for ProcessFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.content.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AtomicFileWriter for ProcessFile {
    fn finish(&mut self, _: bool) -> io::Result<()> {
        self.store.change("writes", &self.key, || {
            let mut file = self.store.inner.create(&self.key, &self.scratch)?;
            file.write_all(&self.content)?;
            file.finish(false)
        })
    }

    fn buffered_bytes(&self) -> u64 {
        0
    }
}
