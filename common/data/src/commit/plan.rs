//! The moves and deletions that publish a save. They are fixed at the commit, so that any process
//! can repeat them.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::meter::Reservation;
use crate::store::{FileStore, FileType, StoreBackend};
use crate::{ResourceMeter, path};

pub(crate) const SUCCESS_FILE: &str = "_SUCCESS";
/// Roughly the memory that a replaced file takes in a listing, the plan and its JSON, without its
/// path.
const BYTES_PER_FILE: u64 = 128;

/// Paths are relative to the output's folder. The fields' names are a released format.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct PublishPlan {
    /// Old files and folders that are in the new files' way. They are deleted first.
    pub obstacles: Vec<String>,
    /// Each staged file's name, and the path that it moves to.
    pub moves: Vec<(String, String)>,
    /// Old files and folders that are deleted once the new files are in place.
    pub obsolete: Vec<String>,
    /// The name of the staged file that becomes `_SUCCESS`.
    pub marker: String,
    pub durable: bool,
}

/// The paths that a save replaces, relative to the output's folder.
#[derive(Default)]
pub(crate) struct ReplacedPaths {
    /// Folders that are replaced with all their contents. The empty path is the whole output.
    pub folders: BTreeSet<String>,
    pub files: Vec<String>,
}

impl PublishPlan {
    /// The folders that get a file, outer ones first.
    pub fn folders(&self) -> BTreeSet<&str> {
        let files = self.moves.iter().map(|(_, file)| file.as_str());
        files.flat_map(path::ancestors).collect()
    }

    /// Fills `obstacles` and `obsolete` from the folder `target`, and returns the memory reserved
    /// for them.
    pub fn add_deletions(
        &mut self,
        store: &dyn FileStore,
        target: &str,
        replaced: &ReplacedPaths,
        meter: &Arc<dyn ResourceMeter>,
    ) -> io::Result<Reservation> {
        let mut memory = Reservation::new(meter, 0).map_err(io::Error::other)?;
        let mut folders = self.folders();
        folders.insert("");
        // An old file that has a new one's name is replaced by the move.
        let mut files: HashSet<&str> = self.moves.iter().map(|(_, file)| file.as_str()).collect();
        files.insert(SUCCESS_FILE);
        // In lower case, because some file systems ignore case.
        let needed: HashSet<String> = match store.backend() {
            StoreBackend::FileSystem(_) => {
                folders.iter().chain(&files).map(|path| path.to_lowercase()).collect()
            }
            StoreBackend::Bucket(_) => folders.iter().map(|path| path.to_lowercase()).collect(),
        };

        let (mut obstacles, mut obsolete) = (Vec::new(), Vec::new());
        let mut pending: Vec<(String, FileType)> =
            replaced.files.iter().map(|file| (file.clone(), FileType::File)).collect();
        for folder in &replaced.folders {
            meter.check().map_err(io::Error::other)?;
            let key = path::join(target, folder);
            match store.backend() {
                StoreBackend::FileSystem(_) => {
                    pending.extend(store.stat(&key)?.map(|stat| (folder.clone(), stat.kind)));
                }
                StoreBackend::Bucket(bucket) => {
                    let keys = bucket.list_all(&key)?;
                    let inside = keys.iter().filter_map(|key| path::strip_folder(key, target));
                    // The output's own folder marker may stay, but an object with the folder's name
                    // must go.
                    let inside = inside.filter(|relative| !relative.is_empty()).chain([&**folder]);
                    pending.extend(inside.map(|relative| (relative.to_owned(), FileType::File)));
                }
            }
        }
        while let Some((relative, kind)) = pending.pop() {
            if kind == FileType::Folder && folders.contains(&*relative) {
                meter.check().map_err(io::Error::other)?;
                let children = store.list(&path::join(target, &relative))?.into_iter();
                pending
                    .extend(children.map(|(name, stat)| (path::join(&relative, &name), stat.kind)));
            } else if kind != FileType::File || !files.contains(&*relative) {
                memory
                    .grow(BYTES_PER_FILE + 3 * relative.len() as u64)
                    .map_err(io::Error::other)?;
                let is_in_the_way = needed.contains(&relative.to_lowercase());
                if is_in_the_way { &mut obstacles } else { &mut obsolete }.push(relative);
            }
        }
        obsolete.sort_unstable();
        (self.obstacles, self.obsolete) = (obstacles, obsolete);
        Ok(memory)
    }
}
