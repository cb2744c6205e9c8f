//! One running action: which of its stages are needed, and which can run.

mod ending;
mod launch;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use wisk_abi::{CacheKey, Fault, RddId, ShuffleId};

use super::outputs::Outputs;
use super::queue::Queue;
use super::{BlockRef, Instruction, Owner, Run, RunId, TaskId, Turn};
use crate::RunState;
use crate::plan::{Plan, StageIndex, malformed};

pub(super) struct Action {
    plan: Arc<Plan>,
    stages: Vec<Stage>,
    /// The partition count of each cached RDD.
    cached: HashMap<RddId, u32>,
    tasks: HashMap<TaskId, Task>,
    runs: BTreeMap<RunId, Running>,
    queue: Queue,
    /// The run that is computing each cached partition. Two at once would waste work, and could
    /// disagree where the job caches something random precisely to pin it down.
    computing: HashMap<CacheKey, RunId>,
    results: u32,
    /// Once something is lost, a stage's end can make other stages needless.
    recovering: bool,
}

struct Stage {
    /// `Skipped`, `Pending`, `Running` or `Succeeded`.
    state: RunState,
    /// The unfinished parents that it reads.
    waits_for: usize,
    /// The stages that wait for this one.
    waiters: Vec<StageIndex>,
    shuffles: Arc<Vec<(ShuffleId, Vec<BlockRef>)>>,
    timed_runs: u32,
    total_time: Duration,
}

#[derive(Default)]
struct Task {
    launches: u32,
    failures: u32,
    fetch_failures: u32,
    has_result: bool,
    /// Two while a straggler has a copy.
    runs: Vec<RunId>,
}

struct Running {
    run: Run,
    started: Duration,
    /// The cached partitions that it found absent, sorted.
    computes: Vec<CacheKey>,
    /// The tasks that wait for one of those.
    waiters: Vec<TaskId>,
}

impl Action {
    /// `finished` are partitions of the result stage, each at most once.
    pub fn new(plan: Arc<Plan>, finished: &[u32]) -> Self {
        let finished_task = |&partition: &u32| {
            let id = TaskId { stage: plan.result_stage(), partition };
            (id, Task { has_result: true, ..Task::default() })
        };
        let tasks = finished.iter().map(finished_task).collect();
        let stage = |_| Stage {
            state: RunState::Skipped,
            waits_for: 0,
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
            queue: Queue::default(),
            computing: HashMap::new(),
            results: finished.len() as u32,
            recovering: false,
        }
    }

    pub fn start(&mut self, turn: &mut Turn) -> Result<(), Fault> {
        let caches = self.cached.iter().map(|(rdd, count)| (Owner::Cache(*rdd), *count));
        let shuffles = (0..self.stages.len()).filter_map(|stage| self.shuffle_of(stage));
        if !caches.chain(shuffles).all(|(owner, count)| turn.cluster.outputs.agrees(owner, count)) {
            return Err(malformed("an RDD changed its number of partitions"));
        }
        // With no partitions to run, the result stage is finished rather than skipped.
        self.set_state(turn, self.plan.result_stage(), RunState::Pending);
        self.replan(turn)
    }

    pub fn is_done(&self) -> bool {
        self.results as usize == self.plan.partitions.len()
    }

