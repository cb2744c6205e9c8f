//! What version 0.1.0 committed and did not publish. Its plan is in the ledger and not in the data
//! root, so it is committed again, in its turn among today's.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read};
use std::sync::Arc;

use serde::Deserialize;
use xxhash_rust::xxh3::Xxh3;

use super::intent::staging_folder;
use super::lock::LockRequest;
use super::plan::{Plan, Replaced};
use super::recovery::parse_plan;
use crate::error::{AtPath, Result};
use crate::roots::{Root, STAGING};
use crate::store::{Backend, Stat, Store};
use crate::{Manifest, Meter, Roots, path};

/// A file with this prefix was a lease on a path, and holds its attempt's name.
const CLAIM: &str = ".claim-";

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
    root: &Root,
    manifest: &Manifest,
    meter: &Arc<dyn Meter>,
) -> Result<()> {
    let legacy: LegacyPlan = parse_plan(manifest)?;
    let staging = staging_folder(&legacy.staging)?;
    // It was empty, and stayed until publishing was complete, just as a staged `_SUCCESS` does.
    let marker = format!("pending-{}", manifest.ordinal);
    let is_pending = || root.store.exists(&path::join(&staging, &marker));
    let mut request = LockRequest::exclusive(roots, &legacy.staging);
    let mut publish = || {
        while is_pending()? {
            let mut lock = request.acquire(&root.store, &legacy.target, meter)?;
            if !is_pending()? {
                break;
            }
            let store = &*Arc::clone(&root.store).watched(lock.meter());
            let moves = rename_moves(store, &legacy, &staging, lock.id())?;
            let (marker, durable) = (marker.clone(), legacy.durable);
            let mut plan = Plan { moves, marker, durable, ..Plan::default() };
            let replaced = Replaced { folders: legacy.replaced.clone(), files: Vec::new() };
            plan.replace(store, &legacy.target, &replaced, lock.meter())?;
            let was_committed = lock.commit(&plan)? != super::Outcome::Aborted;
            lock.forget();
            if was_committed {
                break;
            }
            request.note_abort();
        }
        Ok(())
    };
    publish().at(&manifest.path)
}

/// Gives each file that is still staged a name that loses nothing: a unique one in a bucket, and
/// wherever another save has taken the name of a part that is to be added.
fn rename_moves(
    store: &dyn Store,
    legacy: &LegacyPlan,
    staging: &str,
    id: &str,
) -> io::Result<Vec<(String, String)>> {
    let staged: HashMap<String, Stat> = store.list(staging)?.into_iter().collect();
    let mut moves = legacy.moves.clone();
    for (name, file) in &mut moves {
        let Some(source) = staged.get(name) else { continue };
        let key = path::join(&legacy.target, file);
        let keeps_name = match (store.backend(), store.stat(&key)?) {
            (Backend::FileSystem(_), found) => found.is_none() || !legacy.replaced.is_empty(),
            // A move was a copy and then a deletion, so it may be half done.
            (Backend::Bucket(_), Some(found)) if found.size == source.size => {
                digest(store, &key, &found)? == digest(store, &path::join(staging, name), source)?
            }
            (Backend::Bucket(_), _) => false,
        };
        if !keeps_name {
            let (folder, part) = path::split(file);
            let (number, rest) = part.split_at(part.find(['_', '.']).unwrap_or(part.len()));
            *file = path::join(folder, &format!("{number}-{id}{rest}"));
        }
    }
    Ok(moves)
}

fn digest(store: &dyn Store, key: &str, stat: &Stat) -> io::Result<u128> {
    let mut reader = store.read(key, &stat.version, 0..stat.size)?;
    let (mut hasher, mut buffer) = (Xxh3::new(), vec![0; 64 << 10]);
    while let count @ 1.. = reader.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
    }
    Ok(hasher.digest128())
}

pub(super) fn remove_claims(store: &dyn Store, staging: &str) -> io::Result<()> {
    for (name, _) in store.list(STAGING)? {
        let key = path::join(STAGING, &name);
        if name.starts_with(CLAIM) && store.read_whole(&key)?.as_deref() == Some(staging.as_bytes())
        {
            store.delete(&[key])?;
        }
    }
    Ok(())
}
