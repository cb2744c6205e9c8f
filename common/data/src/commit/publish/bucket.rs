//! Publishing in a bucket, where nothing can keep a stalled publisher from sending its requests.
//!
//! So each request must be harmless when it is late. A part's name is never reused, so a late
//! deletion finds nothing. Parts are added only by copying staged objects, which are deleted before
//! the intent, so a late copy finds nothing either. The only name that is reused is `_SUCCESS`.

use std::collections::{BTreeSet, HashMap};
use std::io;

use super::missing_part::abandon_or_fail;
use crate::commit::intent::{CommitHandle, CommitOutcome};
use crate::commit::lock::LockRequest;
use crate::commit::plan::{PublishPlan, SUCCESS_FILE};
use crate::meter::unmetered;
use crate::store::BucketOps;
use crate::{Roots, path};

/// How many copies a publisher sends before it notices that another has finished.
const COPIES_PER_STEP: usize = 256;

pub(super) fn publish(
    roots: &Roots,
    bucket: &dyn BucketOps,
    commit: &CommitHandle,
    plan: &PublishPlan,
) -> io::Result<()> {
    let mut publisher = BucketPublisher { bucket, commit, plan, has_removed_success_file: false };
    let result = publisher.run();
    // Unmetered, since this must happen even if the sandbox is stopping, as it is after a long
    // stall.
    let commit = commit.with_meter(&unmetered());
    if publisher.has_removed_success_file
        && !commit.store.exists(&commit.staged_key(&plan.marker))?
    {
        restore_success_file(roots, &commit)?;
    }
    result
}

struct BucketPublisher<'a> {
    bucket: &'a dyn BucketOps,
    commit: &'a CommitHandle,
    plan: &'a PublishPlan,
    /// Whether this publisher has deleted `_SUCCESS` and not yet put it back.
    has_removed_success_file: bool,
}

impl<'a> BucketPublisher<'a> {
    fn output_key(&self, relative: &str) -> String {
        path::join(&self.commit.intent.key, relative)
    }

    fn delete(&self, paths: &[String]) -> io::Result<()> {
        self.commit
            .store
            .delete(&paths.iter().map(|relative| self.output_key(relative)).collect::<Vec<_>>())
    }

    fn run(&mut self) -> io::Result<()> {
        let (commit, store) = (self.commit, &*self.commit.store);
        let marker = commit.staged_key(&self.plan.marker);
        if store.exists(&marker)? {
            match self.replace_files()? {
                // A publisher deletes the staged `_SUCCESS` before the staged parts, so no other
                // publisher deleted this part.
                Some(missing) if store.exists(&marker)? => abandon_or_fail(commit, missing)?,
                Some(_) => {}
                None => store.delete(&[marker])?,
            }
        }
        let sources = self.plan.moves.iter().map(|(name, _)| commit.staged_key(name));
        store.delete(&sources.collect::<Vec<_>>())?;
        commit.delete_intent()
    }

    /// Stops at a part that is neither staged nor published, and returns its path.
    fn replace_files(&mut self) -> io::Result<Option<&'a str>> {
        let (commit, plan) = (self.commit, self.plan);
        let copied = self.copied_already()?;
        if copied.is_empty() && commit.store.exists(&self.output_key(SUCCESS_FILE))? {
            self.has_removed_success_file = true;
            commit.with_meter(&unmetered()).store.delete(&[self.output_key(SUCCESS_FILE)])?;
        }
        self.delete(&plan.obstacles)?;
        // On Azure, a copy that has begun and not ended is an empty object.
        let is_needed = |file| copied.get(file).is_none_or(|&size| size == 0);
        let moves: Vec<_> = plan.moves.iter().filter(|(_, file)| is_needed(file)).collect();
        for step in moves.chunks(COPIES_PER_STEP) {
            let copies =
                step.iter().map(|(name, file)| (commit.staged_key(name), self.output_key(file)));
            for ((_, file), found) in
                step.iter().zip(self.bucket.copy(&copies.collect::<Vec<_>>())?)
            {
                if !found && !commit.store.exists(&self.output_key(file))? {
                    return Ok(Some(file));
                }
            }
        }
        self.delete(&plan.obsolete)?;
        let marked = self
            .bucket
            .copy(&[(commit.staged_key(&plan.marker), self.output_key(SUCCESS_FILE))])?;
        self.has_removed_success_file &= marked != [true];
        Ok(None)
    }

    /// The parts that earlier publishers have copied, with their sizes. Empty unless the first part
    /// is there.
    fn copied_already(&self) -> io::Result<HashMap<String, u64>> {
        let (store, mut copied) = (&self.commit.store, HashMap::new());
        if let Some((_, first)) = self.plan.moves.first()
            && store.exists(&self.output_key(first))?
        {
            let files = self.plan.moves.iter().map(|(_, file)| path::split(file).0);
            for folder in files.collect::<BTreeSet<_>>() {
                let children = store.list(&self.output_key(folder))?;
                copied.extend(
                    children.iter().map(|(name, stat)| (path::join(folder, name), stat.size)),
                );
            }
        }
        Ok(copied)
    }
}

/// A stalled publisher may have deleted `_SUCCESS` after another finished its commit. It puts the
/// file back through a new commit, so that it cannot mark another save's half-published output as
/// complete.
fn restore_success_file(roots: &Roots, commit: &CommitHandle) -> io::Result<()> {
    let (store, folder, meter) = (&commit.store, &commit.intent.key, unmetered());
    let is_needed = || Ok::<_, io::Error>(!store.exists(&path::join(folder, SUCCESS_FILE))?);
    let mut request = LockRequest::exclusive(roots, &commit.intent.staging);
    while is_needed()? {
        let mut lock = request.acquire(store, folder, &meter)?;
        if !is_needed()? || store.list(folder)?.is_empty() {
            break;
        }
        let outcome = lock.commit_and_publish(&PublishPlan {
            marker: lock.stage_success_file()?,
            ..PublishPlan::default()
        })?;
        lock.release();
        if outcome == CommitOutcome::Aborted {
            request.count_abort();
        }
    }
    Ok(())
}
