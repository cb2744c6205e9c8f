//! Carries out the scheduler's instructions, and feeds it what happens.

mod enlistment;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use parking_lot::Mutex;
use wisk_abi::Fault;

use enlistment::HELP_AFTER;

use super::entries::{ActionEntry, BlockLocation};
use super::fleet::{Fleet, Signal};
use super::idle_slots::IdleSlotWarning;
use super::migration::Migrations;
use super::progress_tracker::{ProgressTracker, RunDetails};
use super::results::{ActionResults, TaskResult};
use super::tally::Tally;
use crate::RunState;
use crate::blocks::BlockWriter;
use crate::executor::{Launched, LocalExecutor, Report, Task};
use crate::journal::Journal;
use crate::plan::{Plan, StageIndex};
use crate::scheduler::{Ending, Event, ExecutorId, Inputs, Instruction, Run, RunId, Scheduler};
use crate::stop::POLL;

const SPECULATE_EVERY: Duration = Duration::from_millis(100);
/// A job waits while this many rows of its progress are not taken, as when the database is down.
const MOST_BACKLOG: usize = 200_000;

/// Runs one attempt's actions, one at a time.
pub(super) struct Runner {
    pub fleet: Fleet,
    pub scheduler: Scheduler,
    pub tally: Tally,
    pub progress: Arc<Mutex<ProgressTracker>>,
    journal: Option<Arc<Journal>>,
    migrations: Migrations,
    signals: Receiver<Signal>,
    began: Instant,
    time_in_actions: Duration,
    idle_slot_warning: IdleSlotWarning,
    action: Option<Action>,
}

struct Action {
    plan: Arc<Plan>,
    first_stage: u32,
    results: ActionResults,
    launched: HashMap<RunId, (Run, Launched)>,
    failed_stage: Option<StageIndex>,
    result: Option<Result<(), Fault>>,
}

/// The blocks that one event has placed, for the journal.
#[derive(Default)]
struct Placements {
    blocks: Vec<BlockLocation>,
    has_new_block: bool,
}

impl Runner {
    pub fn new(
        local: LocalExecutor,
        progress: Arc<Mutex<ProgressTracker>>,
        journal: Option<Arc<Journal>>,
    ) -> Self {
        let (sender, signals) = crossbeam_channel::unbounded();
        let mut scheduler = Scheduler::default();
        let slots = local.worker.member.slots;
        let joined = Event::Joined { executor: ExecutorId::LOCAL, slots, other_tasks: 0 };
        scheduler.handle(Duration::ZERO, joined);
        Self {
            fleet: Fleet::new(local, sender),
            scheduler,
            tally: Tally::default(),
            progress,
            journal,
            migrations: Migrations::default(),
            signals,
            began: Instant::now(),
            time_in_actions: Duration::ZERO,
            idle_slot_warning: IdleSlotWarning::default(),
            action: None,
        }
    }

    /// Runs the tasks that `results` lacks, and returns all its frames.
    pub fn run(
        &mut self,
        plan: &Arc<Plan>,
        mut results: ActionResults,
    ) -> Result<BlockWriter, Fault> {
        // What was lost while the driver computed must be known before anything is placed.
        while let Ok(signal) = self.signals.try_recv() {
            self.receive(signal);
        }
        self.note_changes();
        if self.note_local_load() >= self.fleet.local.worker.member.slots {
            self.wait_for_idle_worker();
        }
        let start = match std::mem::take(&mut results.finished) {
            finished if finished.is_empty() => Event::Start(Arc::clone(plan)),
            finished => Event::Resume(Arc::clone(plan), finished),
        };
        let first_stage = self.progress.lock().begin_action(results.number, plan);
        self.action = Some(Action {
            plan: Arc::clone(plan),
            first_stage,
            results,
            launched: HashMap::new(),
            failed_stage: None,
            result: None,
        });
        self.feed(start, None);

        let started = Instant::now();
        let (mut next_review, mut next_tick) = (started + HELP_AFTER, started + SPECULATE_EVERY);
        loop {
            if let Some(action) = self.action.take_if(|action| action.result.is_some()) {
                self.time_in_actions += started.elapsed();
                self.enlist_if_due(self.time_in_actions);
                let result = action.results.refusal.map(Err).or(action.result).unwrap_or(Ok(()));
                self.warn_of_idle_slots(plan);
                self.progress.lock().end_action(&result, action.failed_stage);
                return result.map(|()| action.results.frames);
            }
            let signal = self.signals.recv_deadline(next_review);
            if let Err(fault) = self.wait_for_backlog() {
                self.note_starts();
                self.progress.lock().note_interruption();
                self.feed(Event::Abort(fault), None);
                continue;
            }
            if let Ok(signal) = signal {
                self.receive(signal);
            }
            let now = Instant::now();
            if now >= next_review {
                next_review = now + POLL;
                self.note_changes();
                self.note_local_load();
                self.enlist_if_due(self.time_in_actions + started.elapsed());
            }
            if now >= next_tick {
                next_tick = now + SPECULATE_EVERY;
                self.note_starts();
                self.feed(Event::Tick, None);
                self.migrations.start_due(&self.scheduler, &self.fleet);
            }
        }
    }

