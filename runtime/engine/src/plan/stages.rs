//! Cuts a lineage into stages. Nothing here recurses, since lineages run thousands deep.

use std::collections::{HashMap, HashSet};

use wisk_abi::{Fault, ShuffleId};

use super::lineage::DependencyKind;
use super::{PlannedRdd, PlannedStage, ShuffleDependency, StageIndex, StepBudget};

/// A stage whose parents are still being placed.
struct UnfinishedStage {
    stage: PlannedStage,
    /// Each shuffle that it reads, with the RDD that feeds it, left first.
    inputs: Vec<(usize, ShuffleDependency)>,
}

pub(super) fn split_into_stages(
    rdds: &[PlannedRdd],
    result_tasks: u32,
) -> Result<Vec<PlannedStage>, Fault> {
    let mut steps = StepBudget::default();
    let mut stages = Vec::new();
    let mut placed: HashMap<ShuffleId, StageIndex> = HashMap::new();
    let mut path = vec![collect_stage(rdds, rdds.len() - 1, None, result_tasks, &mut steps)?];
    while let Some(mut open) = path.pop() {
        match open.inputs.get(open.stage.parents.len()).copied() {
            Some((feeder, shuffle)) => {
                let parent = placed.get(&shuffle.id).copied();
                open.stage.parents.extend(parent);
                path.push(open);
                if parent.is_none() {
                    let tasks = rdds[feeder].partitions;
                    path.push(collect_stage(rdds, feeder, Some(shuffle), tasks, &mut steps)?);
                }
            }
            None => {
                placed.extend(open.stage.shuffle.map(|shuffle| (shuffle.id, stages.len())));
                stages.push(open.stage);
            }
        }
    }
    Ok(stages)
}

/// Builds the stage of `last` from all the RDDs that narrow dependencies join to it.
fn collect_stage(
    rdds: &[PlannedRdd],
    last: usize,
    shuffle: Option<ShuffleDependency>,
    tasks: u32,
    steps: &mut StepBudget,
) -> Result<UnfinishedStage, Fault> {
    let mut members = HashSet::new();
    let mut shuffles = HashSet::new();
    let mut inputs = Vec::new();
    let mut pending: Vec<(usize, Option<ShuffleDependency>)> = vec![(last, None)];
    while let Some((index, through)) = pending.pop() {
        match through {
            Some(input) if shuffles.insert(input.id) => inputs.push((index, input)),
            None if members.insert(index) => {
                let rdd = &rdds[index];
                steps.take(rdd.parents.len())?;
                pending.extend(rdd.parents.iter().rev().map(|&(parent, edge)| match edge {
                    DependencyKind::Narrow(_) => (parent, None),
                    DependencyKind::Shuffle(id) => {
                        (parent, Some(ShuffleDependency { id, reducers: rdd.partitions }))
                    }
                }));
            }
            _ => {}
        }
    }
    let mut members: Vec<usize> = members.into_iter().collect();
    members.sort_unstable();
    Ok(UnfinishedStage {
        stage: PlannedStage { rdds: members, shuffle, tasks, parents: Vec::new() },
        inputs,
    })
}
