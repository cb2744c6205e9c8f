//! A simulated cluster, with a clock that jumps from one event to the next.
//!
//! A partition's contents are one number, mixed from its parents', so a result is right only if
//! every task read exactly the blocks that it should have.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use wisk_abi::{CacheKey, Dependency, Fault, FaultCode, RddId, ShuffleId};

use crate::RunState;
use crate::blocks::{BlockId, StoredBlock};
use crate::plan::ActionPlan;
use crate::plan::tests::LineageBuilder;
use crate::scheduler::{
    BlockMove, BlockRef, ExecutorId, Instruction, Scheduler, SchedulerEvent, TaskEndReason,
    TaskInputs, TaskRun, TaskRunId,
};

const TICK: Duration = Duration::from_millis(100);
const LEASE: Duration = Duration::from_secs(5);

/// The chance of each fault, for each run.
#[derive(Clone, Copy)]
pub struct FaultRates {
    pub death: f64,
    pub drain: f64,
    pub straggler: f64,
    pub io_error: f64,
    pub panic: f64,
    pub is_deterministic: bool,
}

impl FaultRates {
    pub const NONE: Self = Self {
        death: 0.0,
        drain: 0.0,
        straggler: 0.0,
        io_error: 0.0,
        panic: 0.0,
        is_deterministic: true,
    };
    pub const FREQUENT: Self = Self {
        death: 0.06,
        drain: 0.01,
        straggler: 0.03,
        io_error: 0.02,
        panic: 0.003,
        ..Self::NONE
    };
}

#[derive(Default)]
pub struct SimulationStats {
    pub runs: u32,
    pub reruns: u32,
    pub copies: u32,
    pub losses: u32,
    pub fetch_failures: u32,
    pub remote_reads: u32,
    pub blocks_moved: u32,
    pub time_scheduling: Duration,
}

enum SimulatedEvent {
    Ends(TaskRun, TaskInputs, Arc<ActionPlan>),
    Dies(ExecutorId),
    Joins,
    /// Some blocks are copied off an executor that drains.
    Migrates(ExecutorId),
    Deliver(SchedulerEvent),
}

/// A block's place in the lineage.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum LineagePosition {
    Cached(CacheKey),
    Map(ShuffleId, u32),
}

pub struct ClusterSimulation {
    pub stats: SimulationStats,
    scheduler: Scheduler,
    lineage: LineageBuilder,
    rates: FaultRates,
    random: StdRng,
    now: Duration,
    timeline: BTreeMap<(Duration, u64), SimulatedEvent>,
    last_id: u64,
    /// The blocks of each executor that is alive and not dismissed.
    stores: HashMap<ExecutorId, HashMap<BlockId, u64>>,
    executors_joined: u32,
    launched: HashSet<TaskRunId>,
    plan: Option<Arc<ActionPlan>>,
    results: BTreeMap<u32, u64>,
    /// The value of each block that an accepted run has read or made.
    versions: HashMap<LineagePosition, u64>,
    outcome: Option<Result<(), Fault>>,
}

/// Computes one run's value from the lineage.
struct FakeComputation<'a> {
    lineage: &'a LineageBuilder,
    /// Absent when working out the expected result.
    environment: Option<(&'a ClusterSimulation, &'a TaskInputs, ExecutorId)>,
    noise: u64,
    known: HashMap<CacheKey, u64>,
    touched: Vec<(LineagePosition, u64)>,
    to_cache: Vec<(CacheKey, u64)>,
    remote_reads: u32,
}

fn mix(a: u64, b: u64) -> u64 {
    (a.rotate_left(23) ^ b).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1)
}

impl<'a> FakeComputation<'a> {
    fn new(
        lineage: &'a LineageBuilder,
        environment: Option<(&'a ClusterSimulation, &'a TaskInputs, ExecutorId)>,
    ) -> Self {
        let (known, touched, to_cache) = Default::default();
        Self { lineage, environment, noise: 0, known, touched, to_cache, remote_reads: 0 }
    }

