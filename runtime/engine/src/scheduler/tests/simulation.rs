//! A cluster in miniature, with a clock that jumps from one happening to the next.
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
use crate::blocks::{BlockId, Made};
use crate::plan::Plan;
use crate::plan::tests::Lineage;
use crate::scheduler::{
    BlockMove, BlockRef, Ending, Event, ExecutorId, Inputs, Instruction, Run, RunId, Scheduler,
};

const TICK: Duration = Duration::from_millis(100);
const LEASE: Duration = Duration::from_secs(5);

/// The chance of each fault, for each run.
#[derive(Clone, Copy)]
pub struct Weather {
    pub death: f64,
    pub drain: f64,
    pub straggler: f64,
    pub io_error: f64,
    pub panic: f64,
    pub is_deterministic: bool,
}

impl Weather {
    pub const CALM: Self = Self {
        death: 0.0,
        drain: 0.0,
        straggler: 0.0,
        io_error: 0.0,
        panic: 0.0,
        is_deterministic: true,
    };
    pub const STORMY: Self = Self {
        death: 0.06,
        drain: 0.01,
        straggler: 0.03,
        io_error: 0.02,
        panic: 0.003,
        ..Self::CALM
    };
}

#[derive(Default)]
pub struct Seen {
    pub runs: u32,
    pub reruns: u32,
    pub copies: u32,
    pub losses: u32,
    pub fetch_failures: u32,
    pub remote_reads: u32,
    pub blocks_moved: u32,
    pub time_scheduling: Duration,
}

enum Happening {
    Ends(Run, Inputs, Arc<Plan>),
    Dies(ExecutorId),
    Joins,
    /// Some blocks are copied off an executor that drains.
    Migrates(ExecutorId),
    Told(Event),
}

/// A block's place in the lineage.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part {
    Cached(CacheKey),
    Map(ShuffleId, u32),
}

pub struct Simulation {
    pub seen: Seen,
    scheduler: Scheduler,
    lineage: Lineage,
    weather: Weather,
    random: StdRng,
    now: Duration,
    agenda: BTreeMap<(Duration, u64), Happening>,
    numbers_given: u64,
    /// The blocks of each executor that is alive and not dismissed.
    stores: HashMap<ExecutorId, HashMap<BlockId, u64>>,
    executors_joined: u32,
    launched: HashSet<RunId>,
    plan: Option<Arc<Plan>>,
    results: BTreeMap<u32, u64>,
    /// What the runs that counted have read or made.
    versions: HashMap<Part, u64>,
    outcome: Option<Result<(), Fault>>,
}

/// One run at work.
struct Computation<'a> {
    lineage: &'a Lineage,
    /// Absent when working out the expected result.
    world: Option<(&'a Simulation, &'a Inputs, ExecutorId)>,
    noise: u64,
    known: HashMap<CacheKey, u64>,
    touched: Vec<(Part, u64)>,
    to_cache: Vec<(CacheKey, u64)>,
    remote_reads: u32,
}

fn mix(a: u64, b: u64) -> u64 {
    (a.rotate_left(23) ^ b).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1)
}

impl<'a> Computation<'a> {
    fn new(lineage: &'a Lineage, world: Option<(&'a Simulation, &'a Inputs, ExecutorId)>) -> Self {
        let (known, touched, to_cache) = Default::default();
        Self { lineage, world, noise: 0, known, touched, to_cache, remote_reads: 0 }
    }

    /// Fails with the executor that lacks a block.
    fn value(&mut self, rdd: RddId, partition: u32) -> Result<u64, ExecutorId> {
        let (key, node) = (CacheKey { rdd, partition }, &self.lineage.nodes[rdd.0 as usize]);
        if let Some(value) = self.known.get(&key) {
            return Ok(*value);
        }
        let inputs = self.world.map(|(_, inputs, _)| inputs);
        if let Some((_, at)) = inputs.and_then(|inputs| inputs.cached.iter().find(|at| at.0 == key))
        {
            return self.read(Part::Cached(key), *at);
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
                                self.read(Part::Map(shuffle, map), blocks[map as usize])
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
            self.touched.push((Part::Cached(key), value));
        }
        self.known.insert(key, value);
        Ok(value)
    }

