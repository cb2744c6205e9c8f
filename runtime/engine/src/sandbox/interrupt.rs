//! Stopping a guest that computes, or making it give way, as a JVM does at its safepoints.
//!
//! A module is rewritten to read its memory's poll page at the start of each function and each turn
//! of a loop. To interrupt it, a watching thread shuts that page, and the read faults. wasmtime's
//! epochs would do the same with a branch and a call, for which Cranelift moves a loop's values from
//! registers to the stack.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, OnceLock};
use std::thread::{self, Thread};
use std::time::Instant;

use parking_lot::Mutex;
use wasmtime::Store;
use wisk_abi::Fault;

use super::mapping::PollPage;
use crate::fault::io;
use crate::stop::{POLL, Stop};

static WATCHED: Mutex<Vec<Arc<Interrupts>>> = Mutex::new(Vec::new());
static WATCHER: LazyLock<io::Result<Thread>> = LazyLock::new(|| {
    let watcher = thread::Builder::new().name("interrupts".into()).spawn(watch)?;
    Ok(watcher.thread().clone())
});
/// Whether some turn ends before the watcher's next round. Short tasks never get that far.
static HAS_LONG_TASK: AtomicBool = AtomicBool::new(false);

/// A task's share of its slot.
pub(crate) trait Turns: Send + Sync {
    fn turn_ends(&self) -> Instant;

    /// Whether another job waits for a slot.
    fn has_rival(&self) -> bool;

    /// Once the task has had its turn, lets whoever has the best claim run, and waits for the next.
    fn share(&self, stop: &Stop) -> Result<(), Fault>;
}

struct Interrupts {
    page: PollPage,
    stop: Stop,
    turns: Option<Arc<dyn Turns>>,
    stopped_by: OnceLock<Fault>,
}

/// The guest can be interrupted until this is dropped.
pub(super) struct Watch(Arc<Interrupts>);

impl Watch {
    pub fn start<T>(
        store: &mut Store<T>,
        page: PollPage,
        stop: Stop,
        turns: Option<Arc<dyn Turns>>,
    ) -> Result<Self, Fault> {
        WATCHER.as_ref().map_err(io("start a thread"))?;
        let watched = Arc::new(Interrupts { page, stop, turns, stopped_by: OnceLock::new() });
        let interrupts = Arc::clone(&watched);
        watched.page.on_fault(store, move || interrupts.answer());
        WATCHED.lock().push(Arc::clone(&watched));
        Ok(Self(watched))
    }

    /// The reason, if the guest's trap was an interruption that ended it.
    pub fn stopped_by(&self) -> Option<Fault> {
        self.0.stopped_by.get().cloned()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        WATCHED.lock().retain(|other| !Arc::ptr_eq(other, &self.0));
    }
}

/// Where a guest that runs or sleeps is stopped, or made to give way.
pub(super) fn pause(stop: &Stop, turns: Option<&dyn Turns>) -> Result<(), Fault> {
    stop.check()?;
    turns.map_or(Ok(()), |turns| turns.share(stop))
}

/// Says that a task waits for a slot, so that it need not wait for the watcher too.
pub(crate) fn note_rival() {
    if HAS_LONG_TASK.load(SeqCst)
        && let Ok(watcher) = &*WATCHER
    {
        watcher.unpark();
    }
}

impl Interrupts {
    /// On the guest's thread. Says whether it may go on.
    fn answer(&self) -> bool {
        let outcome = pause(&self.stop, self.turns.as_deref())
            .and_then(|()| self.page.set_open(true).map_err(io("resume a sandbox")));
        if self.turns.as_ref().is_some_and(|turns| turns.has_rival()) {
            note_rival();
        }
        outcome.map_err(|fault| self.stopped_by.set(fault)).is_ok()
    }

    fn interrupt(&self) {
        // The next round tries again.
        let _ = self.page.set_open(false);
    }
}

fn watch() {
    loop {
        let now = Instant::now();
        let (mut next_round, mut has_long_task) = (now + POLL, false);
        for guest in WATCHED.lock().iter() {
            if guest.stop.check().is_err() {
                guest.interrupt();
            }
            let Some(turns) = &guest.turns else { continue };
            let ends = turns.turn_ends();
            has_long_task |= ends <= now + POLL;
            if ends < next_round && turns.has_rival() {
                if ends <= now { guest.interrupt() } else { next_round = ends }
            }
        }
        HAS_LONG_TASK.store(has_long_task, SeqCst);
        thread::park_timeout(next_round.saturating_duration_since(Instant::now()));
    }
}
