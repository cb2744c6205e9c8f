//! The stage planner: checks an action's lineage and cuts it at its shuffles.

mod lineage;
mod stages;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::HashSet;

use wisk_abi::{Action, CacheKey, Fault, FaultCode, RddId, ShuffleId};

use crate::Limits;
use crate::fault::{over_limit, sanitize_for_storage};
pub(crate) use lineage::PlannedRdd;

/// An index into [`ActionPlan::stages`].
pub(crate) type StageIndex = usize;

/// An action may have this many times as many tasks as an RDD may have partitions.
const TASKS_PER_PARTITION_LIMIT: u64 = 10;

/// An action that has passed every check, so its indices can be trusted.
pub(crate) struct ActionPlan {
    pub name: String,
    pub site: String,
    /// Parents first.
    pub rdds: Vec<PlannedRdd>,
    /// Depth first, left parent first, the result stage last.
    pub stages: Vec<PlannedStage>,
    /// The result stage's partitions, in the order of their results.
    pub partitions: Vec<u32>,
}

pub(crate) struct PlannedStage {
    /// Indices into [`ActionPlan::rdds`], parents first. The last is the one that tasks compute.
    pub rdds: Vec<usize>,
    /// The shuffle that the stage writes, unless it is the result stage.
    pub shuffle: Option<ShuffleDependency>,
    pub tasks: u32,
    pub parents: Vec<StageIndex>,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct ShuffleDependency {
    pub id: ShuffleId,
    pub reducers: u32,
}

/// Bounds the work of walking lineages, which a crafted plan could make astronomical.
pub(crate) struct StepBudget(u32);

impl Default for StepBudget {
    fn default() -> Self {
        Self(20_000_000)
    }
}

impl StepBudget {
    fn take(&mut self, count: usize) -> Result<(), Fault> {
        let left = u32::try_from(count).ok().and_then(|count| self.0.checked_sub(count));
        self.0 = left.ok_or_else(|| {
            let message = "the lineage is too intricate to schedule; cut it with `checkpoint`";
            Fault::new(FaultCode::PlanTooLarge, message)
        })?;
        Ok(())
    }
}

impl ActionPlan {
    pub fn new(action: Action, limits: &Limits) -> Result<Self, Fault> {
        let rdds = lineage::check(action.nodes, limits)?;
        let count = rdds.last().ok_or_else(|| malformed("it has no RDD"))?.partitions;
        let partitions = action.partitions.unwrap_or_else(|| (0..count).collect());
        let mut seen = vec![false; count as usize];
        for &partition in &partitions {
            match seen.get_mut(partition as usize) {
                Some(seen @ false) => *seen = true,
                _ => return Err(malformed(format!("partition {partition} repeats or is absent"))),
            }
        }

        let stages = stages::split_into_stages(&rdds, partitions.len() as u32)?;
        let tasks: u64 = stages.iter().map(|stage| u64::from(stage.tasks)).sum();
        if tasks > limits.partitions.saturating_mul(TASKS_PER_PARTITION_LIMIT) {
            let what = format!(
                "the action has {tasks} tasks, over {TASKS_PER_PARTITION_LIMIT} times an RDD's most"
            );
            return Err(over_limit(
                FaultCode::PartitionLimit,
                what,
                "partitions",
                limits.partitions,
            ));
        }
        Ok(Self {
            name: sanitize_label(&action.name),
            site: sanitize_label(&action.site),
            rdds,
            stages,
            partitions,
        })
    }

