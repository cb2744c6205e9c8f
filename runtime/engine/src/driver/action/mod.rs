//! Runs actions: carries out the scheduler's instructions, and sends it the executors' events.

mod executor_allocation;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use parking_lot::Mutex;
use wisk_abi::Fault;

use executor_allocation::BACKLOG_TIMEOUT;

use super::accumulators::Accumulators;
use super::entries::{ActionEntry, BlockLocation};
use super::executor_pool::{ExecutorEvent, ExecutorPool};
use super::idle_slots::IdleSlotWarning;
use super::migration::BlockMigrations;
use super::progress_tracker::{ProgressTracker, TaskRunDetails};
use super::results::{ActionResults, TaskResult};
use crate::RunState;
use crate::blocks::BlockWriter;
use crate::cancellation::POLL_INTERVAL;
use crate::executor::{LocalExecutor, TaskCancelGuard};
use crate::journal::Journal;
use crate::plan::{ActionPlan, StageIndex};
use crate::scheduler::{
    ExecutorId, Instruction, Scheduler, SchedulerEvent, TaskEndReason, TaskInputs, TaskRun,
    TaskRunId,
};
use crate::task::{TaskCompletion, TaskDescription};

const SPECULATION_INTERVAL: Duration = Duration::from_millis(100);
/// A job waits while this many rows of its progress are not yet stored, as when the database is down.
const MAX_PROGRESS_BACKLOG: usize = 200_000;

/// Runs one attempt's actions, one at a time.
pub(super) struct ActionRunner {
    pub pool: ExecutorPool,
    pub scheduler: Scheduler,
    pub accumulators: Accumulators,
    pub progress: Arc<Mutex<ProgressTracker>>,
    journal: Option<Arc<Journal>>,
    block_migrations: BlockMigrations,
    event_receiver: Receiver<ExecutorEvent>,
    started_at: Instant,
    time_in_actions: Duration,
    idle_slot_warning: IdleSlotWarning,
    action: Option<RunningAction>,
}

struct RunningAction {
    plan: Arc<ActionPlan>,
    first_stage: u32,
    results: ActionResults,
    launched: HashMap<TaskRunId, (TaskRun, TaskCancelGuard)>,
    failed_stage: Option<StageIndex>,
    result: Option<Result<(), Fault>>,
}

/// The blocks that the scheduler placed while handling one event, collected for the journal.
#[derive(Default)]
struct PlacedBlocks {
    blocks: Vec<BlockLocation>,
    has_new_block: bool,
}

impl ActionRunner {
    pub fn new(
        local: LocalExecutor,
        progress: Arc<Mutex<ProgressTracker>>,
        journal: Option<Arc<Journal>>,
    ) -> Self {
        let (sender, event_receiver) = crossbeam_channel::unbounded();
        let mut scheduler = Scheduler::default();
        let slots = local.worker.member.slots;
        let joined =
            SchedulerEvent::ExecutorAdded { executor: ExecutorId::LOCAL, slots, other_tasks: 0 };
        scheduler.handle(Duration::ZERO, joined);
        Self {
            pool: ExecutorPool::new(local, sender),
            scheduler,
            accumulators: Accumulators::default(),
            progress,
            journal,
            block_migrations: BlockMigrations::default(),
            event_receiver,
            started_at: Instant::now(),
            time_in_actions: Duration::ZERO,
            idle_slot_warning: IdleSlotWarning::default(),
            action: None,
        }
    }

    /// Runs the tasks that `results` lacks, and returns all its frames.
    pub fn run(
        &mut self,
        plan: &Arc<ActionPlan>,
        mut results: ActionResults,
    ) -> Result<BlockWriter, Fault> {
        // The scheduler must learn which executors were lost since the last action before it places
        // any task.
        while let Ok(event) = self.event_receiver.try_recv() {
            self.handle_executor_event(event);
        }
        self.apply_membership_changes();
        if self.report_local_load() >= self.pool.local.worker.member.slots {
            self.wait_for_idle_worker();
        }
        let start = match std::mem::take(&mut results.finished) {
            finished if finished.is_empty() => SchedulerEvent::StartAction(Arc::clone(plan)),
            finished => SchedulerEvent::ResumeAction(Arc::clone(plan), finished),
        };
        let first_stage = self.progress.lock().begin_action(results.number, plan);
        self.action = Some(RunningAction {
            plan: Arc::clone(plan),
            first_stage,
            results,
            launched: HashMap::new(),
            failed_stage: None,
            result: None,
        });
        self.send_to_scheduler(start, None);

        let started = Instant::now();
        let (mut next_membership_check, mut next_tick) =
            (started + BACKLOG_TIMEOUT, started + SPECULATION_INTERVAL);
        loop {
            if let Some(action) = self.action.take_if(|action| action.result.is_some()) {
                self.time_in_actions += started.elapsed();
                self.request_executors_if_due(self.time_in_actions);
                let result =
                    action.results.limit_fault.map(Err).or(action.result).unwrap_or(Ok(()));
                self.warn_of_idle_slots(plan);
                self.progress.lock().end_action(&result, action.failed_stage);
                return result.map(|()| action.results.frames);
            }
            let event = self.event_receiver.recv_deadline(next_membership_check);
            // A cancel arrives here. Aborting the action drops each running task's guard.
            if let Err(fault) = self.wait_for_progress_backlog() {
                self.record_started_runs();
                self.progress.lock().record_interrupted_tasks();
                self.send_to_scheduler(SchedulerEvent::AbortAction(fault), None);
                continue;
            }
            if let Ok(event) = event {
                self.handle_executor_event(event);
            }
            let now = Instant::now();
            if now >= next_membership_check {
                next_membership_check = now + POLL_INTERVAL;
                self.apply_membership_changes();
                self.report_local_load();
                self.request_executors_if_due(self.time_in_actions + started.elapsed());
            }
            if now >= next_tick {
                next_tick = now + SPECULATION_INTERVAL;
                self.record_started_runs();
                self.send_to_scheduler(SchedulerEvent::Tick, None);
                self.block_migrations.start_due(&self.scheduler, &self.pool);
            }
        }
    }

