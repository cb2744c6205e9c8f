//! The requests that only a driver may make.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use wisk_abi::{Action, ActionDone, CacheKey, Fault, JOB_ROWS, Request, StreamId, code};

use super::action::Runner;
use super::journal::Journal;
use super::rows::{ResultRows, Rows};
use super::tally::Work;
use crate::attempt::{Attempt, bookkeeping_bytes};
use crate::blocks::{BlockWriter, Kind};
use crate::executor::{Fetcher, LocalExecutor};
use crate::fault::internal;
use crate::plan::{Plan, malformed};
use crate::sandbox::{Allowance, Call, Role, Snapshot, Stream};
use crate::scheduler::{BlockRef, Event, ExecutorId};

/// How often a checkpoint is computed, if its partitions are lost before they are copied.
const MOST_CHECKPOINT_TRIES: u32 = 4;

pub(super) struct Driver {
    attempt: Arc<Attempt>,
    allowance: Arc<Allowance>,
    runner: Runner,
    actions_begun: u32,
    rows: Rows,
}

impl Role for Driver {
    fn request(&mut self, request: Request, call: Call) -> Result<Value, Fault> {
        let stop = self.attempt.stop.clone();
        match request {
            Request::RunAction(action) => {
                let done =
                    self.run_action(action, call).map_err(|fault| match fault.code.as_str() {
                        // A driver that handled these would go on without some of its data.
                        code::WORKER_LOST | code::NONDETERMINISTIC | code::ABI_MISUSE => {
                            stop.raise(fault)
                        }
                        _ => fault,
                    })?;
                return serde_json::to_value(done).map_err(internal);
            }
            Request::Release { rdds, shuffles } => {
                let cached = rdds.iter().copied().map(Work::Cache);
                let gone: HashSet<_> =
                    cached.chain(shuffles.iter().copied().map(Work::Shuffle)).collect();
                self.runner.tally.retain(|work| !gone.contains(&work));
                self.runner.feed(Event::Release { rdds, shuffles }, None);
            }
            Request::Accumulate { counters, .. } => {
                let tally = &mut self.runner.tally;
                tally.add(counters, &self.attempt.limits).map_err(|fault| stop.raise(fault))?;
                self.runner.journal.lock().counters_changed(&tally.totals);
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
        journal: Arc<Mutex<Journal>>,
    ) -> Self {
        let attempt = Arc::clone(&local.attempt);
        let runner = Runner::new(local, journal);
        let rows = Rows::new(attempt.blocks.create(Kind::Rows));
        Self { attempt, allowance, runner, actions_begun: 0, rows }
    }

    /// Takes how `main` ended.
    pub fn finish(self, exit: Result<(), Fault>) -> Result<ResultRows, Fault> {
        self.runner.fleet.disband(exit.is_ok());
        exit.and_then(|()| self.rows.finish())
    }

    fn run_action(&mut self, action: Action, call: Call) -> Result<ActionDone, Fault> {
        let is_checkpoint = action.checkpoint;
        let plan = Arc::new(Plan::new(action, &self.attempt.limits)?);
        if plan.host_bytes() > bookkeeping_bytes(&self.attempt.info) {
            let message = "the action has more stages and tasks than the job's memory can track; \
                use fewer partitions, cut the lineage with `checkpoint`, or raise `memory_mb`";
            return Err(Fault::new(code::PLAN_TOO_LARGE, message));
        }
        // The last one goes first, so that two large ones are not held at once.
        *self.attempt.snapshot.lock() = None;
        let snapshot = Arc::new(Snapshot::take(call.image, &self.attempt.limits, |bytes| {
            self.attempt.snapshot_file(bytes)
        })?);

        let mut results = self.run_plan(&plan, &snapshot)?;
        let mut tries = 1;
        while is_checkpoint && !self.bring_home(&plan)? {
            if tries == MOST_CHECKPOINT_TRIES {
                let message = format!("the checkpoint at {} was lost too many times", plan.site);
                return Err(Fault::new(code::WORKER_LOST, message));
            }
            tries += 1;
            results = self.run_plan(&plan, &snapshot)?;
        }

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

    fn run_plan(
        &mut self,
        plan: &Arc<Plan>,
        snapshot: &Arc<Snapshot>,
    ) -> Result<BlockWriter, Fault> {
        self.runner.wait_for_backlog()?;
        let number = self.actions_begun;
        self.actions_begun = number.saturating_add(1);
        *self.attempt.snapshot.lock() = Some((number, Arc::clone(snapshot)));
        let Attempt { resources, stop, .. } = &*self.attempt;
        let run = || self.runner.run(number, plan);
        let results = resources.while_driver_blocks(self.allowance.used_bytes(), stop, run);
        self.runner.tally.retain(|work| work != Work::Result(number));
        results
    }

    /// Copies a checkpoint's partitions to this worker, which only the attempt itself can lose.
    /// Returns false if one was lost first.
    fn bring_home(&mut self, plan: &Plan) -> Result<bool, Fault> {
        let rdd = plan.last_rdd(plan.result_stage());
        if !rdd.cached {
            return Err(malformed("a checkpoint is not cached"));
        }
        let fleet = &self.runner.fleet;
        let fetcher =
            Fetcher::new(&fleet.local, &fleet.directory, ExecutorId::LOCAL, &self.allowance);
        for &partition in &plan.partitions {
            let key = CacheKey { rdd: rdd.id, partition };
            if !self.runner.scheduler.was_ever_cached(key) {
                return Err(malformed("a checkpoint's task did not cache its partition"));
            }
            let Some(at) = self.runner.scheduler.cached(key) else { return Ok(false) };
            if at.executor == ExecutorId::LOCAL {
                continue;
            }
            let event = match (self.copy(&fetcher, at), fetcher.unreachable()) {
                (Ok(to), _) => Event::Moved { key, to },
                (Err(_), Some(holder)) => Event::Lost(holder),
                (Err(fault), None) => return Err(fault),
            };
            self.runner.feed(event, None);
            if fetcher.unreachable().is_some() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn copy(&self, fetcher: &Arc<Fetcher>, from: BlockRef) -> Result<BlockRef, Fault> {
        let mut source = fetcher.open(vec![from], 0, Kind::Cache)?;
        let mut copy = self.attempt.blocks.create(Kind::Cache);
        let mut frame = Vec::new();
        while let len @ 1.. = source.read(&mut frame)? {
            match frame.get(..len) {
                Some(frame) => copy.write(0, frame)?,
                None => frame.resize(len, 0),
            }
        }
        let block = self.attempt.blocks.keep(copy.finish()?).block;
        Ok(BlockRef { executor: ExecutorId::LOCAL, block })
    }
}
