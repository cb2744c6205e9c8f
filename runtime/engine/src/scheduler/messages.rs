//! The events that the scheduler takes, and the instructions that it returns.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use wisk_abi::{CacheKey, Fault, RddId, ShuffleId};

use crate::RunState;
use crate::blocks::{BlockId, StoredBlock};
use crate::plan::{ActionPlan, StageIndex};

/// Identifies a worker while it serves this attempt. A worker that is lost and returns gets a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct ExecutorId(pub u32);

impl ExecutorId {
    /// The driver's own worker, which cannot be lost without the attempt.
    pub const LOCAL: Self = Self(0);
}

/// One run of one task. Unique in the attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct TaskRunId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TaskId {
    pub stage: StageIndex,
    pub partition: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct BlockRef {
    pub executor: ExecutorId,
    pub block: BlockId,
}

/// The shuffle or cached RDD that a block belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum OutputId {
    Shuffle(ShuffleId),
    Cache(RddId),
}

/// One partition of a shuffle's map side or of a cached RDD.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct OutputPartition {
    pub output_id: OutputId,
    /// How many partitions the shuffle's map side or the RDD has.
    pub partitions: u32,
    pub partition: u32,
}

pub(crate) struct BlockMove {
    pub part: OutputPartition,
    pub from: BlockRef,
    pub to: BlockRef,
}

/// A block that an earlier attempt made.
pub(crate) struct RestoredBlock {
    pub part: OutputPartition,
    pub checksum: u64,
    /// `None` if the block is lost.
    pub at: Option<BlockRef>,
}

/// The locations of the blocks that a task reads.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct TaskInputs {
    /// Each shuffle's blocks in map order. The tasks of a stage share them.
    pub shuffles: Arc<Vec<(ShuffleId, Vec<BlockRef>)>>,
    /// Sorted by key.
    pub cached: Vec<(CacheKey, BlockRef)>,
}

pub(crate) enum SchedulerEvent {
    /// Valid only when no action is running.
    StartAction(Arc<ActionPlan>),
    /// Starts an action whose result stage finished these partitions in earlier attempts.
    ResumeAction(Arc<ActionPlan>, Vec<u32>),
    /// Valid only before the first action.
    BlocksRestored(Vec<RestoredBlock>),
    /// Fails the action from outside.
    AbortAction(Fault),
    /// Time has passed, so a task may have become a straggler.
    Tick,
    ExecutorAdded {
        executor: ExecutorId,
        slots: u32,
        other_tasks: u32,
    },
    /// How many tasks other jobs now have on the executor's worker.
    OtherJobsTasksChanged {
        executor: ExecutorId,
        tasks: u32,
    },
    /// The executor takes no new tasks, and losing it will not count as a failure of its tasks.
    ExecutorDraining(ExecutorId),
    ExecutorLost(ExecutorId),
    /// May also arrive for a run that was already cancelled or counted as lost.
    RunEnded {
        run: TaskRunId,
        executor: ExecutorId,
        end_reason: TaskEndReason,
    },
    /// Blocks were copied, and the copies replace them.
    BlocksMoved(Vec<BlockMove>),
    /// Frees the blocks of these RDDs and shuffles. Valid only between actions.
    Release {
        rdds: Vec<RddId>,
        shuffles: Vec<ShuffleId>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum TaskEndReason {
    Succeeded {
        shuffle: Option<StoredBlock>,
        cached: Vec<(CacheKey, StoredBlock)>,
        took: Duration,
    },
    Failed(Fault),
    /// A block could not be fetched from this executor.
    FetchFailed(ExecutorId),
}

impl TaskEndReason {
    pub fn blocks(&self) -> impl Iterator<Item = BlockId> {
        let (shuffle, cached) = match self {
            Self::Succeeded { shuffle, cached, .. } => (*shuffle, cached.as_slice()),
            _ => (None, [].as_slice()),
        };
        shuffle
            .into_iter()
            .chain(cached.iter().map(|(_, stored)| *stored))
            .map(|stored| stored.block)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct TaskRun {
    pub id: TaskRunId,
    pub task: TaskId,
    pub executor: ExecutorId,
    /// Counts the task's runs from 1.
    pub attempt: u32,
    pub speculative: bool,
}

#[derive(Debug)]
pub(crate) enum Instruction {
    LaunchRun(TaskRun, TaskInputs),
    /// The scheduler is finished with the run, so cancel it if it still runs. This comes once for
    /// each launch. `Succeeded` means that the result just reported is accepted.
    RetireRun(TaskRun, RunState),
    /// A block now serves as this partition. A run's blocks are placed just before the run is retired.
    BlockPlaced {
        part: OutputPartition,
        executor: ExecutorId,
        block: StoredBlock,
        /// False if the block replaces one that was lost or moved.
        is_first: bool,
    },
    /// A stage's state or its count of finished tasks changed.
    StageChanged {
        stage: StageIndex,
        state: RunState,
        done: u32,
    },
    FreeBlocks {
        executor: ExecutorId,
        blocks: Vec<BlockId>,
    },
    /// The executor counts as lost, with all its blocks.
    RemoveExecutor(ExecutorId),
    /// The action is over, and none of its runs is left.
    FinishAction(Result<(), Fault>),
}
