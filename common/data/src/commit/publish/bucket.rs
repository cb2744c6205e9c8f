//! Publishing in a bucket, where nothing can keep a stalled publisher from sending its requests.
//!
//! So each request is harmless when late. No part's name is ever used again, so a late deletion finds
//! nothing. All that is added is a copy of a staged object, and those are deleted before the intent
//! is, so a late copy finds nothing either. The one name that is reused is `_SUCCESS`.

use std::collections::{BTreeSet, HashMap};
use std::io;

use super::give_up_or_fail;
use crate::commit::intent::{Commit, Outcome};
use crate::commit::lock::LockRequest;
use crate::commit::plan::{Plan, SUCCESS};
use crate::memory::unmetered;
use crate::store::Bucket;
use crate::{Roots, path};

/// How many copies a publisher sends before it notices that another has finished.
const COPIES_PER_STEP: usize = 256;

pub(super) fn publish(
    roots: &Roots,
    bucket: &dyn Bucket,
    commit: &Commit,
    plan: &Plan,
) -> io::Result<()> {
    let mut publisher = Publisher { bucket, commit, plan, has_removed_marker: false };
    let result = publisher.run();
    // Even if the sandbox must stop, as one whose worker has just woken up must.
    let commit = commit.watched(&unmetered());
    if publisher.has_removed_marker && !commit.store.exists(&commit.staged(&plan.marker))? {
        restore_marker(roots, &commit)?;
    }
    result
}

struct Publisher<'a> {
    bucket: &'a dyn Bucket,
    commit: &'a Commit,
    plan: &'a Plan,
    /// And has not put it back.
    has_removed_marker: bool,
}

impl<'a> Publisher<'a> {
    fn at(&self, inner: &str) -> String {
        path::join(&self.commit.intent.key, inner)
    }

    fn delete(&self, paths: &[String]) -> io::Result<()> {
        self.commit.store.delete(&paths.iter().map(|inner| self.at(inner)).collect::<Vec<_>>())
    }

    fn run(&mut self) -> io::Result<()> {
        let (commit, store) = (self.commit, &*self.commit.store);
        let marker = commit.staged(&self.plan.marker);
        if store.exists(&marker)? {
            match self.replace_files()? {
                // The marker's source goes first, so this is no other publisher's doing.
                Some(missing) if store.exists(&marker)? => give_up_or_fail(commit, missing)?,
                Some(_) => {}
                None => store.delete(&[marker])?,
            }
        }
        let sources = self.plan.moves.iter().map(|(name, _)| commit.staged(name));
        store.delete(&sources.collect::<Vec<_>>())?;
        commit.withdraw()
    }

    /// Stops at a file that is neither staged nor published, and gives its path.
    fn replace_files(&mut self) -> io::Result<Option<&'a str>> {
        let (commit, plan) = (self.commit, self.plan);
        let copied = self.copied_already()?;
        if copied.is_empty() && commit.store.exists(&self.at(SUCCESS))? {
            self.has_removed_marker = true;
            commit.watched(&unmetered()).store.delete(&[self.at(SUCCESS)])?;
        }
        self.delete(&plan.obstacles)?;
        // On Azure, a copy that has begun and not ended is an empty object.
        let is_needed = |file| copied.get(file).is_none_or(|&size| size == 0);
        let moves: Vec<_> = plan.moves.iter().filter(|(_, file)| is_needed(file)).collect();
        for step in moves.chunks(COPIES_PER_STEP) {
            let copies = step.iter().map(|(name, file)| (commit.staged(name), self.at(file)));
            for ((_, file), found) in
                step.iter().zip(self.bucket.copy(&copies.collect::<Vec<_>>())?)
            {
                if !found && !commit.store.exists(&self.at(file))? {
                    return Ok(Some(file));
                }
            }
        }
        self.delete(&plan.obsolete)?;
        let marked = self.bucket.copy(&[(commit.staged(&plan.marker), self.at(SUCCESS))])?;
        self.has_removed_marker &= marked != [true];
        Ok(None)
    }

    /// What earlier publishers have copied, with its size, if they got as far as the first file.
    fn copied_already(&self) -> io::Result<HashMap<String, u64>> {
        let (store, mut copied) = (&self.commit.store, HashMap::new());
        if let Some((_, first)) = self.plan.moves.first()
            && store.exists(&self.at(first))?
        {
            let files = self.plan.moves.iter().map(|(_, file)| path::split(file).0);
            for folder in files.collect::<BTreeSet<_>>() {
                let children = store.list(&self.at(folder))?;
                copied.extend(
                    children.iter().map(|(name, stat)| (path::join(folder, name), stat.size)),
                );
            }
        }
        Ok(copied)
    }
}

/// A publisher that finds its commit finished may have deleted `_SUCCESS` after that. It puts the
/// file back through a commit of its own, so as not to mark another's half output as whole.
fn restore_marker(roots: &Roots, commit: &Commit) -> io::Result<()> {
    let (store, folder, meter) = (&commit.store, &commit.intent.key, unmetered());
    let is_needed = || Ok::<_, io::Error>(!store.exists(&path::join(folder, SUCCESS))?);
    let mut request = LockRequest::exclusive(roots, &commit.intent.staging);
    while is_needed()? {
        let mut lock = request.acquire(store, folder, &meter)?;
        if !is_needed()? || store.list(folder)?.is_empty() {
            break;
        }
        let outcome = lock.commit(&Plan { marker: lock.stage_marker()?, ..Plan::default() })?;
        lock.forget();
        if outcome == Outcome::Aborted {
            request.note_abort();
        }
    }
    Ok(())
}
