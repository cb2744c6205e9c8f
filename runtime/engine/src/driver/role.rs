//! The requests that only a driver may make.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use wisk_abi::{
    Action, ActionDone, Fault, FaultCode, JOB_ROWS, RddId, Request, ShuffleId, StreamId,
};

use super::action::Runner;
use super::checkpoint;
use super::earlier_blocks::EarlierBlocks;
use super::entries::ActionEntry;
use super::progress_tracker::ProgressTracker;
use super::results::ActionResults;
use super::rows::{ResultRows, Rows};
use super::tally::Work;
use crate::attempt::{Attempt, bookkeeping_bytes};
use crate::blocks::{BlockWriter, Kind};
use crate::executor::LocalExecutor;
use crate::fault::internal;
use crate::journal::Journal;
use crate::plan::Plan;
use crate::sandbox::{Allowance, Call, Image, Role, Snapshot, Stream};
use crate::scheduler::{Event, Owner};

/// How often a checkpoint is computed, if its partitions are lost before they are copied.
const MOST_CHECKPOINT_TRIES: u32 = 4;

pub(super) struct Driver {
    attempt: Arc<Attempt>,
    allowance: Arc<Allowance>,
    runner: Runner,
    actions_begun: u32,
    rows: Rows,
    journal: Option<Arc<Journal>>,
    /// In a resumed attempt, until the first action that is not replayed.
    earlier_blocks: Option<EarlierBlocks>,
    /// The journal's file of each checkpoint that is in use.
    checkpoints: HashMap<RddId, String>,
}

impl Role for Driver {
    fn request(&mut self, request: Request, call: Call) -> Result<Value, Fault> {
        let stop = self.attempt.stop.clone();
        match request {
            Request::RunAction(action) => {
                let done = self.action(action, call).map_err(|fault| self.raise_if_fatal(fault))?;
                return serde_json::to_value(done).map_err(internal);
            }
            Request::Release { rdds, shuffles } => self.release(rdds, shuffles)?,
            Request::Accumulate { counters, .. } => {
                let tally = &mut self.runner.tally;
                tally.add(counters, &self.attempt.limits).map_err(|fault| stop.raise(fault))?;
                self.runner.progress.lock().counters_changed(&tally.totals);
            }
            _ => return Err(stop.misuse("the driver made a request that only a task may")),
        }
        Ok(Value::Null)
    }

    fn write(&mut self, stream: StreamId, _channel: u32, frame: &[u8]) -> Result<(), Fault> {
        match stream {
            JOB_ROWS => self.rows.push(frame, &self.attempt.limits),
            _ => Err(self
                .attempt
                .stop
                .misuse(format!("stream {} is not open for writing", stream.0))),
        }
    }
}

impl Driver {
    pub fn new(
        local: LocalExecutor,
        allowance: Arc<Allowance>,
        progress: Arc<Mutex<ProgressTracker>>,
        journal: Option<Arc<Journal>>,
    ) -> Self {
        let attempt = Arc::clone(&local.attempt);
        let is_resumed = journal.as_ref().is_some_and(|journal| journal.is_replaying());
        if !is_resumed {
            attempt.blocks.keep_only(&[]);
        }
        Self {
            runner: Runner::new(local, progress, journal.clone()),
            rows: Rows::new(attempt.blocks.create(Kind::Rows)),
            actions_begun: 0,
            earlier_blocks: is_resumed.then(EarlierBlocks::default),
            checkpoints: HashMap::new(),
            attempt,
            allowance,
            journal,
        }
    }

    /// Takes how `main` ended.
    pub fn finish(self, exit: Result<(), Fault>, retain_blocks: bool) -> Result<ResultRows, Fault> {
        self.runner.fleet.disband(exit.is_ok(), retain_blocks);
        exit.and_then(|()| self.rows.finish())
    }

    /// A driver that handled these would go on without some of its data.
    fn raise_if_fatal(&self, fault: Fault) -> Fault {
        match fault.code {
            FaultCode::WorkerLost | FaultCode::Nondeterministic | FaultCode::AbiMisuse => {
                self.attempt.stop.raise(fault)
            }
            _ => fault,
        }
    }

    fn release(&mut self, rdds: Vec<RddId>, shuffles: Vec<ShuffleId>) -> Result<(), Fault> {
        if let Some(journal) = &self.journal {
            let files = rdds.iter().filter_map(|rdd| self.checkpoints.remove(rdd));
            match journal.replay()? {
                Some(ActionEntry::Release) => files.for_each(drop),
                Some(_) => return Err(journal.mismatch()),
                None => {
                    journal.record(&ActionEntry::Release);
                    files.for_each(|file| journal.remove_checkpoint(file));
                }
            }
        }
        if let Some(earlier) = &mut self.earlier_blocks {
            rdds.iter().for_each(|rdd| earlier.release(Owner::Cache(*rdd)));
            shuffles.iter().for_each(|shuffle| earlier.release(Owner::Shuffle(*shuffle)));
        }
        let cached = rdds.iter().copied().map(Work::Cache);
        let gone: HashSet<_> = cached.chain(shuffles.iter().copied().map(Work::Shuffle)).collect();
        self.runner.tally.retain(|work| !gone.contains(&work));
        self.runner.feed(Event::Release { rdds, shuffles }, None);
        Ok(())
    }

