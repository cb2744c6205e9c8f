//! Making a committed output visible, and clearing away what was never committed.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::time::{Duration, Instant};

use serde::Deserialize;
use wisk_abi::Fault;
use wisk_abi::data::code;

use super::claim::Claim;
use super::plan::Plan;
use super::staging_folder;
use crate::error::AtPath;
use crate::roots::STAGING;
use crate::store::{Kind, Store};
use crate::{Manifest, Roots, path};

const SUCCESS: &str = "_SUCCESS";
const MOVES_PER_STEP: usize = 32;
/// How long a publisher goes on without checking that nobody else has finished its work.
const TRUST: Duration = Duration::from_secs(1);

impl Roots {
    /// Removes what an attempt staged and did not commit. Publish what it did commit first.
    pub fn discard_staged(&self, staging: &str) -> Result<(), Fault> {
        let folder = staging_folder(staging)?;
        for root in self.all.iter().filter(|root| root.writable) {
            // Most jobs save nothing.
            if root.store.stat(STAGING).at(STAGING)?.is_some() {
                root.store.remove(std::slice::from_ref(&folder)).at(STAGING)?;
                Claim::release_all(&*root.store, staging).at(STAGING)?;
                root.store.prune(STAGING);
            }
        }
        Ok(())
    }

    /// The attempts that have a staging folder, in any root.
    pub fn staged(&self) -> Result<BTreeSet<String>, Fault> {
        let mut attempts = BTreeSet::new();
        for root in self.all.iter().filter(|root| root.writable) {
            let names = root.store.list(STAGING).at(STAGING)?.into_iter().map(|(name, _)| name);
            attempts.extend(names.filter(|name| path::is_plain_name(name)));
        }
        Ok(attempts)
    }

    /// Makes a committed output visible. Idempotent, so anyone may finish what another began.
    pub fn publish(&self, manifest: &Manifest) -> Result<(), Fault> {
        let plan = Plan::deserialize(&manifest.plan).map_err(|error| {
            Fault::new(
                wisk_abi::code::INTERNAL,
                format!("the manifest of `{}` is damaged: {error}", manifest.path),
            )
        })?;
        let root = self.all.iter().find(|root| root.name == plan.root).ok_or_else(|| {
            let message = format!(
                "`{}` lies in the mount `{}`, which this worker lacks",
                manifest.path, plan.root
            );
            Fault::new(code::INVALID_ROOT, message)
        })?;
        let mut publisher = Publisher {
            store: &*root.store,
            claim: Claim::new(&root.store, &plan.target, &plan.staging),
            staging: staging_folder(&plan.staging)?,
            marker: plan.pending_marker(manifest.ordinal)?,
            plan: &plan,
            checked: None,
        };
        publisher.run().at(&manifest.path)
    }
}

struct Publisher<'a> {
    store: &'a dyn Store,
    plan: &'a Plan,
    claim: Claim<'a>,
    staging: String,
    marker: String,
    checked: Option<Instant>,
}

impl Publisher<'_> {
    fn run(&mut self) -> io::Result<()> {
        let (store, plan) = (self.store, self.plan);
        let at = |inner: &str| path::join(&plan.target, inner);
        if !self.is_pending()? {
            return Ok(());
        }
        let is_file = store.stat(&plan.target)?.is_some_and(|stat| stat.kind != Kind::Folder);
        store.remove(&[at(if is_file { "" } else { SUCCESS })])?;

        // An old file that has a new one's name is left for the move to replace, because it may
        // be the new one already.
        let files: HashSet<&str> = plan.moves.iter().map(|(_, file)| file.as_str()).collect();
        let folders: BTreeSet<&str> = files
            .iter()
            .flat_map(|file| file.match_indices('/').map(|(end, _)| &file[..end]))
            .collect();
        let mut uncleared: Vec<String> = plan.replaced.iter().cloned().collect();
        while let Some(folder) = uncleared.pop() {
            let mut stale = Vec::new();
            for (name, stat) in store.list(&at(&folder))? {
                let inner = path::join(&folder, &name);
                match stat.kind {
                    Kind::Folder if folders.contains(&*inner) => uncleared.push(inner),
                    Kind::File if files.contains(&*inner) || inner == SUCCESS => {}
                    _ => stale.push(at(&inner)),
                }
            }
            if !self.is_pending()? {
                return Ok(());
            }
            store.remove(&stale)?;
        }

        for step in plan.moves.chunks(MOVES_PER_STEP) {
            let moves: Vec<_> = step
                .iter()
                .map(|(name, file)| (path::join(&self.staging, name), at(file)))
                .collect();
            if !self.is_pending()? {
                return Ok(());
            }
            for ((_, file), moved) in moves.iter().zip(store.rename(&moves)?) {
                if !moved && store.stat(file)?.is_none() {
                    return Err(io::Error::other("one of its staged files has been removed"));
                }
            }
        }
        if plan.durable {
            folders.iter().try_for_each(|folder| store.sync(&at(folder)))?;
        }
        store.put(&at(SUCCESS), b"", true)?;
        if plan.durable {
            store.sync(&plan.target)?;
            store.sync(path::split(&plan.target).0)?;
        }
        // In this order: once the claim is free another job may replace the output, and nobody
        // must publish this one over it.
        store.remove(std::slice::from_ref(&self.marker))?;
        self.claim.release()
    }

    /// Keeps a publisher that stalled from touching what later jobs have written.
    fn is_pending(&mut self) -> io::Result<bool> {
        if self.checked.is_some_and(|checked| checked.elapsed() < TRUST) {
            return Ok(true);
        }
        if self.store.stat(&self.marker)?.is_none() {
            return Ok(false);
        }
        if self.checked.replace(Instant::now()).is_some() {
            self.claim.renew()?;
        }
        Ok(true)
    }
}
