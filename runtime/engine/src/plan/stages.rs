//! Cuts a lineage into stages. Nothing here recurses, since lineages run thousands deep.

use std::collections::{HashMap, HashSet};

use wisk_abi::{Fault, ShuffleId};

use super::lineage::Edge;
use super::{Rdd, Shuffle, Stage, StageIndex, Steps};

/// A stage whose parents are still being placed.
struct Open {
    stage: Stage,
    /// Each shuffle that it reads, with the RDD that feeds it, left first.
    inputs: Vec<(usize, Shuffle)>,
}

pub(super) fn cut(rdds: &[Rdd], result_tasks: u32) -> Result<Vec<Stage>, Fault> {
    let mut steps = Steps::default();
    let mut stages = Vec::new();
    let mut placed: HashMap<ShuffleId, StageIndex> = HashMap::new();
    let mut path = vec![gather(rdds, rdds.len() - 1, None, result_tasks, &mut steps)?];
    while let Some(mut open) = path.pop() {
        match open.inputs.get(open.stage.parents.len()).copied() {
            Some((feeder, shuffle)) => {
                let parent = placed.get(&shuffle.id).copied();
                open.stage.parents.extend(parent);
                path.push(open);
                if parent.is_none() {
                    let tasks = rdds[feeder].partitions;
                    path.push(gather(rdds, feeder, Some(shuffle), tasks, &mut steps)?);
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

/// Collects what narrow dependencies join to `last`.
fn gather(
    rdds: &[Rdd],
    last: usize,
    shuffle: Option<Shuffle>,
    tasks: u32,
    steps: &mut Steps,
) -> Result<Open, Fault> {
    let mut members = HashSet::new();
    let mut shuffles = HashSet::new();
    let mut inputs = Vec::new();
    let mut pending: Vec<(usize, Option<Shuffle>)> = vec![(last, None)];
    while let Some((index, through)) = pending.pop() {
        match through {
            Some(input) if shuffles.insert(input.id) => inputs.push((index, input)),
            None if members.insert(index) => {
                let rdd = &rdds[index];
                steps.take(rdd.parents.len())?;
                pending.extend(rdd.parents.iter().rev().map(|&(parent, edge)| match edge {
                    Edge::Narrow(_) => (parent, None),
                    Edge::Shuffle(id) => (parent, Some(Shuffle { id, reducers: rdd.partitions })),
                }));
            }
            _ => {}
        }
    }
    let mut members: Vec<usize> = members.into_iter().collect();
    members.sort_unstable();
    Ok(Open { stage: Stage { rdds: members, shuffle, tasks, parents: Vec::new() }, inputs })
}
