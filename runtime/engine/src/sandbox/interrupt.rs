//! Pauses or cancels a guest that is computing, as a JVM does at its safepoints.
//!
//! A module is rewritten to read its memory's poll page at the start of each function and each
//! iteration of a loop. To interrupt the guest, another thread makes that page unreadable, and the
//! read raises SIGSEGV. The signal handler only reads one word: it sleeps on that word while the
//! guest is paused, and lets the signal become a trap if the guest is cancelled.
//!
//! `module::rewrite` adds the polls, and [`PollPage`] is the page. Nothing calls this module on a
//! cancel: [`watch_for_cancels`] looks at each running sandbox's token.
//!
//! No other host code can run at a poll, so the profiler adds calls of its own. wasmtime's epochs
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
use crate::cancellation::{CancelToken, POLL_INTERVAL};
use crate::fault::io;

/// The low bits of [`InterruptHandle::state_word`]. The other bits count how often it has changed.
const STATE_MASK: u32 = 0b11;
const RUNNING: u32 = 0;
const PAUSED: u32 = 1;
const CANCELLED: u32 = 2;

static RUNNING_SANDBOXES: Mutex<Vec<Arc<InterruptHandle>>> = Mutex::new(Vec::new());
static CANCEL_WATCHER: LazyLock<io::Result<()>> = LazyLock::new(|| {
    thread::Builder::new().name("cancel-watcher".into()).spawn(watch_for_cancels).map(drop)
});

/// Pauses, resumes and cancels one sandbox. It can be paused before its guest exists.
#[derive(Default)]
pub(crate) struct InterruptHandle {
    /// The poll page stays readable for as long as this holds any one value that says [`RUNNING`].
    state_word: AtomicU32,
    /// The last `state_word` at which the signal handler let the guest try again, plus 1.
    retried_at: AtomicU32,
    has_trapped: AtomicBool,
    /// Held while `state_word` changes. The handler never takes it.
    attached: Mutex<Option<(PollPage, CancelToken)>>,
    /// The total length of past pauses, and the start of the current one.
    pauses: Mutex<(Duration, Option<Instant>)>,
}

/// The guest can be interrupted until this is dropped.
pub(super) struct InterruptGuard {
    interrupt: Arc<InterruptHandle>,
    cancel_token: CancelToken,
}

impl InterruptHandle {
    /// The guest waits at its next poll. A host call that it is in goes on until it returns.
    pub fn pause(&self) {
        let attached = self.attached.lock();
        if self.state() == RUNNING {
            self.set_state(PAUSED);
            // If this fails, the guest merely keeps running without a slot.
            let _ = attached.as_ref().map(|(page, _)| page.set_readable(false));
        }
    }

    pub fn resume(&self) {
        let attached = self.attached.lock();
        if self.state() != PAUSED {
            return;
        }
        if let Some((page, cancel_token)) = &*attached
            && let Err(error) = page.set_readable(true)
        {
            cancel_token.cancel_with(io("resume a sandbox")(error));
            return;
        }
        self.set_state(RUNNING);
    }

    pub(super) fn attach<T>(
        self: &Arc<Self>,
        store: &mut Store<T>,
        page: PollPage,
        cancel_token: CancelToken,
    ) -> Result<InterruptGuard, Fault> {
        CANCEL_WATCHER.as_ref().map_err(io("start a thread"))?;
        let interrupt = Arc::clone(self);
        page.on_fault(store, move || interrupt.wait_at_poll());
        let mut attached = self.attached.lock();
        page.set_readable(self.state() == RUNNING).map_err(io("start a sandbox"))?;
        *attached = Some((page, cancel_token.clone()));
        drop(attached);
        RUNNING_SANDBOXES.lock().push(Arc::clone(self));
        Ok(InterruptGuard { interrupt: Arc::clone(self), cancel_token })
    }

    /// Runs in the signal handler, so it may use only atomics and the futex. Returns whether the
    /// guest should poll again, rather than trap.
    fn wait_at_poll(&self) -> bool {
        loop {
            let state_word = self.state_word.load(SeqCst);
            match state_word & STATE_MASK {
                // A first fault may date from before the page became readable. A second is a stray write.
                RUNNING => return self.retried_at.swap(state_word + 1, SeqCst) != state_word + 1,
                PAUSED => atomic_wait::wait(&self.state_word, state_word),
                _ => {
                    self.has_trapped.store(true, SeqCst);
                    return false;
                }
            }
        }
    }

    fn trap_if_cancelled(&self) {
        if let Some((page, cancel_token)) = &*self.attached.lock()
            && cancel_token.check().is_err()
        {
            self.set_state(CANCELLED);
            // If this fails, the watcher tries again on its next pass.
            let _ = page.set_readable(false);
        }
    }

    fn state(&self) -> u32 {
        self.state_word.load(SeqCst) & STATE_MASK
    }

    pub(super) fn time_paused(&self) -> Duration {
        let (ended, began) = *self.pauses.lock();
        ended + began.map(|began| began.elapsed()).unwrap_or_default()
    }

    fn set_state(&self, state: u32) {
        let paused = self.time_paused();
        *self.pauses.lock() = (paused, (state == PAUSED).then(Instant::now));
        let next_count = (self.state_word.load(SeqCst) | STATE_MASK).wrapping_add(1);
        if self.state_word.swap(next_count | state, SeqCst) & STATE_MASK == PAUSED {
            atomic_wait::wake_all(&self.state_word);
        }
    }
}

impl InterruptGuard {
    /// The reason for the cancel, if a cancel is what made the guest trap.
    pub fn cancel_reason(&self) -> Option<Fault> {
        self.cancel_token.check().err().filter(|_| self.interrupt.has_trapped.load(SeqCst))
    }
}

impl Drop for InterruptGuard {
    fn drop(&mut self) {
        // The memory may go to another sandbox next.
        *self.interrupt.attached.lock() = None;
        RUNNING_SANDBOXES.lock().retain(|other| !Arc::ptr_eq(other, &self.interrupt));
    }
}

fn watch_for_cancels() {
    loop {
        thread::sleep(POLL_INTERVAL);
        RUNNING_SANDBOXES.lock().iter().for_each(|interrupt| interrupt.trap_if_cancelled());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_retried_once_for_each_time_that_the_page_was_opened() {
        let interrupt = InterruptHandle::default();
        for _ in 0..3 {
            assert_eq!([(); 2].map(|()| interrupt.wait_at_poll()), [true, false]);
            interrupt.pause();
            interrupt.resume();
        }
        assert!(!interrupt.has_trapped.load(SeqCst));
    }

    #[test]
    fn a_paused_guest_waits_until_it_is_resumed_or_stopped() {
        for (state, goes_on) in [(RUNNING, true), (CANCELLED, false)] {
            let interrupt = InterruptHandle::default();
            interrupt.pause();
            thread::scope(|scope| {
                let attached = scope.spawn(|| interrupt.wait_at_poll());
                thread::sleep(2 * POLL_INTERVAL);
                assert!(!attached.is_finished());
                interrupt.set_state(state);
                assert_eq!(attached.join().unwrap(), goes_on);
            });
        }
    }
}
