//! Finishes saves that version 0.1.0 committed but did not publish. That version kept the plan in
//! the ledger and not in the data root, so the save is committed again with the current protocol.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read};
use std::sync::Arc;

use serde::Deserialize;
use xxhash_rust::xxh3::Xxh3;

use super::intent::staging_folder;
use super::lock::LockRequest;
use super::plan::{PublishPlan, ReplacedPaths};
use crate::error::{AtPath, Result};
use crate::roots::StorageRoot;
use crate::store::{FileStat, FileStore, STAGING_FOLDER, StoreBackend};
use crate::{ResourceMeter, Roots, SaveManifest, path};

/// Version 0.1.0 leased a path with a file of this prefix, which holds its attempt's name.
const LEASE_FILE_PREFIX: &str = ".claim-";

#[derive(Deserialize)]
struct LegacyPlan {
    staging: String,
    target: String,
    replaced: BTreeSet<String>,
    moves: Vec<(String, String)>,
    durable: bool,
}

pub(super) fn publish(
    roots: &Roots,
    root: &StorageRoot,
    manifest: &SaveManifest,
    meter: &Arc<dyn ResourceMeter>,
) -> Result<()> {
    let legacy: LegacyPlan = manifest.parse_commit_reference()?;
    let staging = staging_folder(&legacy.staging)?;
    // This empty file stayed until publishing was complete, so it can serve as the staged
    // `_SUCCESS`.
    let marker = format!("pending-{}", manifest.ordinal);
    let is_pending = || root.store.exists(&path::join(&staging, &marker));
    let mut request = LockRequest::exclusive(roots, &legacy.staging);
    let mut publish = || {
        while is_pending()? {
            let mut lock = request.acquire(&root.store, &legacy.target, meter)?;
            if !is_pending()? {
                break;
            }
            let store = &*Arc::clone(&root.store).with_meter(lock.meter());
            let moves = rename_moves(store, &legacy, &staging, lock.id())?;
            let (marker, durable) = (marker.clone(), legacy.durable);
            let mut plan = PublishPlan { moves, marker, durable, ..PublishPlan::default() };
            let replaced = ReplacedPaths { folders: legacy.replaced.clone(), files: Vec::new() };
            plan.add_deletions(store, &legacy.target, &replaced, lock.meter())?;
            let was_committed = lock.commit_and_publish(&plan)? != super::CommitOutcome::Aborted;
            lock.release();
            if was_committed {
                break;
            }
            request.count_abort();
        }
        Ok(())
    };
    publish().at(&manifest.path)
}

/// Renames the parts that are still staged, so that publishing overwrites no other save's data. A
/// part gets a unique name in a bucket, and also where an append finds its name taken.
fn rename_moves(
    store: &dyn FileStore,
    legacy: &LegacyPlan,
    staging: &str,
    id: &str,
) -> io::Result<Vec<(String, String)>> {
    let staged: HashMap<String, FileStat> = store.list(staging)?.into_iter().collect();
    let mut moves = legacy.moves.clone();
    for (name, file) in &mut moves {
        let Some(source) = staged.get(name) else { continue };
        let key = path::join(&legacy.target, file);
        let keeps_name = match (store.backend(), store.stat(&key)?) {
            (StoreBackend::FileSystem(_), found) => found.is_none() || !legacy.replaced.is_empty(),
            // A move was a copy and then a deletion, so it may be half done.
            (StoreBackend::Bucket(_), Some(found)) if found.size == source.size => {
                digest(store, &key, &found)? == digest(store, &path::join(staging, name), source)?
            }
            (StoreBackend::Bucket(_), _) => false,
        };
        if !keeps_name {
            let (folder, part) = path::split(file);
            let (number, rest) = part.split_at(part.find(['_', '.']).unwrap_or(part.len()));
            *file = path::join(folder, &format!("{number}-{id}{rest}"));
        }
    }
    Ok(moves)
}

fn digest(store: &dyn FileStore, key: &str, stat: &FileStat) -> io::Result<u128> {
    let mut reader = store.read(key, &stat.version, 0..stat.size)?;
    let (mut hasher, mut buffer) = (Xxh3::new(), vec![0; 64 << 10]);
    while let count @ 1.. = reader.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
    }
    Ok(hasher.digest128())
}

pub(super) fn remove_lease_files(store: &dyn FileStore, staging: &str) -> io::Result<()> {
    for (name, _) in store.list(STAGING_FOLDER)? {
        let key = path::join(STAGING_FOLDER, &name);
        if name.starts_with(LEASE_FILE_PREFIX)
            && store.read_whole(&key)?.as_deref() == Some(staging.as_bytes())
        {
            store.delete(&[key])?;
        }
    }
    Ok(())
}
