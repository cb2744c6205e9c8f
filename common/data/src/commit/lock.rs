//! A lock on a path, which conflicts with locks on the folders above it and the paths below it.
//!
//! A waiting process may break the lock at any time. So the holder can rely only on the outcome of
//! its commit.

use std::io;
use std::sync::Arc;

use super::heartbeat::CommitHeartbeat;
use super::intent::{CommitHandle, CommitIntent, CommitOutcome};
use super::plan::PublishPlan;
use super::publish::publish;
use super::wait::CommitWaiter;
use crate::meter::unmetered;
use crate::store::{FileStore, STAGING_FOLDER};
use crate::{ResourceMeter, Roots};

/// One process's request for a lock. It keeps its age and its count of aborts across retries.
pub(crate) struct LockRequest<'a> {
    roots: &'a Roots,
    intent: CommitIntent,
}

pub(crate) struct PathLock<'a> {
    roots: &'a Roots,
    /// Unmetered: its requests go on when the sandbox stops, so that a cancel leaves nothing half
    /// done.
    commit: CommitHandle,
    heartbeat: Arc<dyn ResourceMeter>,
    may_be_committed: bool,
}

impl<'a> LockRequest<'a> {
    pub fn exclusive(roots: &'a Roots, staging: &str) -> Self {
        let (staging, since) = (staging.to_owned(), roots.clock.now().as_micros() as u64);
        Self { roots, intent: CommitIntent { staging, since, ..CommitIntent::default() } }
    }

    pub fn shared(roots: &'a Roots, staging: &str) -> Self {
        let mut request = Self::exclusive(roots, staging);
        request.intent.is_shared = true;
        request
    }

    /// Makes others wait twice as long before they break this request's next lock.
    pub fn count_abort(&mut self) {
        self.intent.aborts += 1;
    }

    /// Writes an intent for `key`, and waits until no conflicting intent is left.
    pub fn acquire(
        &self,
        store: &Arc<dyn FileStore>,
        key: &str,
        meter: &Arc<dyn ResourceMeter>,
    ) -> io::Result<PathLock<'a>> {
        let roots = self.roots;
        let mut waiter = CommitWaiter::new(roots, meter);
        loop {
            let id = format!("{:016x}", roots.clock.random());
            let intent = CommitIntent { id, key: key.to_owned(), ..self.intent.clone() };
            let commit = CommitHandle {
                store: Arc::clone(store).with_meter(&unmetered()),
                is_writable: true,
                intent,
            };
            let heartbeat = CommitHeartbeat::new(roots, &commit, meter);
            let lock =
                PathLock { roots, commit: commit.clone(), heartbeat, may_be_committed: false };
            commit.write_intent()?;

            // The younger of two conflicting intents is dropped, so that they do not wait for each
            // other.
            let mut lock = Some(lock);
            loop {
                let conflicts = conflicting_commits(roots, &commit, meter)?;
                if conflicts.is_empty() {
                    break;
                }
                lock.take_if(|_| {
                    conflicts
                        .iter()
                        .any(|conflict| conflict.lock_queue_order() < commit.lock_queue_order())
                });
                if let Some(lock) = &lock {
                    lock.heartbeat.check().map_err(io::Error::other)?;
                }
                conflicts.iter().try_for_each(|conflict| waiter.take_over_if_stalled(conflict))?;
                waiter.back_off()?;
            }
            if let Some(lock) = lock {
                return Ok(lock);
            }
        }
    }
}

fn conflicting_commits(
    roots: &Roots,
    own: &CommitHandle,
    meter: &Arc<dyn ResourceMeter>,
) -> io::Result<Vec<CommitHandle>> {
    let mut commits = CommitHandle::list_in_overlapping_roots(roots, &*own.store, meter)?;
    commits.retain(|other| {
        let may_share = other.intent.is_shared && own.intent.is_shared;
        other.intent.id != own.intent.id && !may_share && other.scope().overlaps(&own.scope())
    });
    Ok(commits)
}

impl PathLock<'_> {
    pub fn id(&self) -> &str {
        &self.commit.intent.id
    }

    /// Work that checks this meter keeps waiters from breaking the lock.
    pub fn meter(&self) -> &Arc<dyn ResourceMeter> {
        &self.heartbeat
    }

    /// A broken lock never comes back, so `true` means that the lock has been held all along.
    pub fn is_held(&self) -> io::Result<bool> {
        self.commit.intent_exists()
    }

    /// Stages the file that will become `_SUCCESS`, and returns its name.
    pub fn stage_success_file(&self) -> io::Result<String> {
        let name = self.commit.success_file_name();
        let key = self.commit.staged_key(&name);
        self.commit.store.create(&key, &key)?.finish(false)?;
        Ok(name)
    }

    /// Commits `plan` unless the lock was broken, and then publishes it.
    pub fn commit_and_publish(&mut self, plan: &PublishPlan) -> io::Result<CommitOutcome> {
        let (commit, meter) = (&self.commit, unmetered());
        self.may_be_committed = true;
        if commit.commit_unless_aborted(plan)? && commit.intent_exists()? {
            publish(self.roots, commit, plan, &meter, false)?;
            // Another process may have taken over.
            CommitWaiter::new(self.roots, &meter).finish(commit)?;
        }
        commit.outcome()
    }

    /// Releases the lock and deletes the commit's decision. Call it only once nobody needs to look
    /// up the outcome.
    pub fn release(mut self) {
        self.may_be_committed = false;
    }
}

impl Drop for PathLock<'_> {
    /// If this fails, a waiting process aborts or publishes the intent, and the attempt's cleanup
    /// removes the other files.
    fn drop(&mut self) {
        let commit = &self.commit;
        if !self.may_be_committed && commit.delete_intent().is_ok() {
            let _ = commit.store.remove(&commit.commit_folder_key(""));
            let _ = commit.store.delete(&[commit.staged_key(&commit.success_file_name())]);
            commit.store.remove_if_empty(&commit.staged_key(""));
            commit.store.remove_if_empty(STAGING_FOLDER);
        }
    }
}