    /// Fails with the executor that lacks a block.
    fn value(&mut self, rdd: RddId, partition: u32) -> Result<u64, ExecutorId> {
        let (key, node) = (CacheKey { rdd, partition }, &self.lineage.nodes[rdd.0 as usize]);
        if let Some(value) = self.known.get(&key) {
            return Ok(*value);
        }
        let inputs = self.environment.map(|(_, inputs, _)| inputs);
        if let Some((_, at)) = inputs.and_then(|inputs| inputs.cached.iter().find(|at| at.0 == key))
        {
            return self.read(LineagePosition::Cached(key), *at);
        }
        let mut value = mix(mix(rdd.0.into(), partition.into()), self.noise);
        for dependency in &node.dependencies {
            match *dependency {
                Dependency::Narrow { parent, mapping } => {
                    let parents = self.lineage.partitions(parent);
                    for partition in mapping.parent_partitions(partition, node.partitions, parents)
                    {
                        value = mix(value, self.value(parent, partition)?);
                    }
                }
                Dependency::Shuffle { parent, shuffle } => {
                    let blocks = inputs.map(|inputs| {
                        let given = inputs.shuffles.iter().find(|(id, _)| *id == shuffle);
                        &given.expect("a task was launched without a shuffle that it reads").1
                    });
                    for map in 0..self.lineage.partitions(parent) {
                        let read = match blocks {
                            Some(blocks) => {
                                self.read(LineagePosition::Map(shuffle, map), blocks[map as usize])
                            }
                            None => self.value(parent, map),
                        };
                        value = mix(value, read?);
                    }
                }
            }
        }
        if node.cached {
            self.to_cache.push((key, value));
            self.touched.push((LineagePosition::Cached(key), value));
        }
        self.known.insert(key, value);
        Ok(value)
    }

    fn read(&mut self, part: LineagePosition, at: BlockRef) -> Result<u64, ExecutorId> {
        let (simulation, _, here) = self.environment.unwrap();
        self.remote_reads += u32::from(at.executor != here);
        let store = simulation.stores.get(&at.executor).ok_or(at.executor)?;
        let value = *store.get(&at.block).ok_or(at.executor)?;
        self.touched.push((part, value));
        Ok(value)
    }
}

impl ClusterSimulation {
    pub fn new(seed: u64, lineage: LineageBuilder, rates: FaultRates) -> Self {
        Self {
            stats: SimulationStats::default(),
            scheduler: Scheduler::default(),
            lineage,
            rates,
            random: StdRng::seed_from_u64(seed),
            now: Duration::ZERO,
            timeline: BTreeMap::new(),
            last_id: 0,
            stores: HashMap::new(),
            executors_joined: 0,
            launched: HashSet::new(),
            plan: None,
            results: BTreeMap::new(),
            versions: HashMap::new(),
            outcome: None,
        }
    }

    /// The first to join is the driver's own.
    pub fn join(&mut self, slots: u32) {
        let executor = ExecutorId(self.executors_joined);
        self.executors_joined += 1;
        self.stores.insert(executor, HashMap::new());
        self.handle_event(SchedulerEvent::ExecutorAdded { executor, slots, other_tasks: 0 }, None);
    }

    /// Returns how many blocks it held.
    pub fn kill(&mut self, executor: ExecutorId) -> u32 {
        let held = self.stores[&executor].len() as u32;
        self.handle_event(SchedulerEvent::ExecutorLost(executor), None);
        held
    }

    pub fn expected(&self, rdd: RddId) -> Vec<u64> {
        let mut computation = FakeComputation::new(&self.lineage, None);
        (0..self.lineage.partitions(rdd)).map(|at| computation.value(rdd, at).unwrap()).collect()
    }

    pub fn action(&mut self, rdd: RddId) -> Result<Vec<u64>, Fault> {
        let plan = Arc::new(self.lineage.plan(rdd));
        self.plan = Some(Arc::clone(&plan));
        self.handle_event(SchedulerEvent::StartAction(plan), None);
        let deadline = self.now + Duration::from_secs(3600);
        let mut next_tick = self.now + TICK;
        while self.outcome.is_none() {
            let next = self.timeline.first_key_value().expect("the action is stuck").0.0;
            if next > next_tick {
                (self.now, next_tick) = (next_tick, next_tick + TICK);
                self.handle_event(SchedulerEvent::Tick, None);
            } else {
                self.step();
            }
            assert!(self.now < deadline, "the action does not end");
        }
        assert!(self.launched.is_empty(), "a run outlived its action");
        let results = std::mem::take(&mut self.results).into_values().collect();
        self.outcome.take().unwrap().map(|()| results)
    }

