//! What the launcher asks of a cluster manager, and what all the managers share.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result};
use futures::future::BoxFuture;

/// Tells a worker which YARN container it runs in. The worker repeats that in `/healthz`.
pub(crate) const CONTAINER_VARIABLE: &str = "WISK_CONTAINER";

/// Something that runs workers: this machine, Nomad, YARN, or whatever can be told a count.
pub trait ClusterManager: Send {
    /// Moves toward `target.wanted` workers, without waiting for them. It is called in every round,
    /// and must recognise the workers that an earlier launcher left running. Returns a message,
    /// with the last output, for each worker that has failed since the last call.
    fn scale(&mut self, target: ScaleTarget) -> BoxFuture<'_, Result<Vec<String>>>;
}

#[derive(Clone, Debug)]
pub struct ScaleTarget {
    pub wanted: u32,
    pub serving: ServingWorkers,
}

/// The workers that answer behind HAProxy, whoever started them.
#[derive(Clone, Debug, Default)]
pub struct ServingWorkers {
    pub workers: u32,
    /// The container ids of the workers that run on YARN.
    pub containers: HashSet<String>,
}

/// How a manager starts a worker.
pub struct WorkerCommand {
    /// The `wisk` program, on the machine that will run it.
    pub program: String,
    /// What follows `wisk worker`.
    pub args: Vec<String>,
    /// Environment variables that anyone may see.
    pub env: Vec<(String, String)>,
    /// Environment variables that must stay off command lines and out of the manager's listings.
    pub secrets: Vec<(String, String)>,
}

/// The settings that share out the memory that a manager reserves for one worker.
pub(super) fn memory_settings(memory_mb: u32) -> [(&'static str, String); 2] {
    // The rest is for the worker itself.
    [
        ("WISK_TOTAL_MEMORY", (memory_mb / 4 * 3).to_string()),
        ("WISK_BLOCK_MEMORY", (memory_mb / 8).to_string()),
    ]
}

pub(super) fn read_file(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}
