//! A job's attached files, as a folder that its sandboxes on this worker may read.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use tempfile::TempDir;
use wisk_abi::Fault;

use crate::fault::{internal, io};

/// The subfolder of the scratch folder that holds every job's attached files.
const PARENT: &str = "attached";
const OPERATION: &str = "store an attached file in the worker's scratch folder";

/// Removed when dropped.
pub(crate) struct Attachments {
    folder: TempDir,
    /// Tells other processes that the folder's owner is alive.
    _lock: File,
}

impl Attachments {
    /// `None` for a job with no files, which then sees no folder at all.
    pub fn store(
        scratch: &Path,
        names: &[String],
        load: impl Fn(&str) -> Result<Vec<u8>, Fault>,
    ) -> Result<Option<Self>, Fault> {
        if names.is_empty() {
            return Ok(None);
        }
        let attachments = Self::create(&scratch.join(PARENT)).map_err(io(OPERATION))?;
        for name in names {
            crate::check_file_name(name).map_err(internal)?;
            let content = load(name)?;
            let mut file =
                File::create_new(attachments.folder().join(name)).map_err(io(OPERATION))?;
            file.write_all(&content).map_err(io(OPERATION))?;
            // A fixed time makes the file look the same on every worker.
            file.set_modified(SystemTime::UNIX_EPOCH).map_err(io(OPERATION))?;
        }
        Ok(Some(attachments))
    }

    /// Removes the folders of processes that died.
    pub fn remove_abandoned(scratch: &Path) -> io::Result<()> {
        let parent = scratch.join(PARENT);
        let _lock = lock(&parent)?;
        for entry in fs::read_dir(&parent)? {
            let path = entry?.path();
            if path.is_dir() && File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok()) {
                fs::remove_dir_all(path)?;
            }
        }
        Ok(())
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn read(&self, name: &str) -> Result<Vec<u8>, Fault> {
        crate::check_file_name(name).map_err(internal)?;
        fs::read(self.folder().join(name)).map_err(io("read an attached file"))
    }

    fn create(parent: &Path) -> io::Result<Self> {
        fs::create_dir_all(parent)?;
        // Keeps the new folder from being taken for abandoned before it is locked.
        let in_use = File::open(parent)?;
        in_use.lock_shared()?;
        let folder = TempDir::new_in(parent)?;
        let own = File::open(folder.path())?;
        own.lock()?;
        Ok(Self { folder, _lock: own })
    }
}

/// Fails if another process is making a folder.
fn lock(parent: &Path) -> io::Result<File> {
    let parent = File::open(parent)?;
    parent.try_lock()?;
    Ok(parent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_folder_whose_owner_is_gone_is_removed() {
        let scratch = TempDir::new().unwrap();
        let store = || Attachments::store(scratch.path(), &["a".into()], |_| Ok(vec![7])).unwrap();
        let (live, Attachments { folder, _lock: lock }) = (store().unwrap(), store().unwrap());
        let abandoned = folder.keep();
        // A child that another test forks could otherwise keep the lock a moment longer.
        lock.unlock().unwrap();
        Attachments::remove_abandoned(scratch.path()).unwrap();
        assert_eq!((live.read("a"), abandoned.exists()), (Ok(vec![7]), false));
    }
}
