//! Waits for another process's commit, and takes it over if it makes no progress.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::intent::{CommitHandle, LockScope};
use super::publish::publish;
use crate::error::{AtPath, Result};
use crate::roots::ResolvedPath;
use crate::store::FileStat;
use crate::{ResourceMeter, Roots};

/// How long a commit may show no progress before it is taken over: four heartbeats.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_DOUBLINGS: u32 = 8;
/// A process that cannot write waits longer, to leave time for one that can take over.
const READ_ONLY_DOUBLINGS: u32 = 3;
const MIN_BACKOFF: Duration = Duration::from_millis(4);
const MAX_BACKOFF: Duration = Duration::from_millis(200);

pub(super) struct CommitWaiter<'a> {
    roots: &'a Roots,
    meter: &'a Arc<dyn ResourceMeter>,
    started: Duration,
    progress_by_commit: HashMap<String, CommitProgress>,
}

/// The last listing of a commit's own folder, and since when it has not changed.
struct CommitProgress {
    entries: Vec<(String, FileStat)>,
    since: Duration,
    /// Each takeover doubles the timeout, so that two processes cannot take over from each other
    /// for ever.
    takeovers: u32,
}

impl<'a> CommitWaiter<'a> {
    pub fn new(roots: &'a Roots, meter: &'a Arc<dyn ResourceMeter>) -> Self {
        Self { roots, meter, started: roots.clock.now(), progress_by_commit: HashMap::new() }
    }

    /// Sleeps for a random time, so that waiters that collided once do not collide again.
    pub fn back_off(&self) -> io::Result<()> {
        self.meter.check().map_err(io::Error::other)?;
        let clock = &self.roots.clock;
        let waited = clock.now().saturating_sub(self.started);
        let pause = (waited / 8).clamp(MIN_BACKOFF, MAX_BACKOFF);
        clock.sleep(pause * (50 + (clock.random() % 100) as u32) / 100);
        Ok(())
    }

    /// Aborts or publishes `commit` if it has stalled since this waiter first saw it.
    pub fn take_over_if_stalled(&mut self, commit: &CommitHandle) -> io::Result<()> {
        let mut entries = commit.store.list(&commit.commit_folder_key(""))?;
        entries.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        let now = self.roots.clock.now();
        let progress = (self.progress_by_commit.entry(commit.intent.id.clone()))
            .or_insert(CommitProgress { entries: Vec::new(), since: now, takeovers: 0 });
        if progress.entries != entries {
            (progress.entries, progress.since) = (entries, now);
        }
        let doublings = match commit.is_writable {
            true => commit.intent.aborts.saturating_add(progress.takeovers).min(MAX_DOUBLINGS),
            false => READ_ONLY_DOUBLINGS,
        };
        if now.abs_diff(progress.since) < STALL_TIMEOUT * (1 << doublings) {
            return Ok(());
        }
        if !commit.is_writable {
            return Err(io::Error::other(
                "a save to it stopped half way, and cannot be finished through a read-only mount",
            ));
        }
        (progress.since, progress.takeovers) = (now, progress.takeovers + 1);
        if commit.abort_unless_committed()?
            && let Some(plan) = commit.read_committed_plan()?
        {
            publish(self.roots, commit, &plan, self.meter, true)?;
        }
        Ok(())
    }

    /// Returns once the intent is gone.
    pub fn finish(&mut self, commit: &CommitHandle) -> io::Result<()> {
        while commit.intent_exists()? {
            self.take_over_if_stalled(commit)?;
            self.back_off()?;
        }
        Ok(())
    }
}

/// Finishes those of `commits` that are committed, and returns whether there were any.
pub(super) fn finish_committed(
    roots: &Roots,
    commits: impl IntoIterator<Item = CommitHandle>,
    meter: &Arc<dyn ResourceMeter>,
) -> io::Result<bool> {
    let mut found = false;
    for commit in commits {
        if !commit.intent.is_shared && commit.is_committed()? {
            CommitWaiter::new(roots, meter).finish(&commit)?;
            found = true;
        }
    }
    Ok(found)
}

/// Finishes the committed saves to a path, to the folders above it and to the paths below it.
pub(crate) fn finish_commits_at(
    roots: &Roots,
    resolved: &ResolvedPath,
    meter: &Arc<dyn ResourceMeter>,
) -> Result<()> {
    let store = &*resolved.root.store;
    let scope = LockScope::new(store, &resolved.key);
    let commits = CommitHandle::list_in_overlapping_roots(roots, store, meter)
        .at(&resolved.path)?
        .into_iter();
    let overlapping = commits.filter(|commit| commit.scope().overlaps(&scope));
    finish_committed(roots, overlapping, meter).map(drop).at(&resolved.path)
}
