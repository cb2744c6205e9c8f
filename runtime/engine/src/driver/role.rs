//! The requests that only a driver may make.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use wisk_abi::{
    Action, ActionResult, Fault, FaultCode, JOB_ROWS, RddId, Request, ShuffleId, StreamId,
};

use super::accumulators::UpdateScope;
use super::action::ActionRunner;
use super::checkpoint;
use super::earlier_blocks::EarlierBlocks;
use super::entries::ActionEntry;
use super::progress_tracker::ProgressTracker;
use super::results::ActionResults;
use super::rows::{ResultRows, ResultRowsWriter};
use crate::attempt::Attempt;
use crate::blocks::{BlockKind, BlockWriter};
use crate::executor::LocalExecutor;
use crate::fault::internal;
use crate::journal::Journal;
use crate::plan::ActionPlan;
use crate::sandbox::{
    InstanceImage, MemoryLimiter, OpenStream, RequestContext, SandboxRole, Snapshot,
};
use crate::scheduler::{OutputId, SchedulerEvent};
use crate::worker_env::bookkeeping_bytes;

/// How often a checkpoint is computed, if its partitions are lost before they are copied.
const MAX_CHECKPOINT_TRIES: u32 = 4;

pub(super) struct DriverRole {
    attempt: Arc<Attempt>,
    limiter: Arc<MemoryLimiter>,
    runner: ActionRunner,
    actions_begun: u32,
    rows: ResultRowsWriter,
    journal: Option<Arc<Journal>>,
    /// Present in a resumed attempt, until the first action that is not replayed.
    earlier_blocks: Option<EarlierBlocks>,
    /// The journal's file of each checkpoint that is in use.
    checkpoints: HashMap<RddId, String>,
}

/// How far earlier attempts got with an action, according to the journal.
enum ReplayedAction {
    Unfinished,
    Succeeded { checkpoint_file: Option<String> },
    Failed(Fault),
}

impl SandboxRole for DriverRole {
    fn request(&mut self, request: Request, call: RequestContext) -> Result<Value, Fault> {
        let cancel_token = self.attempt.cancel_token.clone();
        match request {
            Request::RunAction(action) => {
                let done =
                    self.run_action(action, call).map_err(|fault| self.cancel_if_fatal(fault))?;
                return serde_json::to_value(done).map_err(internal);
            }
            Request::Release { rdds, shuffles } => self.release(rdds, shuffles)?,
            Request::Accumulate { counters, .. } => {
                let accumulators = &mut self.runner.accumulators;
                accumulators
                    .add_counters(counters, &self.attempt.job.limits)
                    .map_err(|fault| cancel_token.cancel_with(fault))?;
                self.runner.progress.lock().counters_changed(&accumulators.totals);
            }
            _ => {
                return Err(cancel_token
                    .cancel_for_abi_misuse("the driver made a request that only a task may"));
            }
        }
        Ok(Value::Null)
    }

    fn write(&mut self, stream: StreamId, _channel: u32, frame: &[u8]) -> Result<(), Fault> {
        match stream {
            JOB_ROWS => self.rows.push(frame, &self.attempt.job.limits),
            _ => Err(self
                .attempt
                .cancel_token
                .cancel_for_abi_misuse(format!("stream {} is not open for writing", stream.0))),
        }
    }
}

impl DriverRole {
    pub fn new(
        local: LocalExecutor,
        limiter: Arc<MemoryLimiter>,
        progress: Arc<Mutex<ProgressTracker>>,
        journal: Option<Arc<Journal>>,
    ) -> Self {
        let attempt = Arc::clone(&local.attempt);
        let is_resumed = journal.as_ref().is_some_and(|journal| journal.is_replaying());
        if !is_resumed {
            attempt.blocks.retain_only(&[]);
        }
        Self {
            runner: ActionRunner::new(local, progress, journal.clone()),
            rows: ResultRowsWriter::new(attempt.blocks.create(BlockKind::Rows)),
            actions_begun: 0,
            earlier_blocks: is_resumed.then(EarlierBlocks::default),
            checkpoints: HashMap::new(),
            attempt,
            limiter,
            journal,
        }
    }

    /// `exit` is the result of `main`.
    pub fn finish(self, exit: Result<(), Fault>, retain_blocks: bool) -> Result<ResultRows, Fault> {
        self.runner.pool.end_attempt_everywhere(exit.is_ok(), retain_blocks);
        exit.and_then(|()| self.rows.finish())
    }

