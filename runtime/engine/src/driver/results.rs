//! What an action's tasks give the driver, whether they have just run or are replayed.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use wisk_abi::{Fault, ShuffleId};

use super::accumulators::{Accumulators, UpdateScope};
use crate::Limits;
use crate::blocks::{BlockKind, BlockManager, BlockWriter};
use crate::plan::ActionPlan;
use crate::task::{AccumulatorUpdate, FrameList};

/// The output of the one run of a task that the scheduler accepted.
#[derive(Serialize, Deserialize)]
pub(super) struct TaskResult {
    /// The shuffle that the task wrote, unless it belongs to the result stage.
    pub shuffle: Option<ShuffleId>,
    pub partition: u32,
    pub frames: FrameList,
    pub updates: Vec<AccumulatorUpdate>,
}

pub(super) struct ActionResults {
    /// Counts the attempt's actions from 0.
    pub number: u32,
    /// Each partition's frames, on a channel of its own.
    pub frames: BlockWriter,
    /// The partitions of the result stage that have finished.
    pub finished: Vec<u32>,
    /// Set if a task's result broke a limit.
    pub limit_fault: Option<Fault>,
    channels: HashMap<u32, u32>,
}

impl ActionResults {
    pub fn new(number: u32, plan: &ActionPlan, blocks: &BlockManager) -> Self {
        Self {
            number,
            frames: blocks.create(BlockKind::Collected),
            finished: Vec::new(),
            limit_fault: None,
            channels: plan.partitions.iter().copied().zip(0..).collect(),
        }
    }

    /// Returns whether a counter may have changed.
    pub fn add(
        &mut self,
        task: TaskResult,
        accumulators: &mut Accumulators,
        limits: &Limits,
    ) -> bool {
        let TaskResult { shuffle, partition, frames, updates } = task;
        let scope = shuffle.map_or(UpdateScope::Result(self.number), UpdateScope::Shuffle);
        self.finished.extend(shuffle.is_none().then_some(partition));
        let has_counters = updates.iter().any(|update| !update.counters.is_empty());
        let channel = self.channels.get(&partition).copied().unwrap_or_default();
        let kept = frames.iter().try_for_each(|frame| self.frames.write(channel, frame));
        if let Err(fault) =
            kept.and_then(|()| accumulators.merge_task_updates((scope, partition), updates, limits))
        {
            self.limit_fault.get_or_insert(fault);
        }
        has_counters
    }
}
