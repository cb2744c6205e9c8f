//! Turns a guest's list of nodes into a graph that is known to be sound.

use std::collections::HashMap;

use wisk_abi::{Dependency, Fault, FaultCode, NarrowMapping, PlanNode, RddId, ShuffleId};

use super::{malformed, sanitize_label};
use crate::Limits;
use crate::fault::over_limit;

pub(crate) struct PlannedRdd {
    pub id: RddId,
    pub operator: String,
    pub site: String,
    pub partitions: u32,
    pub cached: bool,
    /// Whether the RDD is cached, or is computed in the same task from one that is.
    pub reaches_cache: bool,
    /// Each parent's index, which is below this RDD's own.
    pub(super) parents: Vec<(usize, DependencyKind)>,
}

#[derive(Clone, Copy)]
pub(super) enum DependencyKind {
    Narrow(NarrowMapping),
    Shuffle(ShuffleId),
}

impl PlannedRdd {
    pub fn narrow(&self) -> impl DoubleEndedIterator<Item = (usize, NarrowMapping)> {
        self.parents.iter().filter_map(|&(parent, edge)| match edge {
            DependencyKind::Narrow(mapping) => Some((parent, mapping)),
            DependencyKind::Shuffle(_) => None,
        })
    }

    pub fn shuffles(&self) -> impl Iterator<Item = (usize, ShuffleId)> {
        self.parents.iter().filter_map(|&(parent, edge)| match edge {
            DependencyKind::Shuffle(shuffle) => Some((parent, shuffle)),
            DependencyKind::Narrow(_) => None,
        })
    }
}

pub(super) fn check(nodes: Vec<PlanNode>, limits: &Limits) -> Result<Vec<PlannedRdd>, Fault> {
    let mut indices = HashMap::with_capacity(nodes.len());
    let mut shuffles = HashMap::new();
    let mut depths: Vec<u64> = Vec::with_capacity(nodes.len());
    let mut rdds: Vec<PlannedRdd> = Vec::with_capacity(nodes.len());
    for node in nodes {
        let (operator, site) = (sanitize_label(&node.operator), sanitize_label(&node.site));
        if u64::from(node.partitions) > limits.partitions {
            let what = format!("`{operator}` at {site} has {} partitions", node.partitions);
            return Err(over_limit(
                FaultCode::PartitionLimit,
                what,
                "partitions",
                limits.partitions,
            ));
        }

        let mut parents = Vec::with_capacity(node.dependencies.len());
        for dependency in node.dependencies {
            let (parent, edge) = match dependency {
                Dependency::Narrow { parent, mapping } => (parent, DependencyKind::Narrow(mapping)),
                Dependency::Shuffle { parent, shuffle } => {
                    (parent, DependencyKind::Shuffle(shuffle))
                }
            };
            let parent: usize = *indices
                .get(&parent)
                .ok_or_else(|| malformed(format!("RDD {} is not before its child", parent.0)))?;
            let ends = (parent, node.partitions);
            if let DependencyKind::Shuffle(shuffle) = edge
                && *shuffles.entry(shuffle).or_insert(ends) != ends
            {
                return Err(malformed(format!("shuffle {} has two shapes", shuffle.0)));
            }
            parents.push((parent, edge));
        }

        let depth = 1 + parents.iter().map(|(parent, _)| depths[*parent]).max().unwrap_or(0);
        if depth > limits.plan_depth {
            let what = format!(
                "the lineage is {depth} RDDs deep at `{operator}`, {site}; cut it with `checkpoint`"
            );
            return Err(over_limit(FaultCode::PlanTooDeep, what, "plan_depth", limits.plan_depth));
        }
        if indices.insert(node.id, rdds.len()).is_some() {
            return Err(malformed(format!("RDD {} is listed twice", node.id.0)));
        }

        let (id, partitions, cached) = (node.id, node.partitions, node.cached);
        let mut rdd =
            PlannedRdd { id, operator, site, partitions, cached, reaches_cache: false, parents };
        rdd.reaches_cache = cached || rdd.narrow().any(|(parent, _)| rdds[parent].reaches_cache);
        depths.push(depth);
        rdds.push(rdd);
    }
    Ok(rdds)
}
