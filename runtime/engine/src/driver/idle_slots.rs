//! Notices a job that has too few partitions for the slots that it could use.

use crate::{StageReport, WorkerInfo};

/// The warning is given if each task of a stage reads at least this much input.
const LARGE_INPUT_BYTES: u64 = 4 << 20;
/// The warning is also given once the job has spent this long in stages that leave most slots idle.
const MAX_IDLE_MICROS: u64 = 1_000_000;

/// Counts the slots of the workers that take tasks, with at most `max_per_worker` on each.
pub(super) fn usable_slots(workers: &[WorkerInfo], max_per_worker: Option<u32>) -> u64 {
    let usable = |worker: &WorkerInfo| worker.slots.min(max_per_worker.unwrap_or(u32::MAX));
    workers.iter().filter(|worker| !worker.draining).map(|worker| u64::from(usable(worker))).sum()
}

#[derive(Default)]
pub(super) struct IdleSlotWarning {
    idle_micros: u64,
    has_warned: bool,
}

impl IdleSlotWarning {
    /// `stage` is the one in which an action did most of its work. `partitions` counts that stage's
    /// RDD, of which an action such as `take` runs only a part. Returns a warning at most once.
    pub fn check(&mut self, stage: &StageReport, partitions: u32, slots: u64) -> Option<String> {
        if self.has_warned || u64::from(partitions) * 2 >= slots {
            return None;
        }
        let per_task = |total: u64| total / u64::from(stage.tasks.max(1));
        self.idle_micros += per_task(stage.figures.run_micros);
        self.has_warned = self.idle_micros >= MAX_IDLE_MICROS
            || per_task(stage.figures.input_bytes) >= LARGE_INPUT_BYTES;
        let plural = if partitions == 1 { "" } else { "s" };
        self.has_warned.then(|| {
            format!(
                "wisk: stage {} has {partitions} partition{plural} for {slots} slots, so most slots \
                 were idle; `--parallelism auto` cuts input files into more, and `repartition` \
                 spreads any other RDD\n",
                stage.id
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{RunMetrics, RunState};

    fn stage(tasks: u32, run_micros: u64, input_bytes: u64) -> StageReport {
        StageReport {
            id: 3,
            parents: Vec::new(),
            tasks,
            tasks_done: tasks,
            skipped: false,
            state: RunState::Succeeded,
            operators: Vec::new(),
            started_ms: None,
            finished_ms: None,
            figures: RunMetrics { run_micros, input_bytes, ..RunMetrics::default() },
        }
    }

    #[test]
    fn short_stages_add_up_to_one_warning() {
        let mut warning = IdleSlotWarning::default();
        let lines = [(); 5].map(|()| warning.check(&stage(8, 8 * 400_000, 0), 8, 64));
        assert_eq!(lines.each_ref().map(Option::is_some), [false, false, true, false, false]);
        assert!(lines[2].as_ref().unwrap().contains("stage 3 has 8 partitions for 64 slots"));
    }

    #[test]
    fn a_job_that_could_fill_half_the_slots_is_not_warned() {
        let mut warning = IdleSlotWarning::default();
        assert_eq!(warning.check(&stage(32, u64::MAX, u64::MAX), 32, 64), None);
        assert_eq!(warning.check(&stage(1, u64::MAX, u64::MAX), 100, 64), None);
    }

    #[test]
    fn draining_workers_and_slots_beyond_the_tenants_ceiling_do_not_count() {
        let worker = |slots, draining| WorkerInfo {
            id: String::new(),
            address: String::new(),
            slots,
            draining,
        };
        let workers = [worker(2, false), worker(16, false), worker(16, true)];
        assert_eq!([None, Some(4)].map(|max| usable_slots(&workers, max)), [18, 6]);
    }
}
