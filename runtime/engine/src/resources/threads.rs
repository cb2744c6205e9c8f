//! The threads that run drivers and tasks. Admission decides how many run, so the pool has no limit.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::Limits;
use crate::sandbox::thread_stack_bytes;

const IDLE_THREAD_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct ThreadPool {
    stack_bytes: usize,
    queue: Mutex<PendingWork>,
    work_available: Condvar,
}

#[derive(Default)]
struct PendingWork {
    work: VecDeque<Box<dyn FnOnce() + Send>>,
    idle_threads: usize,
}

impl ThreadPool {
    pub(super) fn new(limits: &Limits) -> Arc<Self> {
        let stack_bytes = thread_stack_bytes(limits);
        Arc::new(Self { stack_bytes, queue: Mutex::default(), work_available: Condvar::new() })
    }

    /// If no thread can be started, the work stays queued until a busy thread becomes free.
    pub(super) fn spawn(self: &Arc<Self>, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let mut queue = self.queue.lock();
        queue.work.push_back(Box::new(work));
        if queue.work.len() <= queue.idle_threads {
            self.work_available.notify_one();
            return Ok(());
        }
        drop(queue);
        self.start_thread(|| {})
    }

    /// Drops the work if no thread can be started.
    pub fn try_spawn(self: &Arc<Self>, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let mut queue = self.queue.lock();
        if queue.work.len() < queue.idle_threads {
            queue.work.push_back(Box::new(work));
            self.work_available.notify_one();
            return Ok(());
        }
        drop(queue);
        self.start_thread(work)
    }

    fn start_thread(self: &Arc<Self>, first: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let pool = Arc::clone(self);
        let builder = std::thread::Builder::new().name("sandbox".into());
        let run_queued_work = move || {
            first();
            pool.run_queued_work();
        };
        builder.stack_size(self.stack_bytes).spawn(run_queued_work).map(drop)
    }

    fn run_queued_work(&self) {
        let mut queue = self.queue.lock();
        loop {
            queue.idle_threads += 1;
            self.work_available.wait_while_for(
                &mut queue,
                |queue| queue.work.is_empty(),
                IDLE_THREAD_TIMEOUT,
            );
            queue.idle_threads -= 1;
            let Some(work) = queue.work.pop_front() else { return };
            MutexGuard::unlocked(&mut queue, work);
        }
    }
}
