//! When an attempt asks other workers to serve it, and how long it waits for them.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use wisk_abi::Fault;

use super::Runner;
use crate::Member;
use crate::blocks::{BlockId, Made};
use crate::driver::fleet::Signal;
use crate::executor::LocalExecutor;
use crate::peer::Enlisted;
use crate::scheduler::{Event, ExecutorId};
use crate::stop::POLL;

/// Other workers are asked to help once the job's tasks have waited this long for a slot, or its
/// actions have taken ten times that. A smaller job is over before they could.
pub(super) const HELP_AFTER: Duration = Duration::from_millis(3);
/// Both times are longer by this for each other driver here, up to a limit: among many small jobs
/// every one waits, on every worker, and asking for help only adds to the work.
const DELAY_PER_NEIGHBOUR: Duration = Duration::from_millis(30);
const MOST_NEIGHBOURS: u32 = 16;
/// How long an action on a worker whose slots are taken waits for an idle worker to join.
const IDLE_WORKER_PATIENCE: Duration = Duration::from_millis(50);
/// How long a resumed attempt waits for the workers that have its blocks.
const HOLDER_PATIENCE: Duration = Duration::from_secs(5);

fn help_after(is_backlogged: bool, neighbours: u32) -> Duration {
    let alone = if is_backlogged { HELP_AFTER } else { HELP_AFTER * 10 };
    alone + DELAY_PER_NEIGHBOUR * neighbours.min(MOST_NEIGHBOURS)
}

impl Runner {
    /// A task stays where it starts, so the first ones would otherwise crowd this worker for good.
    pub(super) fn wait_for_idle_worker(&mut self) {
        if !self.fleet.has_unasked_idle_worker() {
            return;
        }
        self.fleet.enlist();
        let deadline = Instant::now() + IDLE_WORKER_PATIENCE;
        while self.fleet.awaits_answer()
            && let Ok(signal) = self.signals.recv_deadline(deadline)
        {
            self.receive(signal);
        }
    }

    pub(super) fn enlist_if_due(&mut self, time_in_actions: Duration) {
        let LocalExecutor { worker, attempt } = &self.fleet.local;
        // A job that is driven elsewhere and has tasks here most likely fills the other workers too.
        let has_other_tasks = attempt.resources.tasks_of_others() > 0;
        let neighbours = worker.drivers.load(Relaxed).saturating_sub(1).max(has_other_tasks.into());
        if time_in_actions >= help_after(self.scheduler.is_backlogged(), neighbours) {
            self.fleet.enlist();
        }
    }

    /// Takes the blocks that earlier attempts left on each worker, and frees all others. Returns,
    /// by worker, those that are still there.
    pub fn adopt_blocks(
        &mut self,
        mut wanted: HashMap<String, Vec<Made>>,
    ) -> Result<HashMap<String, (ExecutorId, HashSet<BlockId>)>, Fault> {
        let LocalExecutor { worker, attempt } = self.fleet.local.clone();
        let here = attempt.blocks.keep_only(&wanted.remove(&worker.member.id).unwrap_or_default());
        let mut found = HashMap::from([(worker.member.id.clone(), (ExecutorId::LOCAL, here))]);
        self.fleet.enlist_holders(wanted);
        let deadline = Instant::now() + HOLDER_PATIENCE;
        while self.fleet.awaits_answer() && Instant::now() < deadline {
            attempt.stop.check()?;
            match self.signals.recv_timeout(POLL) {
                Ok(Signal::Enlisted(member, reply)) => {
                    let id = member.id.clone();
                    found.extend(self.join(member, reply).map(|blocks| (id, blocks)));
                }
                Ok(signal) => self.receive(signal),
                Err(_) => {}
            }
        }
        Ok(found)
    }

    /// Returns the new executor, and the blocks of earlier attempts that it has.
    pub(super) fn join(
        &mut self,
        member: Member,
        reply: Result<Enlisted, Fault>,
    ) -> Option<(ExecutorId, HashSet<BlockId>)> {
        let other_tasks = reply.as_ref().map(|reply| reply.other_tasks).map_err(Fault::clone);
        let joined @ Event::Joined { executor, .. } = self.fleet.enlisted(member, other_tasks)?
        else {
            return None;
        };
        self.feed(joined, None);
        self.note_changes();
        Some((executor, reply.ok()?.earlier_blocks))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_crowded_worker_asks_for_help_later_but_within_half_a_second() {
        let millis = |(is_backlogged, others)| super::help_after(is_backlogged, others).as_millis();
        assert_eq!([(true, 0), (false, 0), (true, 2), (true, 999)].map(millis), [3, 30, 63, 483]);
    }
}
