//! The signal that ends a sandbox, with its reason.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use wisk_abi::{Fault, FaultCode};

/// How often whatever waits or runs looks at its signal.
pub(crate) const POLL: Duration = Duration::from_millis(10);

/// Keeps the first reason given. A child is stopped whenever its parent is.
#[derive(Clone, Default)]
pub(crate) struct Stop(Arc<Signal>);

#[derive(Default)]
struct Signal {
    reason: OnceLock<Fault>,
    /// When it began to count, how much of it was left then, and the whole of it.
    timeout: OnceLock<(Instant, Duration, Duration)>,
    parent: Option<Stop>,
}

impl Stop {
    pub fn child(&self) -> Self {
        Self(Arc::new(Signal { parent: Some(self.clone()), ..Signal::default() }))
    }

    /// Returns the reason that stands, which may be an earlier one.
    pub fn raise(&self, reason: Fault) -> Fault {
        self.0.reason.get_or_init(|| reason).clone()
    }

    pub fn cancel(&self) {
        self.raise(Fault::new(FaultCode::Cancelled, "cancelled"));
    }

    pub fn misuse(&self, what: impl std::fmt::Display) -> Fault {
        self.raise(Fault::new(
            FaultCode::AbiMisuse,
            format!("the module misused wisk's ABI: {what}"),
        ))
    }

    /// Earlier attempts have used `spent` of it.
    pub fn start_timeout(&self, timeout: Duration, spent: Duration) {
        self.0.timeout.get_or_init(|| (Instant::now(), timeout.saturating_sub(spent), timeout));
    }

    pub fn check(&self) -> Result<(), Fault> {
        if let Some(reason) = self.0.reason.get() {
            return Err(reason.clone());
        }
        if let Some((start, left, timeout)) = self.0.timeout.get()
            && start.elapsed() >= *left
        {
            let message = format!("the job ran for longer than its timeout of {timeout:?}");
            return Err(self.raise(Fault::new(FaultCode::Timeout, message)));
        }
        self.0.parent.as_ref().map_or(Ok(()), Self::check)
    }

    /// Waits for a message while `hopeful` holds. `None` if hope or the sender is gone.
    pub fn wait<T>(
        &self,
        receiver: &Receiver<T>,
        mut hopeful: impl FnMut() -> bool,
    ) -> Result<Option<T>, Fault> {
        loop {
            self.check()?;
            match receiver.recv_timeout(POLL) {
                Ok(message) => return Ok(Some(message)),
                Err(RecvTimeoutError::Timeout) if hopeful() => {}
                Err(_) => return Ok(None),
            }
        }
    }
}

/// Cancels when it is dropped.
pub(crate) struct CancelOnDrop(pub Stop);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}