    /// Cancels the attempt on the faults that `main` must not handle, since it would go on without
    /// some data.
    fn cancel_if_fatal(&self, fault: Fault) -> Fault {
        match fault.code {
            FaultCode::WorkerLost | FaultCode::Nondeterministic | FaultCode::AbiMisuse => {
                self.attempt.cancel_token.cancel_with(fault)
            }
            _ => fault,
        }
    }

    fn release(&mut self, rdds: Vec<RddId>, shuffles: Vec<ShuffleId>) -> Result<(), Fault> {
        if let Some(journal) = &self.journal {
            let files = rdds.iter().filter_map(|rdd| self.checkpoints.remove(rdd));
            match journal.replay()? {
                Some(ActionEntry::Release) => files.for_each(drop),
                Some(_) => return Err(journal.abandon_for_mismatch()),
                None => {
                    journal.record(&ActionEntry::Release);
                    files.for_each(|file| journal.remove_checkpoint(file));
                }
            }
        }
        if let Some(earlier) = &mut self.earlier_blocks {
            rdds.iter().for_each(|rdd| earlier.release(OutputId::Cache(*rdd)));
            shuffles.iter().for_each(|shuffle| earlier.release(OutputId::Shuffle(*shuffle)));
        }
        let cached = rdds.iter().copied().map(UpdateScope::Cache);
        let gone: HashSet<_> =
            cached.chain(shuffles.iter().copied().map(UpdateScope::Shuffle)).collect();
        self.runner.accumulators.retain(|scope| !gone.contains(&scope));
        self.runner.send_to_scheduler(SchedulerEvent::Release { rdds, shuffles }, None);
        Ok(())
    }

    fn run_action(&mut self, action: Action, call: RequestContext) -> Result<ActionResult, Fault> {
        let is_checkpoint = action.checkpoint;
        let plan = Arc::new(ActionPlan::new(action, &self.attempt.job.limits)?);
        if plan.host_bytes() > bookkeeping_bytes(&self.attempt.job.info) {
            let message = "the action has more stages and tasks than the job's memory can track; \
                use fewer partitions, cut the lineage with `checkpoint`, or raise `memory_mb`";
            return Err(Fault::new(FaultCode::PlanTooLarge, message));
        }
        self.runner.wait_for_progress_backlog()?;
        let (pages, mut results) = (call.image.used_pages(), self.next_results(&plan));
        let replayed = match self.journal.clone() {
            Some(journal) => {
                self.replay_action(&journal, &plan, call.image.hash(&pages), &mut results)?
            }
            None => ReplayedAction::Unfinished,
        };
        let ended = match replayed {
            ReplayedAction::Succeeded { checkpoint_file } => Ok((results.frames, checkpoint_file)),
            ReplayedAction::Failed(fault) => Err(fault),
            ReplayedAction::Unfinished => {
                let ended =
                    self.run_remaining_tasks(&plan, (call.image, &pages), results, is_checkpoint);
                let ended = ended.map_err(|fault| match &self.journal {
                    // A replayed stream may have held a table's snapshot, which ended with the
                    // earlier attempt.
                    Some(journal) if fault.code == FaultCode::Io && call.streams.has_replayed() => {
                        journal.abandon(fault)
                    }
                    _ => self.cancel_if_fatal(fault),
                });
                let end = ended.as_ref().map(|(_, file)| file.clone()).map_err(Fault::clone);
                self.record(&ActionEntry::End(end));
                ended
            }
        };
        self.runner.accumulators.retain(|scope| !matches!(scope, UpdateScope::Result(_)));
        let (results, checkpoint_file) = ended?;
        let rdd = plan.last_rdd(plan.result_stage()).id;
        self.checkpoints.extend(checkpoint_file.map(|file| (rdd, file)));

        let mut open = |writer: BlockWriter| {
            call.streams.open(OpenStream::Reading(Box::new(writer.finish()?.frames())))
        };
        let mut updates = None;
        for body in self.runner.accumulators.take_bodies() {
            updates
                .get_or_insert_with(|| self.attempt.blocks.create(BlockKind::Collected))
                .write(0, &body)?;
        }
        Ok(ActionResult {
            results: open(results)?,
            updates: updates.map(open).transpose()?,
            counters: self.runner.accumulators.totals.clone(),
        })
    }

