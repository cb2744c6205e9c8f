//! What an action's tasks give the driver, whether they have just run or are replayed.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use wisk_abi::{Fault, ShuffleId};

use super::tally::{Tally, Work};
use crate::Limits;
use crate::blocks::{BlockWriter, Blocks, Kind};
use crate::executor::{FrameList, Update};
use crate::plan::Plan;

/// From the run of a task that counts.
#[derive(Serialize, Deserialize)]
pub(super) struct TaskResult {
    /// What it wrote, unless it belongs to the result stage.
    pub shuffle: Option<ShuffleId>,
    pub partition: u32,
    pub frames: FrameList,
    pub updates: Vec<Update>,
}

pub(super) struct ActionResults {
    /// Counts the attempt's actions from 0.
    pub number: u32,
    /// Each partition's frames, on a channel of its own.
    pub frames: BlockWriter,
    /// The partitions of the result stage that have finished.
    pub finished: Vec<u32>,
    /// A limit that a task's result broke.
    pub refusal: Option<Fault>,
    channels: HashMap<u32, u32>,
}

impl ActionResults {
    pub fn new(number: u32, plan: &Plan, blocks: &Blocks) -> Self {
        Self {
            number,
            frames: blocks.create(Kind::Collected),
            finished: Vec::new(),
            refusal: None,
            channels: plan.partitions.iter().copied().zip(0..).collect(),
        }
    }

    /// Says whether a counter may have changed.
    pub fn add(&mut self, task: TaskResult, tally: &mut Tally, limits: &Limits) -> bool {
        let TaskResult { shuffle, partition, frames, updates } = task;
        let work = shuffle.map_or(Work::Result(self.number), Work::Shuffle);
        self.finished.extend(shuffle.is_none().then_some(partition));
        let has_counters = updates.iter().any(|update| !update.counters.is_empty());
        let channel = self.channels.get(&partition).copied().unwrap_or_default();
        let kept = frames.iter().try_for_each(|frame| self.frames.write(channel, frame));
        if let Err(fault) = kept.and_then(|()| tally.count((work, partition), updates, limits)) {
            self.refusal.get_or_insert(fault);
        }
        has_counters
    }
}
