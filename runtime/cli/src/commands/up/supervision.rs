//! What `wisk up` does alike for its Postgres and its HAProxy.

use std::time::Duration;

use anyhow::{Result, bail};
use wisk_service::launcher::Daemon;

/// How often to check whether a process that is starting is ready.
pub const STARTUP_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Restarts a server that has exited. A restart is returned as an error too, so that it is logged.
pub fn restart_if_exited(
    daemon: &mut Daemon,
    name: &str,
    start: impl FnOnce() -> Result<Daemon>,
) -> Result<()> {
    if daemon.is_running() {
        return Ok(());
    }
    let exit = daemon.describe_exit();
    *daemon = start()?;
    bail!("{name} has been started again, because it {exit}")
}
