//! What goes into the scheduler, and what comes out.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use wisk_abi::{CacheKey, Fault, RddId, ShuffleId};

use crate::RunState;
use crate::blocks::{BlockId, Made};
use crate::plan::{Plan, StageIndex};

/// A worker, for as long as it serves this attempt. One that returns gets a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct ExecutorId(pub u32);

impl ExecutorId {
    /// The driver's own worker, which cannot be lost without the attempt.
    pub const LOCAL: Self = Self(0);
}

/// One run of one task. Unique in the attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct RunId(pub u64);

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

/// What a block is part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Owner {
    Shuffle(ShuffleId),
    Cache(RddId),
}

/// One partition of a shuffle's map side or of a cached RDD.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Part {
    pub owner: Owner,
    /// How many the owner has.
    pub partitions: u32,
    pub partition: u32,
}

pub(crate) struct BlockMove {
    pub part: Part,
    pub from: BlockRef,
    pub to: BlockRef,
}

/// A block that an earlier attempt made.
pub(crate) struct RestoredBlock {
    pub part: Part,
    pub checksum: u64,
    /// Absent if it is lost.
    pub at: Option<BlockRef>,
}

/// Where a task finds what earlier ones made.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Inputs {
    /// Each shuffle's blocks in map order. The tasks of a stage share them.
    pub shuffles: Arc<Vec<(ShuffleId, Vec<BlockRef>)>>,
    /// Sorted by key.
    pub cached: Vec<(CacheKey, BlockRef)>,
}

pub(crate) enum Event {
    /// Only when no action is running.
    Start(Arc<Plan>),
    /// The same, for an action whose result stage has finished these partitions in earlier attempts.
    Resume(Arc<Plan>, Vec<u32>),
    /// Only before the first action.
    Restored(Vec<RestoredBlock>),
    /// Fails the action from outside.
    Abort(Fault),
    /// Time has passed, so a task may have become a straggler.
    Tick,
    Joined {
        executor: ExecutorId,
        slots: u32,
        other_tasks: u32,
    },
    /// How many tasks other jobs now have on the executor's worker.
    OtherTasks {
        executor: ExecutorId,
        tasks: u32,
    },
    /// It takes no new tasks, and its leaving is no task's fault.
    Draining(ExecutorId),
    Lost(ExecutorId),
    /// May come for a run that was cancelled or given up.
    Ended {
        run: RunId,
        executor: ExecutorId,
        ending: Ending,
    },
    /// Blocks were copied, and the copies replace them.
    Moved(Vec<BlockMove>),
    /// Only between actions.
    Release {
        rdds: Vec<RddId>,
        shuffles: Vec<ShuffleId>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Ending {
    Succeeded {
        shuffle: Option<Made>,
        cached: Vec<(CacheKey, Made)>,
        took: Duration,
    },
    Failed(Fault),
    /// A block could not be had from this executor.
    FetchFailed(ExecutorId),
}

impl Ending {
    pub fn blocks(&self) -> impl Iterator<Item = BlockId> {
        let (shuffle, cached) = match self {
            Self::Succeeded { shuffle, cached, .. } => (*shuffle, cached.as_slice()),
            _ => (None, [].as_slice()),
        };
        shuffle.into_iter().chain(cached.iter().map(|(_, made)| *made)).map(|made| made.block)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Run {
    pub id: RunId,
    pub task: TaskId,
    pub executor: ExecutorId,
    /// Counts the task's runs from 1.
    pub attempt: u32,
    pub speculative: bool,
}

#[derive(Debug)]
pub(crate) enum Instruction {
    Launch(Run, Inputs),
    /// The run is over as far as the job goes: stop it if need be. Comes once for each launch.
    /// `Succeeded` means that the run just reported is the one that counts.
    Retire(Run, RunState),
    /// A block now serves as this partition. Those of a run come just before it is retired.
    Placed {
        part: Part,
        executor: ExecutorId,
        block: Made,
        /// False if it replaces one that was lost or moved.
        is_first: bool,
    },
    /// A stage's state or its count of finished tasks changed.
    Stage {
        stage: StageIndex,
        state: RunState,
        done: u32,
    },
    Free {
        executor: ExecutorId,
        blocks: Vec<BlockId>,
    },
    /// The executor counts as lost, with all its blocks.
    Dismiss(ExecutorId),
    /// The action is over, and none of its runs is left.
    Finish(Result<(), Fault>),
}