    /// Returns how many tasks other jobs have on this worker.
    fn report_local_load(&mut self) -> u32 {
        let tasks = self.pool.local.attempt.resources.other_jobs_task_count();
        self.send_to_scheduler(
            SchedulerEvent::OtherJobsTasksChanged { executor: ExecutorId::LOCAL, tasks },
            None,
        );
        tasks
    }

    fn warn_of_idle_slots(&mut self, plan: &ActionPlan) {
        let slots = self.pool.usable_slots();
        let line = self.progress.lock().busiest_stage().and_then(|(index, stage)| {
            self.idle_slot_warning.check(stage, plan.last_rdd(index).partitions, slots)
        });
        if let Some(line) = line {
            // A warning must not fail a job whose log is at its limit.
            self.pool.local.attempt.job.log(&line).ok();
        }
    }

    /// Waits until enough progress has been stored. Fails if the job is cancelled.
    pub fn wait_for_progress_backlog(&self) -> Result<(), Fault> {
        loop {
            self.pool.local.attempt.cancel_token.check()?;
            if self.progress.lock().backlog() < MAX_PROGRESS_BACKLOG {
                return Ok(());
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// If `event` says that a run ended, `completion` is that run's completion.
    pub fn send_to_scheduler(
        &mut self,
        event: SchedulerEvent,
        mut completion: Option<Box<TaskCompletion>>,
    ) {
        let reported =
            if let SchedulerEvent::RunEnded { run, .. } = event { Some(run) } else { None };
        let mut placed = PlacedBlocks::default();
        for instruction in self.scheduler.handle(self.started_at.elapsed(), event) {
            match instruction {
                Instruction::LaunchRun(run, inputs) => self.launch(run, inputs),
                Instruction::RetireRun(run, state) => {
                    let completion = completion.take_if(|_| reported == Some(run.id));
                    if let Some(result) = self.retire_run(run, state, completion) {
                        self.record_result(result, std::mem::take(&mut placed));
                    }
                }
                Instruction::BlockPlaced { part, executor, block, is_first } => {
                    let worker = self.pool.workers_by_executor[executor.0 as usize].id.clone();
                    placed.blocks.push(BlockLocation { part, worker, block });
                    placed.has_new_block |= is_first;
                }
                Instruction::StageChanged { stage, state, done } => {
                    self.progress.lock().stage_changed(stage, state, done);
                }
                Instruction::FreeBlocks { executor, blocks } => {
                    if let Some(executor) = self.pool.executor(executor) {
                        executor.free(blocks);
                    }
                }
                Instruction::RemoveExecutor(executor) => {
                    self.block_migrations.cancel_copies_to(executor);
                    self.pool.remove_executor(executor);
                }
                Instruction::FinishAction(result) => {
                    if let Some(action) = &mut self.action {
                        action.result = Some(result);
                    }
                }
            }
        }
        if let Some(journal) = self.journal.as_ref().filter(|_| !placed.blocks.is_empty()) {
            journal.record(&ActionEntry::Moved(placed.blocks));
        }
        let unfinished = self.action.as_ref().filter(|action| action.result.is_none());
        if let Some(fault) = unfinished.and_then(|action| action.results.limit_fault.clone()) {
            self.send_to_scheduler(SchedulerEvent::AbortAction(fault), None);
        }
    }

    fn record_started_runs(&self) {
        let started = self.pool.started();
        self.progress.lock().runs_started(started);
    }

    fn apply_membership_changes(&mut self) {
        self.pool
            .membership_changes()
            .into_iter()
            .for_each(|event| self.send_to_scheduler(event, None));
    }

    fn handle_executor_event(&mut self, event: ExecutorEvent) {
        match event {
            ExecutorEvent::RunEnded(run, executor, mut completion) => {
                if let (TaskEndReason::Failed(fault), Some(action)) =
                    (&mut completion.end_reason, &self.action)
                {
                    action.add_task_location(run, fault);
                }
                let end_reason = completion.end_reason.clone();
                self.send_to_scheduler(
                    SchedulerEvent::RunEnded { run, executor, end_reason },
                    Some(completion),
                );
            }
            ExecutorEvent::AttemptRegistered(member, reply) => {
                // The worker answered too late for its blocks of earlier attempts to be used.
                if let Some((executor, blocks)) = self.add_executor(member, reply)
                    && let Some(executor) =
                        self.pool.executor(executor).filter(|_| !blocks.is_empty())
                {
                    executor.free(blocks.into_iter().collect());
                }
            }
            ExecutorEvent::BlocksCopied { source, target, copies } => {
                let moves = self.block_migrations.finish((source, target), copies);
                if !moves.is_empty() {
                    self.send_to_scheduler(SchedulerEvent::BlocksMoved(moves), None);
                    self.block_migrations.start_due(&self.scheduler, &self.pool);
                }
            }
            ExecutorEvent::OtherJobsTasksChanged(executor, tasks) => {
                self.send_to_scheduler(
                    SchedulerEvent::OtherJobsTasksChanged { executor, tasks },
                    None,
                );
            }
            ExecutorEvent::ExecutorUnreachable(executor, fault) => {
                let job = self.pool.local.attempt.id().job;
                tracing::debug!(job, %fault, "an executor does not answer");
                // If the worker has announced that it is draining, its tasks are not charged a failure.
                self.apply_membership_changes();
                self.send_to_scheduler(SchedulerEvent::ExecutorLost(executor), None);
            }
        }
    }

    fn launch(&mut self, run: TaskRun, inputs: TaskInputs) {
        let (Some(action), Some(executor)) = (&mut self.action, self.pool.executor(run.executor))
        else {
            return;
        };
        let task = TaskDescription {
            run: run.id,
            action: action.results.number,
            stage: action.first_stage.saturating_add(run.task.stage as u32),
            rdd: action.plan.last_rdd(run.task.stage).id,
            partition: run.task.partition,
            shuffle: action.plan.stages[run.task.stage].shuffle,
            inputs,
            executors: Arc::clone(&self.pool.workers_by_executor),
            executor: run.executor,
        };
        self.progress
            .lock()
            .run_launched(&run, &self.pool.workers_by_executor[run.executor.0 as usize].id);
        let sender = self.pool.event_sender.clone();
        let done = move |completion| {
            _ = sender.send(ExecutorEvent::RunEnded(run.id, run.executor, Box::new(completion)))
        };
        action.launched.insert(run.id, (run, executor.launch(task, Box::new(done))));
    }

    /// Records the end of a run. Returns its result if the scheduler accepted it as the task's success.
    fn retire_run(
        &mut self,
        run: TaskRun,
        state: RunState,
        completion: Option<Box<TaskCompletion>>,
    ) -> Option<TaskResult> {
        let action = self.action.as_mut()?;
        action.launched.remove(&run.id);
        let mut progress = self.progress.lock();
        let Some(completion) = completion else {
            progress.run_retired(&run, state, TaskRunDetails::default());
            return None;
        };
        let TaskCompletion { end_reason, result, updates, figures, started_ms } = *completion;
        let error = if let TaskEndReason::Failed(fault) = end_reason { Some(fault) } else { None };
        let details = TaskRunDetails { started_ms: Some(started_ms), error, figures };
        progress.run_retired(&run, state, details);
        if state == RunState::Failed {
            action.failed_stage = Some(run.task.stage);
        }
        let shuffle = action.plan.stages[run.task.stage].shuffle.map(|shuffle| shuffle.id);
        let result = TaskResult { shuffle, partition: run.task.partition, frames: result, updates };
        (state == RunState::Succeeded).then_some(result)
    }

    fn record_result(&mut self, result: TaskResult, placed: PlacedBlocks) {
        let is_new_work = result.shuffle.is_none() || placed.has_new_block;
        let entry = ActionEntry::Task { result, blocks: placed.blocks, is_new_work };
        self.journal.iter().for_each(|journal| journal.record(&entry));
        let (ActionEntry::Task { result, .. }, Some(action)) = (entry, &mut self.action) else {
            return;
        };
        let limits = &self.pool.local.attempt.job.limits;
        if action.results.add(result, &mut self.accumulators, limits) {
            self.progress.lock().counters_changed(&self.accumulators.totals);
        }
    }
}

impl RunningAction {
    /// Adds a task's stage and partition to its fault.
    fn add_task_location(&self, run: TaskRunId, fault: &mut Fault) {
        if let Some((run, _)) = self.launched.get(&run) {
            let stage = self.first_stage.saturating_add(run.task.stage as u32);
            let ActionPlan { name, site, .. } = &*self.plan;
            let partition = run.task.partition;
            fault.message = format!(
                "stage {stage}, partition {partition} of `{name}` at {site}: {}",
                fault.message
            );
        }
    }
}
