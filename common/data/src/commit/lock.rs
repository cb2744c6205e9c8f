//! A lock on a path and all that lies inside or around it.
//!
//! A waiter may break it at any time, so its holder acts on nothing but its own commit succeeding.

use std::io;
use std::sync::Arc;

use super::heartbeat::Heartbeat;
use super::intent::{Commit, Intent, Outcome};
use super::plan::Plan;
use super::publish::publish;
use super::wait::Waiter;
use crate::memory::unmetered;
use crate::roots::STAGING;
use crate::store::Store;
use crate::{Meter, Roots};

/// One process's tries at getting a lock and keeping it for long enough.
pub(crate) struct LockRequest<'a> {
    roots: &'a Roots,
    intent: Intent,
}

pub(crate) struct PathLock<'a> {
    roots: &'a Roots,
    /// Its requests go on when the sandbox stops, so that a cancel leaves nothing half done.
    commit: Commit,
    heartbeat: Arc<dyn Meter>,
    may_be_committed: bool,
}

impl<'a> LockRequest<'a> {
    pub fn exclusive(roots: &'a Roots, staging: &str) -> Self {
        let (staging, since) = (staging.to_owned(), roots.clock.now().as_micros() as u64);
        Self { roots, intent: Intent { staging, since, ..Intent::default() } }
    }

    pub fn shared(roots: &'a Roots, staging: &str) -> Self {
        let mut request = Self::exclusive(roots, staging);
        request.intent.is_shared = true;
        request
    }

    /// The next lock will be left alone for longer.
    pub fn note_abort(&mut self) {
        self.intent.aborts += 1;
    }

    pub fn acquire(
        &self,
        store: &Arc<dyn Store>,
        key: &str,
        meter: &Arc<dyn Meter>,
    ) -> io::Result<PathLock<'a>> {
        let roots = self.roots;
        let mut waiter = Waiter::new(roots, meter);
        loop {
            let id = format!("{:016x}", roots.clock.random());
            let intent = Intent { id, key: key.to_owned(), ..self.intent.clone() };
            let commit = Commit {
                store: Arc::clone(store).watched(&unmetered()),
                is_writable: true,
                intent,
            };
            let heartbeat = Heartbeat::new(roots, &commit, meter);
            let lock =
                PathLock { roots, commit: commit.clone(), heartbeat, may_be_committed: false };
            commit.announce()?;

            // The younger of two steps back, so that they do not wait for each other.
            let mut lock = Some(lock);
            loop {
                let rivals = rivals(roots, &commit, meter)?;
                if rivals.is_empty() {
                    break;
                }
                lock.take_if(|_| rivals.iter().any(|rival| rival.age() < commit.age()));
                if let Some(lock) = &lock {
                    lock.heartbeat.check().map_err(io::Error::other)?;
                }
                rivals.iter().try_for_each(|rival| waiter.take_over_if_stalled(rival))?;
                waiter.pause()?;
            }
            if let Some(lock) = lock {
                return Ok(lock);
            }
        }
    }
}

fn rivals(roots: &Roots, own: &Commit, meter: &Arc<dyn Meter>) -> io::Result<Vec<Commit>> {
    let mut commits = Commit::all_near(roots, &*own.store, meter)?;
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
    pub fn meter(&self) -> &Arc<dyn Meter> {
        &self.heartbeat
    }

    /// If so, it has been held all along.
    pub fn is_held(&self) -> io::Result<bool> {
        self.commit.is_announced()
    }

    /// Stages the file that will become `_SUCCESS`, and gives its name.
    pub fn stage_marker(&self) -> io::Result<String> {
        let name = self.commit.marker_name();
        let key = self.commit.staged(&name);
        self.commit.store.create(&key, &key)?.finish(false)?;
        Ok(name)
    }

    /// Commits `plan` unless the lock was broken, and then publishes it.
    pub fn commit(&mut self, plan: &Plan) -> io::Result<Outcome> {
        let (commit, meter) = (&self.commit, unmetered());
        self.may_be_committed = true;
        if commit.decide(Some(plan))? && commit.is_announced()? {
            publish(self.roots, commit, plan, &meter, false)?;
            // Another process may have taken over.
            Waiter::new(self.roots, &meter).finish(commit)?;
        }
        commit.outcome()
    }

    /// Removes the record of the commit's outcome, which nobody may need any more.
    pub fn forget(mut self) {
        self.may_be_committed = false;
    }
}

impl Drop for PathLock<'_> {
    /// What this leaves, a waiter aborts or publishes, and the attempt's cleanup removes.
    fn drop(&mut self) {
        let commit = &self.commit;
        if !self.may_be_committed && commit.withdraw().is_ok() {
            let _ = commit.store.remove(&commit.own(""));
            let _ = commit.store.delete(&[commit.staged(&commit.marker_name())]);
            commit.store.prune(&commit.staged(""));
            commit.store.prune(STAGING);
        }
    }
}