    /// Frees an RDD's cached partitions and the shuffles that it reads.
    pub fn release(&mut self, rdd: RddId) {
        let shuffle = |dependency: &Dependency| match dependency {
            Dependency::Shuffle { shuffle, .. } => Some(*shuffle),
            Dependency::Narrow { .. } => None,
        };
        let dependencies = &self.lineage.nodes[rdd.0 as usize].dependencies;
        let shuffles: Vec<_> = dependencies.iter().filter_map(shuffle).collect();
        self.versions.retain(|part, _| match part {
            LineagePosition::Cached(key) => key.rdd != rdd,
            LineagePosition::Map(shuffle, _) => !shuffles.contains(shuffle),
        });
        self.handle_event(SchedulerEvent::Release { rdds: vec![rdd], shuffles }, None);
    }

    /// Delivers all pending events, frees every RDD, and checks that nothing is left.
    pub fn finish(&mut self) {
        while !self.timeline.is_empty() {
            self.step();
        }
        (0..self.lineage.nodes.len() as u32).for_each(|rdd| self.release(RddId(rdd)));
        assert!(self.stores.values().all(HashMap::is_empty), "a block was never freed");
        let cluster = &self.scheduler.cluster;
        assert!(self.scheduler.action.is_none() && cluster.outputs.is_empty());
        assert!(cluster.executors.are_idle());
    }

    fn step(&mut self) {
        let ((at, _), simulated) = self.timeline.pop_first().unwrap();
        self.now = self.now.max(at);
        match simulated {
            SimulatedEvent::Ends(run, inputs, plan) => self.end(run, &inputs, &plan),
            SimulatedEvent::Dies(executor) if self.stores.remove(&executor).is_some() => {
                self.stats.losses += 1;
                // A crash is noticed at once, and a freeze when the lease runs out.
                let unnoticed = if self.random.random() { LEASE } else { Duration::ZERO };
                self.schedule(
                    unnoticed,
                    SimulatedEvent::Deliver(SchedulerEvent::ExecutorLost(executor)),
                );
                self.schedule(LEASE / 10, SimulatedEvent::Joins);
            }
            SimulatedEvent::Dies(_) => {}
            SimulatedEvent::Joins => self.join(2),
            SimulatedEvent::Migrates(source) => self.migrate(source),
            SimulatedEvent::Deliver(event) => self.handle_event(event, None),
        }
    }

    /// The scheduler hears of the copies later, when the originals may be lost or freed.
    fn migrate(&mut self, source: ExecutorId) {
        let target = ExecutorId(self.random.random_range(0..self.executors_joined));
        let mut blocks = self.scheduler.blocks_on(source, usize::MAX);
        blocks.sort_by_key(|(_, block)| *block);
        let mut moves = Vec::new();
        for (part, block) in blocks {
            let value = self.stores.get(&source).map(|store| store[&block]);
            let (Some(value), Some(store)) = (value, self.stores.get_mut(&target)) else { return };
            self.last_id += 1;
            let to = BlockRef { executor: target, block: BlockId(self.last_id) };
            store.insert(to.block, value);
            moves.push(BlockMove { part, from: BlockRef { executor: source, block }, to });
        }
        self.stats.blocks_moved += moves.len() as u32;
        let takes = Duration::from_micros(100 << self.random.random_range(0..12));
        self.schedule(takes, SimulatedEvent::Deliver(SchedulerEvent::BlocksMoved(moves)));
    }

    fn schedule(&mut self, after: Duration, simulated: SimulatedEvent) {
        self.last_id += 1;
        self.timeline.insert((self.now + after, self.last_id), simulated);
    }