    /// Estimates the memory needed to schedule and report the action, which can far exceed the plan's size.
    pub fn host_bytes(&self) -> u64 {
        const PER_STAGE: u64 = 1024;
        const PER_TASK: u64 = 128;
        const PER_BLOCK_READ: u64 = 16;
        const PER_OPERATOR: usize = 128;
        let operator =
            |rdd: &PlannedRdd| (PER_OPERATOR + rdd.operator.len() + rdd.site.len()) as u64;
        let stage = |stage: &PlannedStage| {
            let operators: u64 = stage.shown_rdds().map(|index| operator(&self.rdds[index])).sum();
            let blocks: u64 =
                stage.parents.iter().map(|at| u64::from(self.stages[*at].tasks)).sum();
            PER_STAGE + 2 * operators + PER_TASK * u64::from(stage.tasks) + PER_BLOCK_READ * blocks
        };
        self.stages.iter().map(stage).sum()
    }

    pub fn result_stage(&self) -> StageIndex {
        self.stages.len() - 1
    }

    /// The RDD that a stage's tasks compute.
    pub fn last_rdd(&self, stage: StageIndex) -> &PlannedRdd {
        &self.rdds[self.stages[stage].last()]
    }

    /// The parent stages whose output a stage reads, given which RDDs are fully cached.
    pub fn parents_read(
        &self,
        stage: StageIndex,
        is_whole: impl Fn(RddId, u32) -> bool,
    ) -> Vec<StageIndex> {
        let stage = &self.stages[stage];
        if !self.rdds[stage.last()].reaches_cache {
            return stage.parents.clone();
        }
        let mut reached = HashSet::from([stage.last()]);
        let mut read = HashSet::new();
        for index in stage.rdds.iter().rev() {
            let rdd = &self.rdds[*index];
            if reached.contains(index) && !(rdd.cached && is_whole(rdd.id, rdd.partitions)) {
                reached.extend(rdd.narrow().map(|(parent, _)| parent));
                read.extend(rdd.shuffles().map(|(_, shuffle)| shuffle));
            }
        }
        let is_read = |parent: &StageIndex| {
            self.stages[*parent].shuffle.is_some_and(|shuffle| read.contains(&shuffle.id))
        };
        stage.parents.iter().copied().filter(is_read).collect()
    }

    /// Visits the cached partitions that a task may ask for. The walk goes on to a partition's
    /// parents only if it is absent.
    pub fn walk_cached(
        &self,
        stage: StageIndex,
        partition: u32,
        steps: &mut StepBudget,
        mut is_present: impl FnMut(CacheKey) -> bool,
    ) -> Result<(), Fault> {
        let last = self.stages[stage].last();
        if !self.rdds[last].reaches_cache {
            return Ok(());
        }
        let mut seen = HashSet::new();
        let mut pending = vec![(last, partition)];
        while let Some((index, partition)) = pending.pop() {
            let rdd = &self.rdds[index];
            if !seen.insert((index, partition))
                || (rdd.cached && is_present(CacheKey { rdd: rdd.id, partition }))
            {
                continue;
            }
            for (parent, mapping) in rdd.narrow().rev() {
                steps.take(1)?;
                if self.rdds[parent].reaches_cache {
                    let parents = self.rdds[parent].partitions;
                    let range = mapping.parent_partitions(partition, rdd.partitions, parents);
                    steps.take(range.len().saturating_sub(1))?;
                    pending.extend(range.rev().map(|partition| (parent, partition)));
                }
            }
        }
        Ok(())
    }
}

impl PlannedStage {
    /// The RDDs that reports show. For a long pipeline, those are only its two ends.
    pub fn shown_rdds(&self) -> impl Iterator<Item = usize> {
        const AT_EACH_END: usize = 16;
        let (head, rest) = self.rdds.split_at(self.rdds.len().min(AT_EACH_END));
        head.iter().chain(&rest[rest.len().saturating_sub(AT_EACH_END)..]).copied()
    }

    fn last(&self) -> usize {
        self.rdds[self.rdds.len() - 1]
    }
}

fn sanitize_label(text: &str) -> String {
    sanitize_for_storage(text, 200)
}

pub(crate) fn malformed(why: impl std::fmt::Display) -> Fault {
    Fault::new(FaultCode::AbiMisuse, format!("the action's lineage is malformed: {why}"))
}
