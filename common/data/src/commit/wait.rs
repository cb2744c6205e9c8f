//! Waiting for another's commit, and taking it over if it makes no progress.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::intent::{Commit, Scope};
use super::publish::publish;
use crate::error::{AtPath, Result};
use crate::roots::Place;
use crate::store::Stat;
use crate::{Meter, Roots};

/// How long a commit may show no progress. Four heartbeats.
const PATIENCE: Duration = Duration::from_secs(2);
const MOST_DOUBLINGS: u32 = 8;
/// A process that cannot write leaves time for one that can.
const READ_ONLY_DOUBLINGS: u32 = 3;
const SHORTEST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Waiter<'a> {
    roots: &'a Roots,
    meter: &'a Arc<dyn Meter>,
    started: Duration,
    watched: HashMap<String, Progress>,
}

/// What a commit's own folder has looked like, and since when.
struct Progress {
    entries: Vec<(String, Stat)>,
    since: Duration,
    /// Each doubles this waiter's patience, so that two cannot take over from each other for ever.
    takeovers: u32,
}

impl<'a> Waiter<'a> {
    pub fn new(roots: &'a Roots, meter: &'a Arc<dyn Meter>) -> Self {
        Self { roots, meter, started: roots.clock.now(), watched: HashMap::new() }
    }

    /// For a random time, so that waiters that collided once do not collide again.
    pub fn pause(&self) -> io::Result<()> {
        self.meter.check().map_err(io::Error::other)?;
        let clock = &self.roots.clock;
        let waited = clock.now().saturating_sub(self.started);
        let pause = (waited / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        clock.sleep(pause * (50 + (clock.random() % 100) as u32) / 100);
        Ok(())
    }

    /// Aborts or publishes `commit` if it has stalled since this waiter first saw it.
    pub fn take_over_if_stalled(&mut self, commit: &Commit) -> io::Result<()> {
        let mut entries = commit.store.list(&commit.own(""))?;
        entries.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        let now = self.roots.clock.now();
        let progress = (self.watched.entry(commit.intent.id.clone())).or_insert(Progress {
            entries: Vec::new(),
            since: now,
            takeovers: 0,
        });
        if progress.entries != entries {
            (progress.entries, progress.since) = (entries, now);
        }
        let doublings = match commit.is_writable {
            true => commit.intent.aborts.saturating_add(progress.takeovers).min(MOST_DOUBLINGS),
            false => READ_ONLY_DOUBLINGS,
        };
        if now.abs_diff(progress.since) < PATIENCE * (1 << doublings) {
            return Ok(());
        }
        if !commit.is_writable {
            return Err(io::Error::other(
                "a save to it stopped half way, and cannot be finished through a read-only mount",
            ));
        }
        (progress.since, progress.takeovers) = (now, progress.takeovers + 1);
        if commit.decide(None)?
            && let Some(plan) = commit.plan()?
        {
            publish(self.roots, commit, &plan, self.meter, true)?;
        }
        Ok(())
    }

    /// Returns once the intent is gone.
    pub fn finish(&mut self, commit: &Commit) -> io::Result<()> {
        while commit.is_announced()? {
            self.take_over_if_stalled(commit)?;
            self.pause()?;
        }
        Ok(())
    }
}

/// Finishes those of `commits` that are committed, and says whether there were any.
pub(super) fn finish_committed(
    roots: &Roots,
    commits: impl IntoIterator<Item = Commit>,
    meter: &Arc<dyn Meter>,
) -> io::Result<bool> {
    let mut found = false;
    for commit in commits {
        if !commit.intent.is_shared && commit.is_committed()? {
            Waiter::new(roots, meter).finish(&commit)?;
            found = true;
        }
    }
    Ok(found)
}

/// Finishes what is committed to a place, or to one inside or around it.
pub(crate) fn finish_commits_at(
    roots: &Roots,
    place: &Place,
    meter: &Arc<dyn Meter>,
) -> Result<()> {
    let store = &*place.root.store;
    let scope = Scope::new(store, &place.key);
    let commits = Commit::all_near(roots, store, meter).at(&place.path)?.into_iter();
    let overlapping = commits.filter(|commit| commit.scope().overlaps(&scope));
    finish_committed(roots, overlapping, meter).map(drop).at(&place.path)
}