    fn read(&mut self, part: Part, at: BlockRef) -> Result<u64, ExecutorId> {
        let (simulation, _, here) = self.world.unwrap();
        self.remote_reads += u32::from(at.executor != here);
        let store = simulation.stores.get(&at.executor).ok_or(at.executor)?;
        let value = *store.get(&at.block).ok_or(at.executor)?;
        self.touched.push((part, value));
        Ok(value)
    }
}

impl Simulation {
    pub fn new(seed: u64, lineage: Lineage, weather: Weather) -> Self {
        Self {
            seen: Seen::default(),
            scheduler: Scheduler::default(),
            lineage,
            weather,
            random: StdRng::seed_from_u64(seed),
            now: Duration::ZERO,
            agenda: BTreeMap::new(),
            numbers_given: 0,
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
        self.tell(Event::Joined { executor, slots, other_tasks: 0 }, None);
    }

    /// Returns how many blocks it held.
    pub fn kill(&mut self, executor: ExecutorId) -> u32 {
        let held = self.stores[&executor].len() as u32;
        self.tell(Event::Lost(executor), None);
        held
    }

    pub fn expected(&self, rdd: RddId) -> Vec<u64> {
        let mut computation = Computation::new(&self.lineage, None);
        (0..self.lineage.partitions(rdd)).map(|at| computation.value(rdd, at).unwrap()).collect()
    }

    pub fn action(&mut self, rdd: RddId) -> Result<Vec<u64>, Fault> {
        let plan = Arc::new(self.lineage.plan(rdd));
        self.plan = Some(Arc::clone(&plan));
        self.tell(Event::Start(plan), None);
        let deadline = self.now + Duration::from_secs(3600);
        let mut next_tick = self.now + TICK;
        while self.outcome.is_none() {
            let next = self.agenda.first_key_value().expect("the action is stuck").0.0;
            if next > next_tick {
                (self.now, next_tick) = (next_tick, next_tick + TICK);
                self.tell(Event::Tick, None);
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
            Part::Cached(key) => key.rdd != rdd,
            Part::Map(shuffle, _) => !shuffles.contains(shuffle),
        });
        self.tell(Event::Release { rdds: vec![rdd], shuffles }, None);
    }

    /// Lets everything in flight land, frees every RDD, and checks that nothing is left.
    pub fn finish(&mut self) {
        while !self.agenda.is_empty() {
            self.step();
        }
        (0..self.lineage.nodes.len() as u32).for_each(|rdd| self.release(RddId(rdd)));
        assert!(self.stores.values().all(HashMap::is_empty), "a block was never freed");
        let cluster = &self.scheduler.cluster;
        assert!(self.scheduler.action.is_none() && cluster.outputs.is_empty());
        assert!(cluster.executors.are_idle());
    }

    fn step(&mut self) {
        let ((at, _), happening) = self.agenda.pop_first().unwrap();
        self.now = self.now.max(at);
        match happening {
            Happening::Ends(run, inputs, plan) => self.end(run, &inputs, &plan),
            Happening::Dies(executor) if self.stores.remove(&executor).is_some() => {
                self.seen.losses += 1;
                // A crash is noticed at once, and a freeze when the lease runs out.
                let unnoticed = if self.random.random() { LEASE } else { Duration::ZERO };
                self.schedule(unnoticed, Happening::Told(Event::Lost(executor)));
                self.schedule(LEASE / 10, Happening::Joins);
            }
            Happening::Dies(_) => {}
            Happening::Joins => self.join(2),
            Happening::Migrates(source) => self.migrate(source),
            Happening::Told(event) => self.tell(event, None),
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
            self.numbers_given += 1;
            let to = BlockRef { executor: target, block: BlockId(self.numbers_given) };
            store.insert(to.block, value);
            moves.push(BlockMove { part, from: BlockRef { executor: source, block }, to });
        }
        self.seen.blocks_moved += moves.len() as u32;
        let takes = Duration::from_micros(100 << self.random.random_range(0..12));
        self.schedule(takes, Happening::Told(Event::Moved(moves)));
    }

    fn schedule(&mut self, after: Duration, happening: Happening) {
        self.numbers_given += 1;
        self.agenda.insert((self.now + after, self.numbers_given), happening);
    }

    /// `reported` is the value that the run in `event` computed, and the blocks that it touched.
    fn tell(&mut self, event: Event, mut reported: Option<(u64, Vec<(Part, u64)>)>) {
        let started = Instant::now();
        let instructions = self.scheduler.handle(self.now, event);
        self.seen.time_scheduling += started.elapsed();
        for instruction in instructions {
            match instruction {
                Instruction::Launch(run, inputs) => self.launch(run, inputs),
                Instruction::Retire(run, state) => {
                    assert!(self.launched.remove(&run.id), "a run was retired twice");
                    if state == RunState::Succeeded {
                        self.count(run, reported.take().unwrap());
                    }
                }
                Instruction::Free { executor, blocks } => {
                    if let Some(store) = self.stores.get_mut(&executor) {
                        assert!(blocks.iter().all(|block| store.remove(block).is_some()));
                    }
                }
                Instruction::Placed { executor, block, .. } => {
                    let store = self.stores.get(&executor);
                    assert!(store.is_none_or(|store| store.contains_key(&block.block)));
                }
                Instruction::Dismiss(executor) => drop(self.stores.remove(&executor)),
                Instruction::Finish(outcome) => self.outcome = Some(outcome),
                Instruction::Stage { stage, done, .. } => {
                    assert!(done <= self.plan.as_ref().unwrap().stages[stage].tasks);
                }
            }
        }
    }

    fn count(&mut self, run: Run, (value, touched): (u64, Vec<(Part, u64)>)) {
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

    fn launch(&mut self, run: Run, inputs: Inputs) {
        self.launched.insert(run.id);
        self.seen.runs += 1;
        self.seen.copies += u32::from(run.speculative);
        self.seen.reruns += u32::from(run.attempt > 1);
        let is_straggler = self.random.random_bool(self.weather.straggler);
        let micros = if is_straggler { 20_000_000 } else { 100 << self.random.random_range(0..10) };
        let takes = Duration::from_micros(micros);
        self.schedule(takes, Happening::Ends(run, inputs, self.plan.clone().unwrap()));

        let victim = ExecutorId(self.random.random_range(0..self.executors_joined));
        if self.random.random_bool(self.weather.drain) {
            self.schedule(takes / 2, Happening::Told(Event::Draining(victim)));
            self.schedule(takes / 2, Happening::Migrates(victim));
        }
        if victim != ExecutorId::LOCAL && self.random.random_bool(self.weather.death) {
            self.schedule(takes / 2, Happening::Dies(victim));
        }
    }

    /// Runs that were cancelled report too, as they may in life.
    fn end(&mut self, run: Run, inputs: &Inputs, plan: &Plan) {
        let Run { id, executor, task, .. } = run;
        if !self.stores.contains_key(&executor) {
            return;
        }
        let ended = |ending| Event::Ended { run: id, executor, ending };
        for (chance, code) in
            [(self.weather.io_error, FaultCode::Io), (self.weather.panic, FaultCode::Panic)]
        {
            if self.random.random_bool(chance) {
                return self.tell(ended(Ending::Failed(Fault::new(code, ""))), None);
            }
        }

        let mut computation = Computation::new(&self.lineage, Some((self, inputs, executor)));
        computation.noise = if self.weather.is_deterministic { 0 } else { id.0 };
        let value = computation.value(plan.last_rdd(task.stage).id, task.partition);
        let Computation { mut touched, to_cache, remote_reads, .. } = computation;
        self.seen.remote_reads += remote_reads;
        let value = match value {
            Ok(value) => value,
            Err(holder) => {
                self.seen.fetch_failures += 1;
                return self.tell(ended(Ending::FetchFailed(holder)), None);
            }
        };

        let mut keep = |value| {
            self.numbers_given += 1;
            let block = BlockId(self.numbers_given);
            self.stores.get_mut(&executor).unwrap().insert(block, value);
            Made { block, checksum: value }
        };
        let shuffle = plan.stages[task.stage].shuffle.map(|shuffle| {
            touched.push((Part::Map(shuffle.id, task.partition), value));
            keep(value)
        });
        let cached = to_cache.into_iter().map(|(key, value)| (key, keep(value))).collect();
        let took = Duration::from_micros(100 << (id.0 % 10));
        self.tell(ended(Ending::Succeeded { shuffle, cached, took }), Some((value, touched)));
    }
}
