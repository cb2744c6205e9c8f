//! Carries out the scheduler's instructions, and feeds it what happens.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use wisk_abi::Fault;

use super::fleet::{Fleet, Signal};
use super::idle_slots::IdleSlotWarning;
use super::journal::{Journal, RunDetails};
use super::tally::{Tally, Work};
use crate::RunState;
use crate::blocks::{BlockWriter, Kind};
use crate::executor::{Launched, LocalExecutor, Report, Task};
use crate::plan::{Plan, StageIndex};
use crate::scheduler::{Ending, Event, ExecutorId, Inputs, Instruction, Run, RunId, Scheduler};
use crate::stop::POLL;

/// Other workers are asked to help once the job's tasks have waited this long for a slot, or its
/// actions have taken ten times that. A smaller job is over before they could.
const HELP_AFTER: Duration = Duration::from_millis(3);
/// Both times are longer by this for each other driver here, up to a limit: among many small jobs
/// every one waits, on every worker, and asking for help only adds to the work.
const DELAY_PER_NEIGHBOUR: Duration = Duration::from_millis(30);
const MOST_NEIGHBOURS: u32 = 16;
/// How long an action on a worker whose slots are taken waits for an idle worker to join.
const IDLE_WORKER_PATIENCE: Duration = Duration::from_millis(50);
const SPECULATE_EVERY: Duration = Duration::from_millis(100);
/// A job waits while this many rows of its progress are not taken, as when the database is down.
const MOST_BACKLOG: usize = 200_000;

fn help_after(is_backlogged: bool, neighbours: u32) -> Duration {
    let alone = if is_backlogged { HELP_AFTER } else { HELP_AFTER * 10 };
    alone + DELAY_PER_NEIGHBOUR * neighbours.min(MOST_NEIGHBOURS)
}

/// Runs one attempt's actions, one at a time.
pub(super) struct Runner {
    pub fleet: Fleet,
    pub scheduler: Scheduler,
    pub tally: Tally,
    pub journal: Arc<Mutex<Journal>>,
    sender: Sender<Signal>,
    signals: Receiver<Signal>,
    began: Instant,
    time_in_actions: Duration,
    idle_slot_warning: IdleSlotWarning,
    action: Option<Action>,
}

struct Action {
    number: u32,
    plan: Arc<Plan>,
    first_stage: u32,
    /// Each result partition's place among the results.
    places: HashMap<u32, u32>,
    results: BlockWriter,
    launched: HashMap<RunId, (Run, Launched)>,
    /// A limit that a task's result broke.
    refusal: Option<Fault>,
    failed_stage: Option<StageIndex>,
    result: Option<Result<(), Fault>>,
}

impl Runner {
    pub fn new(local: LocalExecutor, journal: Arc<Mutex<Journal>>) -> Self {
        let (sender, signals) = crossbeam_channel::unbounded();
        let mut scheduler = Scheduler::default();
        let slots = local.worker.member.slots;
        let joined = Event::Joined { executor: ExecutorId::LOCAL, slots, other_tasks: 0 };
        scheduler.handle(Duration::ZERO, joined);
        Self {
            fleet: Fleet::new(local, sender.clone()),
            scheduler,
            tally: Tally::default(),
            journal,
            sender,
            signals,
            began: Instant::now(),
            time_in_actions: Duration::ZERO,
            idle_slot_warning: IdleSlotWarning::default(),
            action: None,
        }
    }

    /// Returns the results, each partition's on a channel of its own.
    pub fn run(&mut self, number: u32, plan: &Arc<Plan>) -> Result<BlockWriter, Fault> {
        let attempt = Arc::clone(&self.fleet.local.attempt);
        // What was lost while the driver computed must be known before anything is placed.
        while let Ok(signal) = self.signals.try_recv() {
            self.receive(signal);
        }
        self.note_changes();
        if self.note_local_load() >= self.fleet.local.worker.member.slots {
            self.wait_for_idle_worker();
        }
        self.action = Some(Action {
            number,
            plan: Arc::clone(plan),
            first_stage: self.journal.lock().begin_action(number, plan),
            places: plan.partitions.iter().copied().zip(0..).collect(),
            results: attempt.blocks.create(Kind::Collected),
            launched: HashMap::new(),
            refusal: None,
            failed_stage: None,
            result: None,
        });
        self.feed(Event::Start(Arc::clone(plan)), None);

        let started = Instant::now();
        let (mut next_review, mut next_tick) = (started + HELP_AFTER, started + SPECULATE_EVERY);
        loop {
            if let Some(action) = self.action.take_if(|action| action.result.is_some()) {
                self.time_in_actions += started.elapsed();
                self.enlist_if_due(self.time_in_actions);
                let result = action.refusal.map(Err).or(action.result).unwrap_or(Ok(()));
                self.warn_of_idle_slots(plan);
                self.journal.lock().end_action(&result, action.failed_stage);
                return result.map(|()| action.results);
            }
            let signal = self.signals.recv_deadline(next_review);
            if let Err(fault) = self.wait_for_backlog() {
                self.note_starts();
                self.journal.lock().note_interruption();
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
            }
        }
    }

    /// Returns how many tasks other jobs have on this worker.
    fn note_local_load(&mut self) -> u32 {
        let tasks = self.fleet.local.attempt.resources.tasks_of_others();
        self.feed(Event::OtherTasks { executor: ExecutorId::LOCAL, tasks }, None);
        tasks
    }

