//! A directory or a bucket in memory, whose every answer is the same in every run.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Cursor, ErrorKind, Read, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::error::file_changed;
use crate::store::{
    AtomicFileWriter, BucketOps, FileStat, FileStore, FileSystemOps, FileType, PUT_IF_ABSENT_FILE,
    StoreBackend,
};
use crate::{ResourceMeter, path};

#[derive(Clone)]
pub struct MemoryStore(Arc<Mutex<MemoryEntries>>);

struct MemoryEntries {
    is_bucket: bool,
    /// A folder has no content. A bucket has no folders.
    all: BTreeMap<String, (Option<Vec<u8>>, u64)>,
    changes: u64,
}

impl MemoryEntries {
    fn below(&self, folder: &str) -> impl Iterator<Item = &String> {
        let start = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let keys = self.all.range(start.clone()..).map(|(key, _)| key);
        keys.take_while(move |key| key.starts_with(&start))
    }

    fn stat(&self, key: &str) -> Option<FileStat> {
        let Some((content, changed)) = self.all.get(key) else {
            return (key.is_empty() || self.below(key).next().is_some())
                .then_some(FileStat::FOLDER);
        };
        let Some(content) = content else {
            return Some(FileStat { version: changed.to_string(), ..FileStat::FOLDER });
        };
        // An ETag follows from the content alone.
        let version = if self.is_bucket { xxhash_rust::xxh3::xxh3_64(content) } else { *changed };
        let (size, version) = (content.len() as u64, version.to_string());
        Some(FileStat { kind: FileType::File, size, modified: None, version })
    }

    /// Notes a change to `key`'s folder, which must exist.
    fn touch_folder_of(&mut self, key: &str) -> io::Result<()> {
        self.changes += 1;
        let folder = path::split(key).0;
        match self.all.get_mut(folder) {
            _ if self.is_bucket || folder.is_empty() => {}
            Some((None, changed)) => *changed = self.changes,
            Some(_) => return Err(ErrorKind::NotADirectory.into()),
            None => return Err(ErrorKind::NotFound.into()),
        }
        Ok(())
    }

    fn insert(&mut self, key: &str, content: Option<Vec<u8>>) -> io::Result<()> {
        self.touch_folder_of(key)?;
        self.all.insert(key.to_owned(), (content, self.changes));
        Ok(())
    }

    fn put(&mut self, key: &str, content: &[u8]) -> io::Result<()> {
        for folder in path::ancestors(key) {
            if !self.is_bucket && !self.all.contains_key(folder) {
                self.insert(folder, None)?;
            }
        }
        self.insert(key, Some(content.to_vec()))
    }

    fn remove(&mut self, key: &str) -> io::Result<()> {
        if !self.is_bucket && self.below(key).next().is_some() {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        self.all.remove(key).ok_or(ErrorKind::NotFound)?;
        self.touch_folder_of(key)
    }
}

impl MemoryStore {
    fn open(is_bucket: bool) -> Arc<dyn FileStore> {
        Arc::new(Self(Arc::new(Mutex::new(MemoryEntries {
            is_bucket,
            all: BTreeMap::new(),
            changes: 0,
        }))))
    }

    pub fn directory() -> Arc<dyn FileStore> {
        Self::open(false)
    }

    pub fn bucket() -> Arc<dyn FileStore> {
        Self::open(true)
    }

    fn entries(&self) -> MutexGuard<'_, MemoryEntries> {
        self.0.lock().unwrap()
    }
}

impl FileStore for MemoryStore {
    fn address(&self) -> &str {
        "memory"
    }

    fn with_meter(self: Arc<Self>, _: &Arc<dyn ResourceMeter>) -> Arc<dyn FileStore> {
        self
    }

    fn read_ahead_bytes(&self) -> u64 {
        0
    }

    fn follow_links(&self, key: &str) -> io::Result<String> {
        Ok(key.to_owned())
    }

