//! Cancellation: the token that stops a job or a task, and records why.
//!
//! `JobHandle::stop` cancels the attempt's token, and each task on this worker has a child of that
//! token. A task on another worker is cancelled when the driver drops its `TaskCancelGuard`, which
//! closes the call that `peer_server` serves there. The request `EndAttempt` then cancels whatever
//! is left.
//!
//! Host code checks its token while it waits. A guest that is computing is stopped by
//! `sandbox::interrupt`.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use wisk_abi::{Fault, FaultCode};

/// How often waiting code checks its token, and how often running guests' tokens are checked.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Keeps the first reason given. A child token is cancelled whenever its parent is.
#[derive(Clone, Default)]
pub(crate) struct CancelToken(Arc<TokenState>);

#[derive(Default)]
struct TokenState {
    reason: OnceLock<Fault>,
    /// When the timeout started, how much of it was left then, and its full length.
    timeout: OnceLock<(Instant, Duration, Duration)>,
    parent: Option<CancelToken>,
}

impl CancelToken {
    pub fn child(&self) -> Self {
        Self(Arc::new(TokenState { parent: Some(self.clone()), ..TokenState::default() }))
    }

    /// Returns the token's reason, which is an earlier one if the token was already cancelled.
    pub fn cancel_with(&self, reason: Fault) -> Fault {
        self.0.reason.get_or_init(|| reason).clone()
    }

    pub fn cancel(&self) {
        self.cancel_with(Fault::new(FaultCode::Cancelled, "cancelled"));
    }

    pub fn cancel_for_abi_misuse(&self, what: impl std::fmt::Display) -> Fault {
        self.cancel_with(Fault::new(
            FaultCode::AbiMisuse,
            format!("the module misused wisk's ABI: {what}"),
        ))
    }

    /// `spent` is the part of the timeout that earlier attempts have used.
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
            return Err(self.cancel_with(Fault::new(FaultCode::Timeout, message)));
        }
        self.0.parent.as_ref().map_or(Ok(()), Self::check)
    }

    /// Waits for a message. Returns `None` once `keep_waiting` is false or the sender is gone.
    pub fn recv_while<T>(
        &self,
        receiver: &Receiver<T>,
        mut keep_waiting: impl FnMut() -> bool,
    ) -> Result<Option<T>, Fault> {
        loop {
            self.check()?;
            match receiver.recv_timeout(POLL_INTERVAL) {
                Ok(message) => return Ok(Some(message)),
                Err(RecvTimeoutError::Timeout) if keep_waiting() => {}
                Err(_) => return Ok(None),
            }
        }
    }
}

/// Cancels when it is dropped.
pub(crate) struct CancelOnDrop(pub CancelToken);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}