    fn next_results(&mut self, plan: &ActionPlan) -> ActionResults {
        let number = self.actions_begun;
        self.actions_begun = number.saturating_add(1);
        ActionResults::new(number, plan, &self.attempt.blocks)
    }

    fn record(&self, entry: &ActionEntry) {
        self.journal.iter().for_each(|journal| journal.record(entry));
    }

    /// Adds to `results` the tasks of this action that earlier attempts finished.
    fn replay_action(
        &mut self,
        journal: &Journal,
        plan: &ActionPlan,
        memory_hash: u64,
        results: &mut ActionResults,
    ) -> Result<ReplayedAction, Fault> {
        match journal.replay()? {
            Some(ActionEntry::Start { memory_hash: recorded }) if recorded == memory_hash => {}
            Some(_) => return Err(journal.abandon_for_mismatch()),
            None => journal.record(&ActionEntry::Start { memory_hash }),
        }
        journal.clear_io_error();
        while let Some(entry) = journal.replay()? {
            let (runner, earlier) = (&mut self.runner, self.earlier_blocks.get_or_insert_default());
            match entry {
                ActionEntry::Task { result, blocks, .. } => {
                    earlier.add(blocks);
                    if results.add(result, &mut runner.accumulators, &self.attempt.job.limits) {
                        runner.progress.lock().counters_changed(&runner.accumulators.totals);
                    }
                }
                ActionEntry::Moved(blocks) => earlier.add(blocks),
                ActionEntry::Rerun => {
                    runner.progress.lock().action_replayed(results.number, plan, &Ok(()));
                    *results = self.next_results(plan);
                }
                ActionEntry::End(end) => {
                    // This worker may have less room for the results than the last had.
                    if let (Ok(_), Some(fault)) = (&end, results.limit_fault.take()) {
                        return Err(journal.end_attempt(fault));
                    }
                    let result = end.as_ref().map(drop).map_err(Fault::clone);
                    runner.progress.lock().action_replayed(results.number, plan, &result);
                    return Ok(match end {
                        Ok(checkpoint_file) => ReplayedAction::Succeeded { checkpoint_file },
                        Err(fault) => ReplayedAction::Failed(fault),
                    });
                }
                ActionEntry::Start { .. } | ActionEntry::Release => {
                    return Err(journal.abandon_for_mismatch());
                }
            }
        }
        if let Some(earlier) = self.earlier_blocks.take() {
            let (number, ActionPlan { name, site, .. }) = (results.number, plan);
            // A note must not fail a job whose log is at its limit.
            self.attempt
                .job
                .log(&format!("wisk: resuming at action {number}, `{name}` at {site}\n"))
                .ok();
            let restored = earlier.restore(&self.checkpoints, journal, &mut self.runner);
            restored.map_err(|fault| journal.end_attempt(fault))?;
        }
        Ok(ReplayedAction::Unfinished)
    }

    /// Runs the tasks that `results` lacks. Returns its frames and, for a checkpoint, the journal's file.
    fn run_remaining_tasks(
        &mut self,
        plan: &Arc<ActionPlan>,
        (image, used_pages): (InstanceImage, &[usize]),
        mut results: ActionResults,
        is_checkpoint: bool,
    ) -> Result<(BlockWriter, Option<String>), Fault> {
        let attempt = Arc::clone(&self.attempt);
        // The previous snapshot is dropped first, so that two large ones are not held at once.
        *attempt.snapshot.lock() = None;
        let create = |bytes| attempt.snapshot_file(bytes);
        let snapshot = Arc::new(Snapshot::take(image, used_pages, &attempt.job.limits, create)?);
        for _ in 0..MAX_CHECKPOINT_TRIES {
            *attempt.snapshot.lock() = Some((results.number, Arc::clone(&snapshot)));
            let (used_bytes, run) = (self.limiter.used_bytes(), || self.runner.run(plan, results));
            let frames = attempt.resources.lend_driver_memory_during(
                used_bytes,
                &attempt.cancel_token,
                run,
            )?;
            if !is_checkpoint {
                return Ok((frames, None));
            }
            if let Some(partitions) =
                checkpoint::copy_to_driver(&mut self.runner, &self.limiter, plan)?
            {
                return Ok((frames, self.journal.as_ref().map(|it| it.add_checkpoint(partitions))));
            }
            self.record(&ActionEntry::Rerun);
            results = self.next_results(plan);
        }
        let message = format!("the checkpoint at {} was lost too many times", plan.site);
        Err(Fault::new(FaultCode::WorkerLost, message))
    }
}