    fn stat(&self, key: &str) -> io::Result<Option<FileStat>> {
        Ok(self.entries().stat(key))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<(String, FileStat)>> {
        let entries = self.entries();
        let names = entries
            .below(folder)
            .flat_map(|key| path::strip_folder(key, folder)?.split('/').next());
        let names: BTreeSet<&str> = names.collect();
        let stat = |name| entries.stat(&path::join(folder, name)).unwrap();
        Ok(names.into_iter().map(|name| (name.to_owned(), stat(name))).collect())
    }

    fn read(
        &self,
        key: &str,
        version: &str,
        range: Range<u64>,
    ) -> io::Result<Box<dyn Read + Send>> {
        let entries = self.entries();
        entries.stat(key).filter(|stat| stat.version == version).ok_or_else(file_changed)?;
        let content = entries.all[key].0.as_ref().ok_or_else(file_changed)?;
        Ok(Box::new(Cursor::new(content[range.start as usize..range.end as usize].to_vec())))
    }

    fn create(&self, key: &str, _: &str) -> io::Result<Box<dyn AtomicFileWriter>> {
        Ok(Box::new(MemoryFileWriter {
            store: self.clone(),
            key: key.to_owned(),
            content: Vec::new(),
        }))
    }

    fn put(&self, key: &str, content: &[u8]) -> io::Result<()> {
        self.entries().put(key, content)
    }

    fn put_if_absent(&self, folder: &str, content: &[u8], _: bool) -> io::Result<()> {
        let key = path::join(folder, PUT_IF_ABSENT_FILE);
        if self.exists(&key)? { Ok(()) } else { self.put(&key, content) }
    }

    fn delete(&self, keys: &[String]) -> io::Result<()> {
        keys.iter().for_each(|key| drop(self.entries().remove(key)));
        Ok(())
    }

    fn remove(&self, _: &str) -> io::Result<()> {
        unreachable!("a process removes a folder one entry at a time")
    }

    fn remove_if_empty(&self, folder: &str) {
        let _ = self.entries().remove(folder);
    }

    fn sync(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn backend(&self) -> StoreBackend<'_> {
        if self.entries().is_bucket {
            StoreBackend::Bucket(self)
        } else {
            StoreBackend::FileSystem(self)
        }
    }
}

impl FileSystemOps for MemoryStore {
    fn create_folder(&self, key: &str) -> io::Result<()> {
        match self.exists(key)? {
            true => Err(ErrorKind::AlreadyExists.into()),
            false => self.entries().insert(key, None),
        }
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut entries = self.entries();
        let source = entries.stat(from).ok_or(ErrorKind::NotFound)?;
        match entries.stat(to) {
            Some(old) if old.kind != source.kind => return Err(ErrorKind::IsADirectory.into()),
            Some(_) => entries.remove(to)?,
            None => entries.touch_folder_of(to)?,
        }
        let moved: Vec<String> = entries.below(from).cloned().chain([from.to_owned()]).collect();
        for key in moved {
            let entry = entries.all.remove(&key).unwrap();
            entries.all.insert(format!("{to}{}", &key[from.len()..]), entry);
        }
        entries.touch_folder_of(from)
    }

    fn remove_folder(&self, key: &str) -> io::Result<()> {
        self.entries().remove(key)
    }
}

impl BucketOps for MemoryStore {
    fn list_all(&self, folder: &str) -> io::Result<Vec<String>> {
        Ok(self.entries().below(folder).cloned().collect())
    }

    fn copy(&self, copies: &[(String, String)]) -> io::Result<Vec<bool>> {
        let copy = |(from, to): &(String, String)| {
            let content = self.read_whole(from)?;
            content.map_or(Ok(false), |content| self.put(to, &content).map(|()| true))
        };
        copies.iter().map(copy).collect()
    }
}

struct MemoryFileWriter {
    store: MemoryStore,
    key: String,
    content: Vec<u8>,
}

impl Write for MemoryFileWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.content.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AtomicFileWriter for MemoryFileWriter {
    fn finish(&mut self, _: bool) -> io::Result<()> {
        self.store.put(&self.key, &self.content)
    }

    fn buffered_bytes(&self) -> u64 {
        0
    }
}