    fn action(&mut self, action: Action, call: Call) -> Result<ActionDone, Fault> {
        let is_checkpoint = action.checkpoint;
        let plan = Arc::new(Plan::new(action, &self.attempt.limits)?);
        if plan.host_bytes() > bookkeeping_bytes(&self.attempt.info) {
            let message = "the action has more stages and tasks than the job's memory can track; \
                use fewer partitions, cut the lineage with `checkpoint`, or raise `memory_mb`";
            return Err(Fault::new(FaultCode::PlanTooLarge, message));
        }
        self.runner.wait_for_backlog()?;
        let (pages, mut results) = (call.image.used_pages(), self.next_results(&plan));
        let recorded_end = match self.journal.clone() {
            Some(journal) => self.replay(&journal, &plan, call.image.hash(&pages), &mut results)?,
            None => None,
        };
        let ended = match recorded_end {
            Some(end) => end.map(|file| (results.frames, file)),
            None => {
                let ended = self.run(&plan, (call.image, &pages), results, is_checkpoint);
                let ended = ended.map_err(|fault| match &self.journal {
                    // Such a stream held the snapshot of a table, which went with the earlier attempt.
                    Some(journal) if fault.code == FaultCode::Io && call.streams.has_replayed() => {
                        journal.give_up(fault)
                    }
                    _ => self.raise_if_fatal(fault),
                });
                let end = ended.as_ref().map(|(_, file)| file.clone()).map_err(Fault::clone);
                self.record(&ActionEntry::End(end));
                ended
            }
        };
        self.runner.tally.retain(|work| !matches!(work, Work::Result(_)));
        let (results, checkpoint_file) = ended?;
        let rdd = plan.last_rdd(plan.result_stage()).id;
        self.checkpoints.extend(checkpoint_file.map(|file| (rdd, file)));

        let mut open = |writer: BlockWriter| {
            call.streams.open(Stream::Reading(Box::new(writer.finish()?.frames())))
        };
        let mut updates = None;
        for body in self.runner.tally.take_bodies() {
            updates
                .get_or_insert_with(|| self.attempt.blocks.create(Kind::Collected))
                .write(0, &body)?;
        }
        Ok(ActionDone {
            results: open(results)?,
            updates: updates.map(open).transpose()?,
            counters: self.runner.tally.totals.clone(),
        })
    }

    fn next_results(&mut self, plan: &Plan) -> ActionResults {
        let number = self.actions_begun;
        self.actions_begun = number.saturating_add(1);
        ActionResults::new(number, plan, &self.attempt.blocks)
    }

    fn record(&self, entry: &ActionEntry) {
        self.journal.iter().for_each(|journal| journal.record(entry));
    }

    /// Adds to `results` what earlier attempts did of the action, and returns its end if they got there.
    fn replay(
        &mut self,
        journal: &Journal,
        plan: &Plan,
        memory_hash: u64,
        results: &mut ActionResults,
    ) -> Result<Option<Result<Option<String>, Fault>>, Fault> {
        match journal.replay()? {
            Some(ActionEntry::Start { memory_hash: recorded }) if recorded == memory_hash => {}
            Some(_) => return Err(journal.mismatch()),
            None => journal.record(&ActionEntry::Start { memory_hash }),
        }
        journal.note_action();
        while let Some(entry) = journal.replay()? {
            let (runner, earlier) = (&mut self.runner, self.earlier_blocks.get_or_insert_default());
            match entry {
                ActionEntry::Task { result, blocks, .. } => {
                    earlier.add(blocks);
                    if results.add(result, &mut runner.tally, &self.attempt.limits) {
                        runner.progress.lock().counters_changed(&runner.tally.totals);
                    }
                }
                ActionEntry::Moved(blocks) => earlier.add(blocks),
                ActionEntry::Rerun => {
                    runner.progress.lock().action_replayed(results.number, plan, &Ok(()));
                    *results = self.next_results(plan);
                }
                ActionEntry::End(end) => {
                    // This worker may have less room for the results than the last had.
                    if let (Ok(_), Some(fault)) = (&end, results.refusal.take()) {
                        return Err(journal.end_attempt(fault));
                    }
                    let result = end.as_ref().map(drop).map_err(Fault::clone);
                    runner.progress.lock().action_replayed(results.number, plan, &result);
                    return Ok(Some(end));
                }
                ActionEntry::Start { .. } | ActionEntry::Release => return Err(journal.mismatch()),
            }
        }
        if let Some(earlier) = self.earlier_blocks.take() {
            let (number, Plan { name, site, .. }) = (results.number, plan);
            // A note must not fail a job whose log is at its limit.
            self.attempt
                .log(&format!("wisk: resuming at action {number}, `{name}` at {site}\n"))
                .ok();
            let restored = earlier.restore(&self.checkpoints, journal, &mut self.runner);
            restored.map_err(|fault| journal.end_attempt(fault))?;
        }
        Ok(None)
    }

    /// Runs the tasks that `results` lacks. Returns its frames and, for a checkpoint, the journal's file.
    fn run(
        &mut self,
        plan: &Arc<Plan>,
        (image, used_pages): (Image, &[usize]),
        mut results: ActionResults,
        is_checkpoint: bool,
    ) -> Result<(BlockWriter, Option<String>), Fault> {
        let attempt = Arc::clone(&self.attempt);
        // The last one goes first, so that two large ones are not held at once.
        *attempt.snapshot.lock() = None;
        let create = |bytes| attempt.snapshot_file(bytes);
        let snapshot = Arc::new(Snapshot::take(image, used_pages, &attempt.limits, create)?);
        for _ in 0..MOST_CHECKPOINT_TRIES {
            *attempt.snapshot.lock() = Some((results.number, Arc::clone(&snapshot)));
            let (used_bytes, run) =
                (self.allowance.used_bytes(), || self.runner.run(plan, results));
            let frames = attempt.resources.while_driver_blocks(used_bytes, &attempt.stop, run)?;
            if !is_checkpoint {
                return Ok((frames, None));
            }
            if let Some(partitions) =
                checkpoint::copy_to_driver(&mut self.runner, &self.allowance, plan)?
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