    /// `reported` is the value that the run in `event` computed, and the blocks that it touched.
    fn handle_event(
        &mut self,
        event: SchedulerEvent,
        mut reported: Option<(u64, Vec<(LineagePosition, u64)>)>,
    ) {
        let started = Instant::now();
        let instructions = self.scheduler.handle(self.now, event);
        self.stats.time_scheduling += started.elapsed();
        for instruction in instructions {
            match instruction {
                Instruction::LaunchRun(run, inputs) => self.launch(run, inputs),
                Instruction::RetireRun(run, state) => {
                    assert!(self.launched.remove(&run.id), "a run was retired twice");
                    if state == RunState::Succeeded {
                        self.count(run, reported.take().unwrap());
                    }
                }
                Instruction::FreeBlocks { executor, blocks } => {
                    if let Some(store) = self.stores.get_mut(&executor) {
                        assert!(blocks.iter().all(|block| store.remove(block).is_some()));
                    }
                }
                Instruction::BlockPlaced { executor, block, .. } => {
                    let store = self.stores.get(&executor);
                    assert!(store.is_none_or(|store| store.contains_key(&block.block)));
                }
                Instruction::RemoveExecutor(executor) => drop(self.stores.remove(&executor)),
                Instruction::FinishAction(outcome) => self.outcome = Some(outcome),
                Instruction::StageChanged { stage, done, .. } => {
                    assert!(done <= self.plan.as_ref().unwrap().stages[stage].tasks);
                }
            }
        }
    }

    fn count(&mut self, run: TaskRun, (value, touched): (u64, Vec<(LineagePosition, u64)>)) {
        for (part, value) in touched {
            assert_eq!(*self.versions.entry(part).or_insert(value), value, "two runs were mixed");
        }
        if run.task.stage == self.plan.as_ref().unwrap().result_stage() {
            assert!(
                self.results.insert(run.task.partition, value).is_none(),
                "a result came twice"
            );
        }
    }

    fn launch(&mut self, run: TaskRun, inputs: TaskInputs) {
        self.launched.insert(run.id);
        self.stats.runs += 1;
        self.stats.copies += u32::from(run.speculative);
        self.stats.reruns += u32::from(run.attempt > 1);
        let is_straggler = self.random.random_bool(self.rates.straggler);
        let micros = if is_straggler { 20_000_000 } else { 100 << self.random.random_range(0..10) };
        let takes = Duration::from_micros(micros);
        self.schedule(takes, SimulatedEvent::Ends(run, inputs, self.plan.clone().unwrap()));

        let victim = ExecutorId(self.random.random_range(0..self.executors_joined));
        if self.random.random_bool(self.rates.drain) {
            self.schedule(
                takes / 2,
                SimulatedEvent::Deliver(SchedulerEvent::ExecutorDraining(victim)),
            );
            self.schedule(takes / 2, SimulatedEvent::Migrates(victim));
        }
        if victim != ExecutorId::LOCAL && self.random.random_bool(self.rates.death) {
            self.schedule(takes / 2, SimulatedEvent::Dies(victim));
        }
    }

    /// Cancelled runs report too, as they may in a real cluster.
    fn end(&mut self, run: TaskRun, inputs: &TaskInputs, plan: &ActionPlan) {
        let TaskRun { id, executor, task, .. } = run;
        if !self.stores.contains_key(&executor) {
            return;
        }
        let ended = |end_reason| SchedulerEvent::RunEnded { run: id, executor, end_reason };
        for (chance, code) in
            [(self.rates.io_error, FaultCode::Io), (self.rates.panic, FaultCode::Panic)]
        {
            if self.random.random_bool(chance) {
                return self.handle_event(ended(TaskEndReason::Failed(Fault::new(code, ""))), None);
            }
        }

        let mut computation = FakeComputation::new(&self.lineage, Some((self, inputs, executor)));
        computation.noise = if self.rates.is_deterministic { 0 } else { id.0 };
        let value = computation.value(plan.last_rdd(task.stage).id, task.partition);
        let FakeComputation { mut touched, to_cache, remote_reads, .. } = computation;
        self.stats.remote_reads += remote_reads;
        let value = match value {
            Ok(value) => value,
            Err(holder) => {
                self.stats.fetch_failures += 1;
                return self.handle_event(ended(TaskEndReason::FetchFailed(holder)), None);
            }
        };

        let mut keep = |value| {
            self.last_id += 1;
            let block = BlockId(self.last_id);
            self.stores.get_mut(&executor).unwrap().insert(block, value);
            StoredBlock { block, checksum: value }
        };
        let shuffle = plan.stages[task.stage].shuffle.map(|shuffle| {
            touched.push((LineagePosition::Map(shuffle.id, task.partition), value));
            keep(value)
        });
        let cached = to_cache.into_iter().map(|(key, value)| (key, keep(value))).collect();
        let took = Duration::from_micros(100 << (id.0 % 10));
        self.handle_event(
            ended(TaskEndReason::Succeeded { shuffle, cached, took }),
            Some((value, touched)),
        );
    }
}