    /// Returns how many tasks other jobs have on this worker.
    fn note_local_load(&mut self) -> u32 {
        let tasks = self.fleet.local.attempt.resources.tasks_of_others();
        self.feed(Event::OtherTasks { executor: ExecutorId::LOCAL, tasks }, None);
        tasks
    }

    fn warn_of_idle_slots(&mut self, plan: &Plan) {
        let slots = self.fleet.usable_slots();
        let line = self.progress.lock().busiest_stage().and_then(|(index, stage)| {
            self.idle_slot_warning.check(stage, plan.last_rdd(index).partitions, slots)
        });
        if let Some(line) = line {
            // Advice must not fail a job whose log is at its limit.
            self.fleet.local.attempt.log(&line).ok();
        }
    }

    /// Fails if the job must stop.
    pub fn wait_for_backlog(&self) -> Result<(), Fault> {
        loop {
            self.fleet.local.attempt.stop.check()?;
            if self.progress.lock().backlog() < MOST_BACKLOG {
                return Ok(());
            }
            std::thread::sleep(POLL);
        }
    }

    /// `report` is that of the run which `event` is about.
    pub fn feed(&mut self, event: Event, mut report: Option<Box<Report>>) {
        let reported = if let Event::Ended { run, .. } = event { Some(run) } else { None };
        let mut placed = Placements::default();
        for instruction in self.scheduler.handle(self.began.elapsed(), event) {
            match instruction {
                Instruction::Launch(run, inputs) => self.launch(run, inputs),
                Instruction::Retire(run, state) => {
                    let report = report.take_if(|_| reported == Some(run.id));
                    if let Some(result) = self.retire(run, state, report) {
                        self.accept(result, std::mem::take(&mut placed));
                    }
                }
                Instruction::Placed { part, executor, block, is_first } => {
                    let worker = self.fleet.directory[executor.0 as usize].id.clone();
                    placed.blocks.push(BlockLocation { part, worker, block });
                    placed.has_new_block |= is_first;
                }
                Instruction::Stage { stage, state, done } => {
                    self.progress.lock().stage_changed(stage, state, done);
                }
                Instruction::Free { executor, blocks } => {
                    if let Some(executor) = self.fleet.executor(executor) {
                        executor.free(blocks);
                    }
                }
                Instruction::Dismiss(executor) => {
                    self.migrations.cancel_copies_to(executor);
                    self.fleet.dismiss(executor);
                }
                Instruction::Finish(result) => {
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
        if let Some(fault) = unfinished.and_then(|action| action.results.refusal.clone()) {
            self.feed(Event::Abort(fault), None);
        }
    }

    fn note_starts(&self) {
        let started = self.fleet.started();
        self.progress.lock().runs_started(started);
    }

    fn note_changes(&mut self) {
        self.fleet.changes().into_iter().for_each(|event| self.feed(event, None));
    }

    fn receive(&mut self, signal: Signal) {
        match signal {
            Signal::Ended(run, executor, mut report) => {
                if let (Ending::Failed(fault), Some(action)) = (&mut report.ending, &self.action) {
                    action.locate(run, fault);
                }
                let ending = report.ending.clone();
                self.feed(Event::Ended { run, executor, ending }, Some(report));
            }
            Signal::Enlisted(member, reply) => {
                // If it has any, it answered too late for them to be of use.
                if let Some((executor, blocks)) = self.join(member, reply)
                    && let Some(executor) =
                        self.fleet.executor(executor).filter(|_| !blocks.is_empty())
                {
                    executor.free(blocks.into_iter().collect());
                }
            }
            Signal::Copied { source, target, copies } => {
                let moves = self.migrations.finish((source, target), copies);
                if !moves.is_empty() {
                    self.feed(Event::Moved(moves), None);
                    self.migrations.start_due(&self.scheduler, &self.fleet);
                }
            }
            Signal::OtherTasks(executor, tasks) => {
                self.feed(Event::OtherTasks { executor, tasks }, None);
            }
            Signal::Unreachable(executor, fault) => {
                let job = self.fleet.local.attempt.spec.id.job;
                tracing::debug!(job, %fault, "an executor does not answer");
                // It may have said that it drains, which spares its tasks the blame.
                self.note_changes();
                self.feed(Event::Lost(executor), None);
            }
        }
    }

    fn launch(&mut self, run: Run, inputs: Inputs) {
        let (Some(action), Some(executor)) = (&mut self.action, self.fleet.executor(run.executor))
        else {
            return;
        };
        let task = Task {
            run: run.id,
            action: action.results.number,
            stage: action.first_stage.saturating_add(run.task.stage as u32),
            rdd: action.plan.last_rdd(run.task.stage).id,
            partition: run.task.partition,
            shuffle: action.plan.stages[run.task.stage].shuffle,
            inputs,
            executors: Arc::clone(&self.fleet.directory),
            executor: run.executor,
        };
        self.progress.lock().run_launched(&run, &self.fleet.directory[run.executor.0 as usize].id);
        let sender = self.fleet.signals.clone();
        let done =
            move |report| _ = sender.send(Signal::Ended(run.id, run.executor, Box::new(report)));
        action.launched.insert(run.id, (run, executor.launch(task, Box::new(done))));
    }

    /// Returns what the run gave, if it is the one that counts.
    fn retire(
        &mut self,
        run: Run,
        state: RunState,
        report: Option<Box<Report>>,
    ) -> Option<TaskResult> {
        let action = self.action.as_mut()?;
        action.launched.remove(&run.id);
        let mut progress = self.progress.lock();
        let Some(report) = report else {
            progress.run_retired(&run, state, RunDetails::default());
            return None;
        };
        let Report { ending, result, updates, figures, started_ms } = *report;
        let error = if let Ending::Failed(fault) = ending { Some(fault) } else { None };
        let details = RunDetails { started_ms: Some(started_ms), error, figures };
        progress.run_retired(&run, state, details);
        if state == RunState::Failed {
            action.failed_stage = Some(run.task.stage);
        }
        let shuffle = action.plan.stages[run.task.stage].shuffle.map(|shuffle| shuffle.id);
        let result = TaskResult { shuffle, partition: run.task.partition, frames: result, updates };
        (state == RunState::Succeeded).then_some(result)
    }

    fn accept(&mut self, result: TaskResult, placed: Placements) {
        let is_new_work = result.shuffle.is_none() || placed.has_new_block;
        let entry = ActionEntry::Task { result, blocks: placed.blocks, is_new_work };
        self.journal.iter().for_each(|journal| journal.record(&entry));
        let (ActionEntry::Task { result, .. }, Some(action)) = (entry, &mut self.action) else {
            return;
        };
        if action.results.add(result, &mut self.tally, &self.fleet.local.attempt.limits) {
            self.progress.lock().counters_changed(&self.tally.totals);
        }
    }
}

impl Action {
    /// Adds a task's stage and partition to its fault.
    fn locate(&self, run: RunId, fault: &mut Fault) {
        if let Some((run, _)) = self.launched.get(&run) {
            let stage = self.first_stage.saturating_add(run.task.stage as u32);
            let Plan { name, site, .. } = &*self.plan;
            let partition = run.task.partition;
            fault.message = format!(
                "stage {stage}, partition {partition} of `{name}` at {site}: {}",
                fault.message
            );
        }
    }
}