    pub fn is_backlogged(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn knows(&self, run: RunId) -> bool {
        self.runs.contains_key(&run)
    }

    pub fn oldest_run(&self) -> Option<RunId> {
        self.runs.keys().next().copied()
    }

    /// Works out afresh, from the blocks that exist, what is left to run.
    pub fn replan(&mut self, turn: &mut Turn) -> Result<(), Fault> {
        self.queue = Queue::default();
        self.runs.values_mut().for_each(|running| running.waiters.clear());
        self.stages.iter_mut().for_each(|stage| stage.waiters.clear());

        let outputs = &turn.cluster.outputs;
        let mut needed = vec![false; self.stages.len()];
        needed[self.plan.result_stage()] = !self.is_done();
        for stage in (0..self.stages.len()).rev() {
            if needed[stage] {
                let is_whole = |rdd, count| outputs.present(Owner::Cache(rdd)) == count;
                let mut parents = self.plan.parents_read(stage, is_whole);
                parents.retain(|parent| !self.is_complete(outputs, *parent));
                self.stages[stage].waits_for = parents.len();
                for parent in parents {
                    needed[parent] = true;
                    self.stages[parent].waiters.push(stage);
                }
            }
        }

        for (stage, needed) in needed.into_iter().enumerate() {
            if needed && self.stages[stage].waits_for == 0 {
                self.open(turn, stage)?;
            } else if needed {
                self.set_state(turn, stage, RunState::Pending);
            } else if self.stages[stage].state != RunState::Skipped {
                self.set_state(turn, stage, RunState::Succeeded);
            }
        }
        Ok(())
    }

    /// Queues the unfinished tasks of a stage whose parents are complete.
    fn open(&mut self, turn: &mut Turn, stage: StageIndex) -> Result<(), Fault> {
        let plan = Arc::clone(&self.plan);
        let outputs = &turn.cluster.outputs;
        let blocks = |parent: &StageIndex| {
            let parent = &plan.stages[*parent];
            let id = parent.shuffle?.id;
            let blocks = (0..parent.tasks).map(|map| outputs.locate(Owner::Shuffle(id), map));
            Some((id, blocks.collect::<Option<_>>()?))
        };
        let shuffles = plan.stages[stage].parents.iter().filter_map(blocks).collect();
        self.stages[stage].shuffles = Arc::new(shuffles);
        self.set_state(turn, stage, RunState::Running);

        for index in 0..plan.stages[stage].tasks {
            let is_result = stage == plan.result_stage();
            let partition = if is_result { plan.partitions[index as usize] } else { index };
            self.enqueue(turn, TaskId { stage, partition })?;
        }
        Ok(())
    }

    /// Follows a task's success.
    fn advance(&mut self, turn: &mut Turn, stage: StageIndex) -> Result<(), Fault> {
        if !self.is_complete(&turn.cluster.outputs, stage) {
            self.report(turn, stage);
            return Ok(());
        }
        self.set_state(turn, stage, RunState::Succeeded);
        self.stages[stage].shuffles = Arc::default();
        if self.recovering {
            return self.replan(turn);
        }
        for waiter in std::mem::take(&mut self.stages[stage].waiters) {
            self.stages[waiter].waits_for -= 1;
            if self.stages[waiter].waits_for == 0 {
                self.open(turn, waiter)?;
            }
        }
        Ok(())
    }

    fn shuffle_of(&self, stage: StageIndex) -> Option<(Owner, u32)> {
        let stage = &self.plan.stages[stage];
        stage.shuffle.map(|shuffle| (Owner::Shuffle(shuffle.id), stage.tasks))
    }

    fn tasks_done(&self, outputs: &Outputs, stage: StageIndex) -> u32 {
        self.shuffle_of(stage).map_or(self.results, |(owner, _)| outputs.present(owner))
    }

    fn is_complete(&self, outputs: &Outputs, stage: StageIndex) -> bool {
        self.tasks_done(outputs, stage) == self.plan.stages[stage].tasks
    }

    fn set_state(&mut self, turn: &mut Turn, stage: StageIndex, state: RunState) {
        self.stages[stage].state = state;
        self.report(turn, stage);
    }

    fn report(&self, turn: &mut Turn, stage: StageIndex) {
        let state = self.stages[stage].state;
        let done = match state {
            RunState::Succeeded => self.plan.stages[stage].tasks,
            _ => self.tasks_done(&turn.cluster.outputs, stage),
        };
        turn.instructions.push(Instruction::Stage { stage, state, done });
    }
}
