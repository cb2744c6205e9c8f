//! Async runtimes, which a command starts only if it needs one.

use anyhow::Context;
use tokio::runtime::Builder;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Runs `work` on this thread alone, which costs almost nothing to start.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    run_to_completion(Builder::new_current_thread(), work)
}

/// Runs a server, with a thread for each core.
pub fn serve<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    run_to_completion(Builder::new_multi_thread(), work)
}

fn run_to_completion<T>(
    mut builder: Builder,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let runtime = builder.enable_all().build().context("cannot start the async runtime")?;
    let result = runtime.block_on(work);
    // A thread that is stuck in a read must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// Catches SIGINT and SIGTERM. Once this exists, they no longer end the process.
pub struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl StopSignals {
    /// Needs a runtime.
    pub fn listen() -> anyhow::Result<Self> {
        let listen = |kind| signal(kind).context("cannot listen for signals");
        Ok(Self {
            interrupt: listen(SignalKind::interrupt())?,
            terminate: listen(SignalKind::terminate())?,
        })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}
