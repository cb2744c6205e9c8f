//! Pausing or stopping a guest that computes, as a JVM does at its safepoints.
//!
//! A module is rewritten to read its memory's poll page at the start of each function and each turn
//! of a loop. To interrupt it, another thread shuts that page, and the read faults. The signal handler
//! decides nothing: it reads one word, and sleeps on that word while the guest is paused.
//!
//! So no other host code can run at a poll, and the profiler adds calls of its own. wasmtime's epochs
//! are not used, since their branch and call make Cranelift move a loop's values to the stack.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wasmtime::Store;
use wisk_abi::Fault;

use super::mapping::PollPage;
use crate::fault::io;
use crate::stop::{POLL, Stop};

/// The low bits of [`Interrupt::word`]. The rest count how often it has changed.
const STATE: u32 = 0b11;
const RUNNING: u32 = 0;
const PAUSED: u32 = 1;
const STOPPED: u32 = 2;

static WATCHED: Mutex<Vec<Arc<Interrupt>>> = Mutex::new(Vec::new());
static WATCHER: LazyLock<io::Result<()>> =
    LazyLock::new(|| thread::Builder::new().name("stops".into()).spawn(watch).map(drop));

/// Whether one sandbox may run. It can be paused before its guest exists.
#[derive(Default)]
pub(crate) struct Interrupt {
    /// The poll page is open for as long as this holds any one value that says [`RUNNING`].
    word: AtomicU32,
    /// The last such value at which the handler let the guest try again, plus 1.
    retried_at: AtomicU32,
    has_trapped: AtomicBool,
    /// Held while `word` changes. The handler never takes it.
    guest: Mutex<Option<(PollPage, Stop)>>,
    /// The length of the pauses that have ended, and the start of one that has not.
    pauses: Mutex<(Duration, Option<Instant>)>,
}

/// The guest can be interrupted until this is dropped.
pub(super) struct Attached {
    interrupt: Arc<Interrupt>,
    stop: Stop,
}

impl Interrupt {
    /// The guest waits at its next poll. A host call that it is in goes on until it returns.
    pub fn pause(&self) {
        let guest = self.guest.lock();
        if self.state() == RUNNING {
            self.set_state(PAUSED);
            // If this fails, the guest only runs out of turn.
            let _ = guest.as_ref().map(|(page, _)| page.set_open(false));
        }
    }

    pub fn resume(&self) {
        let guest = self.guest.lock();
        if self.state() != PAUSED {
            return;
        }
        if let Some((page, stop)) = &*guest
            && let Err(error) = page.set_open(true)
        {
            stop.raise(io("resume a sandbox")(error));
            return;
        }
        self.set_state(RUNNING);
    }

    pub(super) fn attach<T>(
        self: &Arc<Self>,
        store: &mut Store<T>,
        page: PollPage,
        stop: Stop,
    ) -> Result<Attached, Fault> {
        WATCHER.as_ref().map_err(io("start a thread"))?;
        let interrupt = Arc::clone(self);
        page.on_fault(store, move || interrupt.wait_at_poll());
        let mut guest = self.guest.lock();
        page.set_open(self.state() == RUNNING).map_err(io("start a sandbox"))?;
        *guest = Some((page, stop.clone()));
        drop(guest);
        WATCHED.lock().push(Arc::clone(self));
        Ok(Attached { interrupt: Arc::clone(self), stop })
    }

    /// Runs in the signal handler, so it may use only atomics and the futex. Says whether the guest
    /// should poll again, rather than trap.
    fn wait_at_poll(&self) -> bool {
        loop {
            let word = self.word.load(SeqCst);
            match word & STATE {
                // A first fault may be from before the page was opened. A second is a stray write.
                RUNNING => return self.retried_at.swap(word + 1, SeqCst) != word + 1,
                PAUSED => atomic_wait::wait(&self.word, word),
                _ => {
                    self.has_trapped.store(true, SeqCst);
                    return false;
                }
            }
        }
    }

    fn stop_if_asked(&self) {
        if let Some((page, stop)) = &*self.guest.lock()
            && stop.check().is_err()
        {
            self.set_state(STOPPED);
            // If this fails, the next round tries again.
            let _ = page.set_open(false);
        }
    }

    fn state(&self) -> u32 {
        self.word.load(SeqCst) & STATE
    }

    pub(super) fn time_paused(&self) -> Duration {
        let (ended, began) = *self.pauses.lock();
        ended + began.map(|began| began.elapsed()).unwrap_or_default()
    }

    fn set_state(&self, state: u32) {
        let so_far = self.time_paused();
        *self.pauses.lock() = (so_far, (state == PAUSED).then(Instant::now));
        let next_count = (self.word.load(SeqCst) | STATE).wrapping_add(1);
        if self.word.swap(next_count | state, SeqCst) & STATE == PAUSED {
            atomic_wait::wake_all(&self.word);
        }
    }
}

impl Attached {
    /// The reason, if the guest's trap was an interruption that ended it.
    pub fn stopped_by(&self) -> Option<Fault> {
        self.stop.check().err().filter(|_| self.interrupt.has_trapped.load(SeqCst))
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        // The memory may go to another sandbox next.
        *self.interrupt.guest.lock() = None;
        WATCHED.lock().retain(|other| !Arc::ptr_eq(other, &self.interrupt));
    }
}

fn watch() {
    loop {
        thread::sleep(POLL);
        WATCHED.lock().iter().for_each(|interrupt| interrupt.stop_if_asked());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_retried_once_for_each_time_that_the_page_was_opened() {
        let interrupt = Interrupt::default();
        for _ in 0..3 {
            assert_eq!([(); 2].map(|()| interrupt.wait_at_poll()), [true, false]);
            interrupt.pause();
            interrupt.resume();
        }
        assert!(!interrupt.has_trapped.load(SeqCst));
    }

    #[test]
    fn a_paused_guest_waits_until_it_is_resumed_or_stopped() {
        for (state, goes_on) in [(RUNNING, true), (STOPPED, false)] {
            let interrupt = Interrupt::default();
            interrupt.pause();
            thread::scope(|scope| {
                let guest = scope.spawn(|| interrupt.wait_at_poll());
                thread::sleep(2 * POLL);
                assert!(!guest.is_finished());
                interrupt.set_state(state);
                assert_eq!(guest.join().unwrap(), goes_on);
            });
        }
    }
}
