//! All that publishing will do. It is fixed at the commit, so that anyone can repeat it.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::memory::Reservation;
use crate::store::{Backend, Kind, Store};
use crate::{Meter, path};

pub(crate) const SUCCESS: &str = "_SUCCESS";
/// About what an old file costs in a listing, in the plan and as JSON, beside its path.
const BYTES_PER_FILE: u64 = 128;

/// Paths are from the output's folder.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Plan {
    /// What lies in the new files' way, and so goes first.
    pub obstacles: Vec<String>,
    /// Each staged file's name, and its path.
    pub moves: Vec<(String, String)>,
    /// What goes once the new files are in place.
    pub obsolete: Vec<String>,
    /// The name of the staged file that becomes `_SUCCESS`.
    pub marker: String,
    pub durable: bool,
}

/// What a save replaces, from the output's folder.
#[derive(Default)]
pub(crate) struct Replaced {
    /// With all that they hold. The empty path is the whole output.
    pub folders: BTreeSet<String>,
    pub files: Vec<String>,
}

impl Plan {
    /// The folders that get a file, outer ones first.
    pub fn folders(&self) -> BTreeSet<&str> {
        let files = self.moves.iter().map(|(_, file)| file.as_str());
        files.flat_map(path::ancestors).collect()
    }

    /// Lists what must go from the folder `target`. The list takes the memory that it returns.
    pub fn replace(
        &mut self,
        store: &dyn Store,
        target: &str,
        replaced: &Replaced,
        meter: &Arc<dyn Meter>,
    ) -> io::Result<Reservation> {
        let mut memory = Reservation::new(meter, 0).map_err(io::Error::other)?;
        let mut folders = self.folders();
        folders.insert("");
        // An old file that has a new one's name is replaced by the move.
        let mut files: HashSet<&str> = self.moves.iter().map(|(_, file)| file.as_str()).collect();
        files.insert(SUCCESS);
        // In lower case, because some file systems ignore case.
        let needed: HashSet<String> = match store.backend() {
            Backend::FileSystem(_) => {
                folders.iter().chain(&files).map(|path| path.to_lowercase()).collect()
            }
            Backend::Bucket(_) => folders.iter().map(|path| path.to_lowercase()).collect(),
        };

        let (mut obstacles, mut obsolete) = (Vec::new(), Vec::new());
        let mut unseen: Vec<(String, Kind)> =
            replaced.files.iter().map(|file| (file.clone(), Kind::File)).collect();
        for folder in &replaced.folders {
            meter.check().map_err(io::Error::other)?;
            let key = path::join(target, folder);
            match store.backend() {
                Backend::FileSystem(_) => {
                    unseen.extend(store.stat(&key)?.map(|stat| (folder.clone(), stat.kind)));
                }
                Backend::Bucket(bucket) => {
                    let keys = bucket.list_all(&key)?;
                    let inside = keys.iter().filter_map(|key| path::below(key, target));
                    // The output's own marker may stay. An object of the folder's name may not.
                    let inside = inside.filter(|inner| !inner.is_empty()).chain([&**folder]);
                    unseen.extend(inside.map(|inner| (inner.to_owned(), Kind::File)));
                }
            }
        }
        while let Some((inner, kind)) = unseen.pop() {
            if kind == Kind::Folder && folders.contains(&*inner) {
                meter.check().map_err(io::Error::other)?;
                let children = store.list(&path::join(target, &inner))?.into_iter();
                unseen.extend(children.map(|(name, stat)| (path::join(&inner, &name), stat.kind)));
            } else if kind != Kind::File || !files.contains(&*inner) {
                memory.grow(BYTES_PER_FILE + 3 * inner.len() as u64).map_err(io::Error::other)?;
                let is_in_the_way = needed.contains(&inner.to_lowercase());
                if is_in_the_way { &mut obstacles } else { &mut obsolete }.push(inner);
            }
        }
        obsolete.sort_unstable();
        (self.obstacles, self.obsolete) = (obstacles, obsolete);
        Ok(memory)
    }
}
