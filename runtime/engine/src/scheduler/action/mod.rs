//! One running action: which of its stages are needed, and which can run.

mod launch;
mod task_end;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use wisk_abi::{CacheKey, Fault, RddId, ShuffleId};

use super::outputs::OutputTracker;
use super::queue::PendingTasks;
use super::{BlockRef, EventContext, Instruction, OutputId, TaskId, TaskRun, TaskRunId};
use crate::RunState;
use crate::plan::{ActionPlan, StageIndex, malformed};

pub(super) struct ActionScheduler {
    plan: Arc<ActionPlan>,
    stages: Vec<StageState>,
    /// The partition count of each cached RDD.
    cached: HashMap<RddId, u32>,
    tasks: HashMap<TaskId, TaskHistory>,
    runs: BTreeMap<TaskRunId, ActiveRun>,
    queue: PendingTasks,
    /// The run that is computing each cached partition. Two at once would waste work, and could
    /// disagree where the job caches something random precisely to pin it down.
    computing: HashMap<CacheKey, TaskRunId>,
    results: u32,
    /// Set once an executor is lost. From then on, the end of a stage can make other stages unnecessary.
    recovering: bool,
}

struct StageState {
    /// `Skipped`, `PendingReply`, `ActiveRun` or `Succeeded`.
    state: RunState,
    /// How many of the parent stages that this one reads are unfinished.
    missing_parents: usize,
    /// The stages that wait for this one.
    waiters: Vec<StageIndex>,
    shuffles: Arc<Vec<(ShuffleId, Vec<BlockRef>)>>,
    timed_runs: u32,
    total_time: Duration,
}

#[derive(Default)]
struct TaskHistory {
    launches: u32,
    failures: u32,
    fetch_failures: u32,
    has_result: bool,
    /// The task's current runs. There are two while a straggler has a speculative copy.
    runs: Vec<TaskRunId>,
}

struct ActiveRun {
    run: TaskRun,
    started: Duration,
    /// The cached partitions that this run must compute, sorted.
    computes: Vec<CacheKey>,
    /// The tasks that wait for one of those partitions.
    waiters: Vec<TaskId>,
}

impl ActionScheduler {
    /// `finished` are partitions of the result stage, each at most once.
    pub fn new(plan: Arc<ActionPlan>, finished: &[u32]) -> Self {
        let finished_task = |&partition: &u32| {
            let id = TaskId { stage: plan.result_stage(), partition };
            (id, TaskHistory { has_result: true, ..TaskHistory::default() })
        };
        let tasks = finished.iter().map(finished_task).collect();
        let stage = |_| StageState {
            state: RunState::Skipped,
            missing_parents: 0,
            waiters: Vec::new(),
            shuffles: Arc::default(),
            timed_runs: 0,
            total_time: Duration::ZERO,
        };
        let cached = plan.rdds.iter().filter(|rdd| rdd.cached);
        Self {
            stages: plan.stages.iter().map(stage).collect(),
            cached: cached.map(|rdd| (rdd.id, rdd.partitions)).collect(),
            plan,
            tasks,
            runs: BTreeMap::new(),
            queue: PendingTasks::default(),
            computing: HashMap::new(),
            results: finished.len() as u32,
            recovering: false,
        }
    }

    pub fn start(&mut self, context: &mut EventContext) -> Result<(), Fault> {
        let caches = self.cached.iter().map(|(rdd, count)| (OutputId::Cache(*rdd), *count));
        let shuffles = (0..self.stages.len()).filter_map(|stage| self.shuffle_output(stage));
        if !caches
            .chain(shuffles)
            .all(|(output_id, count)| context.cluster.outputs.has_partition_count(output_id, count))
        {
            return Err(malformed("an RDD changed its number of partitions"));
        }
        // With no partitions to run, the result stage is finished rather than skipped.
        self.set_state(context, self.plan.result_stage(), RunState::Pending);
        self.replan(context)
    }

    pub fn is_done(&self) -> bool {
        self.results as usize == self.plan.partitions.len()
    }

