//! Listings that never show a half-published output.
//!
//! A listing takes many requests, and a whole commit may happen between two of them. So the reader
//! lists twice, and looks for commits in progress after each pass. If both passes saw the same
//! files, the listing is consistent and nothing had to be written. Otherwise the reader takes a
//! shared lock on the folder and lists it once more.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use wisk_abi::{Fault, FaultCode};
use xxhash_rust::xxh3::Xxh3Default;

use super::intent::{CommitHandle, LockScope};
use super::lock::LockRequest;
use super::plan::SUCCESS_FILE;
use super::wait::finish_committed;
use crate::error::{AtPath, Result};
use crate::roots::{ListingObserver, ResolvedPath, StorageRoot};
use crate::store::{FileStat, FileType};
use crate::{ResourceMeter, Roots, SandboxIdentity, path};

const MAX_TRIES: u32 = 20;

/// Records what one pass of a listing has seen.
#[derive(Default)]
struct ListingRecorder(Mutex<ListingFingerprint>);

#[derive(Default)]
struct ListingFingerprint {
    /// By the root's name.
    roots: BTreeMap<String, KeysReadInRoot>,
    requests: usize,
    all_entries_hash: Xxh3Default,
    /// A hash of only the entries that a save creates, since other tools may add files all the
    /// time.
    saved_entries_hash: Xxh3Default,
}

struct KeysReadInRoot {
    root: Arc<StorageRoot>,
    /// Each key that was asked about, and whether what lies inside it matters.
    keys: BTreeMap<String, bool>,
    /// The folder that holds all that was listed, and every file that was asked about.
    common_folder: Option<String>,
}

impl ListingObserver for ListingRecorder {
    fn on_stat(&self, resolved: &ResolvedPath, stat: Option<&FileStat>) {
        let mut seen = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // If the path is missing, a save to any path inside it would create it.
        seen.record_request(
            resolved,
            stat.is_none(),
            stat.is_none_or(|stat| stat.kind != FileType::Folder),
        );
        stat.into_iter().for_each(|stat| seen.record_entry(path::split(&resolved.key).1, stat));
    }

    fn on_listing(&self, folder: &ResolvedPath, children: &[(String, FileStat)]) {
        let mut seen = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        seen.record_request(folder, true, true);
        for (name, stat) in children.iter().filter(|(name, _)| !name.starts_with('.')) {
            seen.record_entry(name, stat);
        }
    }
}

impl ListingFingerprint {
    fn record_request(&mut self, resolved: &ResolvedPath, with_inside: bool, needs_lock: bool) {
        self.requests += 1;
        resolved.key.hash(&mut self.all_entries_hash);
        let seen = self.roots.entry(resolved.root.name.clone()).or_insert_with(|| KeysReadInRoot {
            root: Arc::clone(&resolved.root),
            keys: BTreeMap::new(),
            common_folder: None,
        });
        *seen.keys.entry(resolved.key.clone()).or_default() |= with_inside;
        if needs_lock {
            let common = seen.common_folder.get_or_insert_with(|| resolved.key.clone());
            while path::strip_folder(&resolved.key, common).is_none() {
                common.truncate(path::split(common).0.len());
            }
        }
    }

    fn record_entry(&mut self, name: &str, stat: &FileStat) {
        (name, stat).hash(&mut self.all_entries_hash);
        if stat.kind == FileType::Folder {
            name.hash(&mut self.saved_entries_hash);
        } else if name == SUCCESS_FILE || name.starts_with("part-") {
            (name, stat).hash(&mut self.saved_entries_hash);
        }
    }

    /// Finishes the commits in progress that overlap the listing, and returns whether there were
    /// any.
    fn finish_commits(&self, roots: &Roots, meter: &Arc<dyn ResourceMeter>) -> io::Result<bool> {
        let mut found = false;
        for KeysReadInRoot { root, keys, .. } in self.roots.values() {
            let is_seen = |commit: &CommitHandle| {
                let changed = commit.scope();
                keys.iter().any(|(key, with_inside)| {
                    let seen = LockScope::new(&*root.store, key);
                    changed.contains(&seen) || (*with_inside && seen.contains(&changed))
                })
            };
            let commits = CommitHandle::list_in_overlapping_roots(roots, &*root.store, meter)?;
            found |= finish_committed(roots, commits.into_iter().filter(is_seen), meter)?;
        }
        Ok(found)
    }

