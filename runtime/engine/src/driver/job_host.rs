//! What an attempt needs from whoever started it.

use std::sync::Arc;

use wisk_abi::Fault;
use wisk_data::SaveLedger;

use crate::JournalStore;

/// Its methods are called on the driver's own thread, so they may block.
pub trait JobHost: SaveLedger {
    /// Called only if the module is not in the cache.
    fn load_module(&self) -> Result<Vec<u8>, Fault>;
    /// Called for each of [`JobSpec::files`](crate::JobSpec::files).
    fn load_file(&self, name: &str) -> Result<Vec<u8>, Fault>;
    /// Without a journal, every attempt starts from the top.
    fn journal(&self) -> Option<Arc<dyn JournalStore>> {
        None
    }
}
