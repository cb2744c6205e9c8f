//! What all the sandboxes of one attempt share on one worker.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use wisk_abi::{Fault, JobInfo};

use super::{MemoryPool, Profiler};
use crate::attachments::Attachments;
use crate::log::JobLog;
use crate::{JobSpec, Limits};

pub(crate) struct JobContext {
    pub spec: JobSpec,
    pub info: JobInfo,
    pub limits: Limits,
    pub attachments: Option<Attachments>,
    pub memory_pool: Arc<MemoryPool>,
    /// On the driver's worker, this is the job's log. On another, it is the text not yet sent there.
    pub log: Arc<Mutex<JobLog>>,
    pub output_bytes: AtomicU64,
    pub profiler: Option<Arc<Profiler>>,
}

impl JobContext {
    pub fn log(&self, text: &str) -> Result<(), Fault> {
        self.log.lock().write(text)
    }
}