    /// A task stays where it starts, so the first ones would otherwise crowd this worker for good.
    fn wait_for_idle_worker(&mut self) {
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

    fn warn_of_idle_slots(&mut self, plan: &Plan) {
        let slots = self.fleet.usable_slots();
        let line = self.journal.lock().busiest_stage().and_then(|(index, stage)| {
            self.idle_slot_warning.check(stage, plan.last_rdd(index).partitions, slots)
        });
        if let Some(line) = line {
            // Advice must not fail a job whose log is at its limit.
            self.fleet.local.attempt.log(&line).ok();
        }
    }

    fn enlist_if_due(&mut self, time_in_actions: Duration) {
        let neighbours = self.fleet.local.worker.drivers.load(Relaxed).saturating_sub(1);
        if time_in_actions >= help_after(self.scheduler.is_backlogged(), neighbours) {
            self.fleet.enlist();
        }
    }

    /// Fails if the job must stop.
    pub fn wait_for_backlog(&self) -> Result<(), Fault> {
        loop {
            self.fleet.local.attempt.stop.check()?;
            if self.journal.lock().backlog() < MOST_BACKLOG {
                return Ok(());
            }
            std::thread::sleep(POLL);
        }
    }

    /// `report` is that of the run which `event` is about.
    pub fn feed(&mut self, event: Event, mut report: Option<Box<Report>>) {
        let reported = if let Event::Ended { run, .. } = event { Some(run) } else { None };
        for instruction in self.scheduler.handle(self.began.elapsed(), event) {
            match instruction {
                Instruction::Launch(run, inputs) => self.launch(run, inputs),
                Instruction::Retire(run, state) => {
                    self.retire(run, state, report.take_if(|_| reported == Some(run.id)));
                }
                Instruction::Stage { stage, state, done } => {
                    self.journal.lock().stage_changed(stage, state, done);
                }
                Instruction::Free { executor, blocks } => {
                    if let Some(executor) = self.fleet.executor(executor) {
                        executor.free(blocks);
                    }
                }
                Instruction::Dismiss(executor) => self.fleet.dismiss(executor),
                Instruction::Finish(result) => {
                    if let Some(action) = &mut self.action {
                        action.result = Some(result);
                    }
                }
            }
        }
        let unfinished = self.action.as_ref().filter(|action| action.result.is_none());
        if let Some(fault) = unfinished.and_then(|action| action.refusal.clone()) {
            self.feed(Event::Abort(fault), None);
        }
    }

    fn note_starts(&self) {
        let started = self.fleet.started();
        self.journal.lock().runs_started(started);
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
                if let Some(joined) = self.fleet.enlisted(member, reply) {
                    self.feed(joined, None);
                    self.note_changes();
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
            action: action.number,
            stage: action.first_stage.saturating_add(run.task.stage as u32),
            rdd: action.plan.last_rdd(run.task.stage).id,
            partition: run.task.partition,
            shuffle: action.plan.stages[run.task.stage].shuffle,
            inputs,
            executors: Arc::clone(&self.fleet.directory),
            executor: run.executor,
        };
        self.journal.lock().run_launched(&run, &self.fleet.directory[run.executor.0 as usize].id);
        let sender = self.sender.clone();
        let done =
            move |report| _ = sender.send(Signal::Ended(run.id, run.executor, Box::new(report)));
        action.launched.insert(run.id, (run, executor.launch(task, Box::new(done))));
    }

    fn retire(&mut self, run: Run, state: RunState, report: Option<Box<Report>>) {
        let Some(action) = &mut self.action else { return };
        action.launched.remove(&run.id);
        let mut journal = self.journal.lock();
        let Some(report) = report else {
            return journal.run_retired(&run, state, RunDetails::default());
        };
        let Report { ending, result, updates, figures, started_ms } = *report;
        let error = if let Ending::Failed(fault) = ending { Some(fault) } else { None };
        journal.run_retired(
            &run,
            state,
            RunDetails { started_ms: Some(started_ms), error, figures },
        );
        drop(journal);
        if state == RunState::Failed {
            action.failed_stage = Some(run.task.stage);
        }
        if state != RunState::Succeeded {
            return;
        }

        let partition = run.task.partition;
        let shuffle = action.plan.stages[run.task.stage].shuffle;
        let work = shuffle.map_or(Work::Result(action.number), |shuffle| Work::Shuffle(shuffle.id));
        let has_counters = updates.iter().any(|update| !update.counters.is_empty());
        let place = action.places.get(&partition).copied().unwrap_or_default();
        let kept = result.iter().try_for_each(|frame| action.results.write(place, frame));
        let limits = &self.fleet.local.attempt.limits;
        if let Err(fault) = kept.and_then(|()| self.tally.count((work, partition), updates, limits))
        {
            action.refusal.get_or_insert(fault);
        }
        if has_counters {
            self.journal.lock().counters_changed(&self.tally.totals);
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_crowded_worker_asks_for_help_later_but_within_half_a_second() {
        let millis = |(is_backlogged, others)| super::help_after(is_backlogged, others).as_millis();
        assert_eq!([(true, 0), (false, 0), (true, 2), (true, 999)].map(millis), [3, 30, 63, 483]);
    }
}
