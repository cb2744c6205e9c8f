//! Listings that show each output whole.
//!
//! A listing takes many requests, and a whole commit may pass between two of them. So it is made
//! twice, each time followed by a look for commits in progress, and counts if both saw the same.
//! That writes nothing. Otherwise the reader locks the folder and lists it once more.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use wisk_abi::{Fault, FaultCode};
use xxhash_rust::xxh3::Xxh3Default;

use super::intent::{Commit, Scope};
use super::lock::LockRequest;
use super::plan::SUCCESS;
use super::wait::finish_committed;
use crate::error::{AtPath, Result};
use crate::roots::{Place, Root};
use crate::store::{Kind, Stat};
use crate::{Caller, Meter, Roots, path};

const MOST_TRIES: u32 = 20;

/// What one pass over the files has seen.
#[derive(Default)]
pub(crate) struct Observations(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    /// By the root's name.
    roots: BTreeMap<String, SeenInRoot>,
    requests: usize,
    everything: Xxh3Default,
    /// Only what a save adds, since other tools may add files all the time.
    saved: Xxh3Default,
}

struct SeenInRoot {
    root: Arc<Root>,
    /// Each key that was asked about, and whether what lies inside it matters.
    keys: BTreeMap<String, bool>,
    /// The folder that holds all that was listed, and every file that was asked about.
    common_folder: Option<String>,
}

impl Observations {
    pub fn note_stat(&self, place: &Place, stat: Option<&Stat>) {
        let mut seen = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // A save to a path inside it would make it appear.
        seen.note_request(place, stat.is_none(), stat.is_none_or(|stat| stat.kind != Kind::Folder));
        stat.into_iter().for_each(|stat| seen.note_entry(path::split(&place.key).1, stat));
    }

    pub fn note_listing(&self, folder: &Place, children: &[(String, Stat)]) {
        let mut seen = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        seen.note_request(folder, true, true);
        for (name, stat) in children.iter().filter(|(name, _)| !name.starts_with('.')) {
            seen.note_entry(name, stat);
        }
    }
}

impl Seen {
    fn note_request(&mut self, place: &Place, with_inside: bool, needs_lock: bool) {
        self.requests += 1;
        place.key.hash(&mut self.everything);
        let seen = self.roots.entry(place.root.name.clone()).or_insert_with(|| SeenInRoot {
            root: Arc::clone(&place.root),
            keys: BTreeMap::new(),
            common_folder: None,
        });
        *seen.keys.entry(place.key.clone()).or_default() |= with_inside;
        if needs_lock {
            let common = seen.common_folder.get_or_insert_with(|| place.key.clone());
            while path::below(&place.key, common).is_none() {
                common.truncate(path::split(common).0.len());
            }
        }
    }

    fn note_entry(&mut self, name: &str, stat: &Stat) {
        (name, stat).hash(&mut self.everything);
        if stat.kind == Kind::Folder {
            name.hash(&mut self.saved);
        } else if name == SUCCESS || name.starts_with("part-") {
            (name, stat).hash(&mut self.saved);
        }
    }

    /// Finishes the commits in progress that may have changed what was seen, and says if there were any.
    fn finish_commits(&self, roots: &Roots, meter: &Arc<dyn Meter>) -> io::Result<bool> {
        let mut found = false;
        for SeenInRoot { root, keys, .. } in self.roots.values() {
            let is_seen = |commit: &Commit| {
                let changed = commit.scope();
                keys.iter().any(|(key, with_inside)| {
                    let seen = Scope::new(&*root.store, key);
                    changed.contains(&seen) || (*with_inside && seen.contains(&changed))
                })
            };
            let commits = Commit::all_near(roots, &*root.store, meter)?;
            found |= finish_committed(roots, commits.into_iter().filter(is_seen), meter)?;
        }
        Ok(found)
    }

    fn folders_to_lock(&self) -> impl Iterator<Item = (&Root, &str)> {
        self.roots.values().filter_map(|seen| Some((&*seen.root, seen.common_folder.as_deref()?)))
    }
}

type List<'a, T> = dyn Fn(&Roots, &Arc<dyn Meter>) -> Result<T> + 'a;

fn observe<T>(roots: &Roots, meter: &Arc<dyn Meter>, list: &List<T>) -> (Result<T>, Seen) {
    let observations = Arc::<Observations>::default();
    let result = list(&roots.watched(meter).observed(&observations), meter);
    let seen = std::mem::take(&mut *observations.0.lock().unwrap_or_else(PoisonError::into_inner));
    (result, seen)
}

/// What `list` gives while no save that it looks at is half published. `path` is for messages.
pub(crate) fn list_consistently<T>(
    roots: &Roots,
    caller: &Caller,
    path: &str,
    list: impl Fn(&Roots, &Arc<dyn Meter>) -> Result<T>,
) -> Result<T> {
    let meter = &caller.meter;
    let mut request = Some(LockRequest::shared(roots, &caller.staging));
    let mut previous: Option<Seen> = None;
    for tries in 0..MOST_TRIES {
        let (result, seen) = observe(roots, meter, &list);
        // Any other fault is not one that half an output causes.
        let causes = [FaultCode::NotFound, FaultCode::PathConflict];
        if result.as_ref().is_err_and(|fault| !causes.contains(&fault.code)) {
            return result;
        }
        let was_disturbed = seen.finish_commits(roots, meter).at(path)?;
        request.take_if(|_| seen.folders_to_lock().any(|(root, _)| !root.writable));
        let is_same = |previous: Seen| match request {
            Some(_) => previous.everything.finish() == seen.everything.finish(),
            None => previous.saved.finish() == seen.saved.finish(),
        };
        if !was_disturbed && (seen.requests <= 1 || previous.take().is_some_and(is_same)) {
            return result;
        }
        drop(result);
        if let Some(locks) = request.as_mut().filter(|_| tries > 0) {
            match list_locked(roots, locks, &seen, meter, &list).at(path) {
                Ok(Some(result)) => return result,
                Ok(None) => locks.note_abort(),
                Err(fault) if [FaultCode::Forbidden, FaultCode::DiskFull].contains(&fault.code) => {
                    request = None;
                }
                Err(fault) => return Err(fault),
            }
        }
        previous = (!was_disturbed).then_some(seen);
    }
    let message = format!("`{path}` changed each of the {MOST_TRIES} times that it was listed");
    Err(Fault::new(FaultCode::InputChanged, message))
}

/// `None` if a lock was broken, or if the listing went beyond what an `earlier` one saw.
fn list_locked<T>(
    roots: &Roots,
    request: &LockRequest,
    earlier: &Seen,
    meter: &Arc<dyn Meter>,
    list: &List<T>,
) -> io::Result<Option<Result<T>>> {
    let (mut locks, mut scopes, mut meter) = (Vec::new(), Vec::new(), Arc::clone(meter));
    for (root, folder) in earlier.folders_to_lock() {
        let lock = request.acquire(&root.store, folder, &meter)?;
        meter = Arc::clone(lock.meter());
        locks.push(lock);
        scopes.push(Scope::new(&*root.store, folder));
    }
    let (result, seen) = observe(roots, &meter, list);
    for lock in &locks {
        if !lock.is_held()? {
            return Ok(None);
        }
    }
    let is_locked = |(root, folder): (&Root, &str)| {
        scopes.iter().any(|scope| scope.contains(&Scope::new(&*root.store, folder)))
    };
    Ok(seen.folders_to_lock().all(is_locked).then_some(result))
}
