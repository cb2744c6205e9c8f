//! When an attempt requests executors on other workers, and how long it waits for them.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use wisk_abi::Fault;

use super::ActionRunner;
use crate::WorkerInfo;
use crate::blocks::{BlockId, StoredBlock};
use crate::cancellation::POLL_INTERVAL;
use crate::driver::executor_pool::ExecutorEvent;
use crate::executor::LocalExecutor;
use crate::peer::wire::AttemptRegistered;
use crate::scheduler::{ExecutorId, SchedulerEvent};

/// Executors are requested once the job's tasks have waited this long for a slot, or its actions
/// have taken ten times that. A smaller job is over before other workers could help.
pub(super) const BACKLOG_TIMEOUT: Duration = Duration::from_millis(3);
/// Each other driver on this worker adds this to both times, up to a limit. When there are many
/// small jobs, every worker is busy, and requesting executors only adds to the work.
const DELAY_PER_OTHER_DRIVER: Duration = Duration::from_millis(30);
const MAX_OTHER_DRIVERS: u32 = 16;
/// How long an action on a worker whose slots are taken waits for an idle worker to join.
const IDLE_WORKER_TIMEOUT: Duration = Duration::from_millis(50);
/// How long a resumed attempt waits for the workers that have its blocks.
const EARLIER_BLOCKS_TIMEOUT: Duration = Duration::from_secs(5);

fn request_delay(is_backlogged: bool, other_drivers: u32) -> Duration {
    let alone = if is_backlogged { BACKLOG_TIMEOUT } else { BACKLOG_TIMEOUT * 10 };
    alone + DELAY_PER_OTHER_DRIVER * other_drivers.min(MAX_OTHER_DRIVERS)
}

impl ActionRunner {
    /// A running task cannot move, so without this wait the first tasks would stay on this busy worker.
    pub(super) fn wait_for_idle_worker(&mut self) {
        if !self.pool.has_uncontacted_idle_worker() {
            return;
        }
        self.pool.request_executors();
        let deadline = Instant::now() + IDLE_WORKER_TIMEOUT;
        while self.pool.has_pending_registration()
            && let Ok(event) = self.event_receiver.recv_deadline(deadline)
        {
            self.handle_executor_event(event);
        }
    }

    pub(super) fn request_executors_if_due(&mut self, time_in_actions: Duration) {
        let LocalExecutor { worker, attempt } = &self.pool.local;
        // A job that is driven elsewhere and has tasks here most likely fills the other workers too.
        let has_other_tasks = attempt.resources.other_jobs_task_count() > 0;
        let other_drivers =
            worker.drivers.load(Relaxed).saturating_sub(1).max(has_other_tasks.into());
        if time_in_actions >= request_delay(self.scheduler.is_backlogged(), other_drivers) {
            self.pool.request_executors();
        }
    }

    /// Takes over the `wanted` blocks that earlier attempts left on each worker, and frees all
    /// others. Returns, for each worker, its executor and the blocks that it still has.
    pub fn adopt_blocks(
        &mut self,
        mut wanted: HashMap<String, Vec<StoredBlock>>,
    ) -> Result<HashMap<String, (ExecutorId, HashSet<BlockId>)>, Fault> {
        let LocalExecutor { worker, attempt } = self.pool.local.clone();
        let here =
            attempt.blocks.retain_only(&wanted.remove(&worker.member.id).unwrap_or_default());
        let mut found = HashMap::from([(worker.member.id.clone(), (ExecutorId::LOCAL, here))]);
        self.pool.request_executors_with_blocks(wanted);
        let deadline = Instant::now() + EARLIER_BLOCKS_TIMEOUT;
        while self.pool.has_pending_registration() && Instant::now() < deadline {
            attempt.cancel_token.check()?;
            match self.event_receiver.recv_timeout(POLL_INTERVAL) {
                Ok(ExecutorEvent::AttemptRegistered(member, reply)) => {
                    let id = member.id.clone();
                    found.extend(self.add_executor(member, reply).map(|blocks| (id, blocks)));
                }
                Ok(event) => self.handle_executor_event(event),
                Err(_) => {}
            }
        }
        Ok(found)
    }

    /// Returns the new executor, and the blocks of earlier attempts that it has.
    pub(super) fn add_executor(
        &mut self,
        member: WorkerInfo,
        reply: Result<AttemptRegistered, Fault>,
    ) -> Option<(ExecutorId, HashSet<BlockId>)> {
        let other_tasks = reply.as_ref().map(|reply| reply.other_tasks).map_err(Fault::clone);
        let joined @ SchedulerEvent::ExecutorAdded { executor, .. } =
            self.pool.handle_registration(member, other_tasks)?
        else {
            return None;
        };
        self.send_to_scheduler(joined, None);
        self.apply_membership_changes();
        Some((executor, reply.ok()?.earlier_blocks))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_crowded_worker_asks_for_help_later_but_within_half_a_second() {
        let millis =
            |(is_backlogged, others)| super::request_delay(is_backlogged, others).as_millis();
        assert_eq!([(true, 0), (false, 0), (true, 2), (true, 999)].map(millis), [3, 30, 63, 483]);
    }
}