    pub fn is_backlogged(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn is_running(&self, run: TaskRunId) -> bool {
        self.runs.contains_key(&run)
    }

    pub fn oldest_run(&self) -> Option<TaskRunId> {
        self.runs.keys().next().copied()
    }

    /// Works out afresh, from the blocks that exist, what is left to run.
    pub fn replan(&mut self, context: &mut EventContext) -> Result<(), Fault> {
        self.queue = PendingTasks::default();
        self.runs.values_mut().for_each(|running| running.waiters.clear());
        self.stages.iter_mut().for_each(|stage| stage.waiters.clear());

        let outputs = &context.cluster.outputs;
        let mut needed = vec![false; self.stages.len()];
        needed[self.plan.result_stage()] = !self.is_done();
        for stage in (0..self.stages.len()).rev() {
            if needed[stage] {
                let is_whole = |rdd, count| outputs.available_count(OutputId::Cache(rdd)) == count;
                let mut parents = self.plan.parents_read(stage, is_whole);
                parents.retain(|parent| !self.is_complete(outputs, *parent));
                self.stages[stage].missing_parents = parents.len();
                for parent in parents {
                    needed[parent] = true;
                    self.stages[parent].waiters.push(stage);
                }
            }
        }

        for (stage, needed) in needed.into_iter().enumerate() {
            if needed && self.stages[stage].missing_parents == 0 {
                self.submit_stage(context, stage)?;
            } else if needed {
                self.set_state(context, stage, RunState::Pending);
            } else if self.stages[stage].state != RunState::Skipped {
                self.set_state(context, stage, RunState::Succeeded);
            }
        }
        Ok(())
    }

    /// Queues the unfinished tasks of a stage whose parents are complete.
    fn submit_stage(&mut self, context: &mut EventContext, stage: StageIndex) -> Result<(), Fault> {
        let plan = Arc::clone(&self.plan);
        let outputs = &context.cluster.outputs;
        let blocks = |parent: &StageIndex| {
            let parent = &plan.stages[*parent];
            let id = parent.shuffle?.id;
            let blocks = (0..parent.tasks).map(|map| outputs.locate(OutputId::Shuffle(id), map));
            Some((id, blocks.collect::<Option<_>>()?))
        };
        let shuffles = plan.stages[stage].parents.iter().filter_map(blocks).collect();
        self.stages[stage].shuffles = Arc::new(shuffles);
        self.set_state(context, stage, RunState::Running);

        for index in 0..plan.stages[stage].tasks {
            let is_result = stage == plan.result_stage();
            let partition = if is_result { plan.partitions[index as usize] } else { index };
            self.enqueue(context, TaskId { stage, partition })?;
        }
        Ok(())
    }

    /// After a task succeeds, finishes its stage if that is complete, and submits the stages that
    /// waited for it.
    fn advance_stage(
        &mut self,
        context: &mut EventContext,
        stage: StageIndex,
    ) -> Result<(), Fault> {
        if !self.is_complete(&context.cluster.outputs, stage) {
            self.report_stage(context, stage);
            return Ok(());
        }
        self.set_state(context, stage, RunState::Succeeded);
        self.stages[stage].shuffles = Arc::default();
        if self.recovering {
            return self.replan(context);
        }
        for waiter in std::mem::take(&mut self.stages[stage].waiters) {
            self.stages[waiter].missing_parents -= 1;
            if self.stages[waiter].missing_parents == 0 {
                self.submit_stage(context, waiter)?;
            }
        }
        Ok(())
    }

    fn shuffle_output(&self, stage: StageIndex) -> Option<(OutputId, u32)> {
        let stage = &self.plan.stages[stage];
        stage.shuffle.map(|shuffle| (OutputId::Shuffle(shuffle.id), stage.tasks))
    }

    fn tasks_done(&self, outputs: &OutputTracker, stage: StageIndex) -> u32 {
        self.shuffle_output(stage)
            .map_or(self.results, |(output_id, _)| outputs.available_count(output_id))
    }

    fn is_complete(&self, outputs: &OutputTracker, stage: StageIndex) -> bool {
        self.tasks_done(outputs, stage) == self.plan.stages[stage].tasks
    }

    fn set_state(&mut self, context: &mut EventContext, stage: StageIndex, state: RunState) {
        self.stages[stage].state = state;
        self.report_stage(context, stage);
    }

    fn report_stage(&self, context: &mut EventContext, stage: StageIndex) {
        let state = self.stages[stage].state;
        let done = match state {
            RunState::Succeeded => self.plan.stages[stage].tasks,
            _ => self.tasks_done(&context.cluster.outputs, stage),
        };
        context.instructions.push(Instruction::StageChanged { stage, state, done });
    }
}