    fn folders_to_lock(&self) -> impl Iterator<Item = (&StorageRoot, &str)> {
        self.roots.values().filter_map(|seen| Some((&*seen.root, seen.common_folder.as_deref()?)))
    }
}

type ListFn<'a, T> = dyn Fn(&Roots, &Arc<dyn ResourceMeter>) -> Result<T> + 'a;

fn list_with_fingerprint<T>(
    roots: &Roots,
    meter: &Arc<dyn ResourceMeter>,
    list: &ListFn<T>,
) -> (Result<T>, ListingFingerprint) {
    let recorder = Arc::<ListingRecorder>::default();
    let result = list(&roots.with_meter(meter).with_observer(recorder.clone()), meter);
    let seen = std::mem::take(&mut *recorder.0.lock().unwrap_or_else(PoisonError::into_inner));
    (result, seen)
}

/// Runs `list` until it has seen no half-published save. `path` is only for error messages.
pub(crate) fn list_consistently<T>(
    roots: &Roots,
    caller: &SandboxIdentity,
    path: &str,
    list: impl Fn(&Roots, &Arc<dyn ResourceMeter>) -> Result<T>,
) -> Result<T> {
    let meter = &caller.meter;
    let mut request = Some(LockRequest::shared(roots, &caller.staging));
    let mut previous: Option<ListingFingerprint> = None;
    for tries in 0..MAX_TRIES {
        let (result, seen) = list_with_fingerprint(roots, meter, &list);
        // A half-published output can cause only these faults, so any other is final.
        let causes = [FaultCode::NotFound, FaultCode::PathConflict];
        if result.as_ref().is_err_and(|fault| !causes.contains(&fault.code)) {
            return result;
        }
        let overlapped_a_commit = seen.finish_commits(roots, meter).at(path)?;
        request.take_if(|_| seen.folders_to_lock().any(|(root, _)| !root.writable));
        let is_same = |previous: ListingFingerprint| match request {
            Some(_) => previous.all_entries_hash.finish() == seen.all_entries_hash.finish(),
            None => previous.saved_entries_hash.finish() == seen.saved_entries_hash.finish(),
        };
        if !overlapped_a_commit && (seen.requests <= 1 || previous.take().is_some_and(is_same)) {
            return result;
        }
        drop(result);
        if let Some(locks) = request.as_mut().filter(|_| tries > 0) {
            match list_locked(roots, locks, &seen, meter, &list).at(path) {
                Ok(Some(result)) => return result,
                Ok(None) => locks.count_abort(),
                Err(fault) if [FaultCode::Forbidden, FaultCode::DiskFull].contains(&fault.code) => {
                    request = None;
                }
                Err(fault) => return Err(fault),
            }
        }
        previous = (!overlapped_a_commit).then_some(seen);
    }
    let message = format!("`{path}` changed each of the {MAX_TRIES} times that it was listed");
    Err(Fault::new(FaultCode::InputChanged, message))
}

/// Lists under shared locks on the folders that the `earlier` pass read. Returns `None` if a lock
/// was broken, or if this pass read outside those folders.
fn list_locked<T>(
    roots: &Roots,
    request: &LockRequest,
    earlier: &ListingFingerprint,
    meter: &Arc<dyn ResourceMeter>,
    list: &ListFn<T>,
) -> io::Result<Option<Result<T>>> {
    let (mut locks, mut scopes, mut meter) = (Vec::new(), Vec::new(), Arc::clone(meter));
    for (root, folder) in earlier.folders_to_lock() {
        let lock = request.acquire(&root.store, folder, &meter)?;
        meter = Arc::clone(lock.meter());
        locks.push(lock);
        scopes.push(LockScope::new(&*root.store, folder));
    }
    let (result, seen) = list_with_fingerprint(roots, &meter, list);
    for lock in &locks {
        if !lock.is_held()? {
            return Ok(None);
        }
    }
    let is_locked = |(root, folder): (&StorageRoot, &str)| {
        scopes.iter().any(|scope| scope.contains(&LockScope::new(&*root.store, folder)))
    };
    Ok(seen.folders_to_lock().all(is_locked).then_some(result))
}
