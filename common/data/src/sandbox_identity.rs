//! Identifies the sandbox that makes a request.

use std::sync::Arc;

use crate::{ResourceMeter, SaveLedger};

/// The sandbox that a [`DataAccess`](crate::DataAccess) serves.
pub struct SandboxIdentity {
    /// The name of the attempt's staging folder, which is unique among all that share the roots.
    /// Letters, digits and `-` only.
    pub staging: String,
    /// A number that differs for every run of every task of the attempt.
    pub sandbox: u64,
    /// Only a driver has a ledger.
    pub ledger: Option<Arc<dyn SaveLedger>>,
    pub meter: Arc<dyn ResourceMeter>,
}
