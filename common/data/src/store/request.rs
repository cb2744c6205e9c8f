//! Requests to a remote store. They run on a runtime of their own, so any thread may wait for one.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::task::AbortHandle;

use crate::ResourceMeter;

static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.thread_name("wisk-store").enable_all().build()
});

/// Returns the runtime, which the first call starts.
pub(super) fn runtime() -> Result<&'static Runtime, String> {
    RUNTIME.as_ref().map_err(|error| error.to_string())
}

/// A request in flight. Dropping it abandons the request.
pub(super) struct RemoteRequest<T> {
    answer: mpsc::Receiver<io::Result<T>>,
    task: AbortHandle,
    meter: Arc<dyn ResourceMeter>,
}

impl<T: Send + 'static> RemoteRequest<T> {
    pub fn start(
        runtime: &Runtime,
        meter: &Arc<dyn ResourceMeter>,
        request: impl Future<Output = io::Result<T>> + Send + 'static,
    ) -> Self {
        let (sender, answer) = mpsc::channel();
        let task = runtime.spawn(async move { sender.send(request.await).is_ok() });
        Self { answer, task: task.abort_handle(), meter: Arc::clone(meter) }
    }

    /// Gives up once the meter says that the sandbox must stop.
    pub fn wait(self) -> io::Result<T> {
        loop {
            match self.answer.recv_timeout(Duration::from_millis(50)) {
                Ok(answer) => return answer,
                Err(RecvTimeoutError::Timeout) => self.meter.check().map_err(io::Error::other)?,
                Err(lost) => return Err(io::Error::other(lost)),
            }
        }
    }
}

impl<T> Drop for RemoteRequest<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}
