//! An action's lineage, as plain data.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Names an RDD for the whole of a job. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RddId(pub u32);

/// Names a shuffle for the whole of a job. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ShuffleId(pub u32);

/// One `collect`, `count`, `save`… with all the lineage that it may need.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Action {
    pub name: String,
    /// `file:line` of the call.
    #[serde(default)]
    pub site: String,
    /// Each RDD once, parents before children. The action runs on the last.
    pub nodes: Vec<PlanNode>,
    /// The distinct partitions to run, in the order of their results. All of them if absent.
    #[serde(default)]
    pub partitions: Option<Vec<u32>>,
    /// The last node is cached and each task fills its partition. The host then keeps those blocks
    /// beside the driver, so that later actions may list the node with no dependencies.
    #[serde(default)]
    pub checkpoint: bool,
}

/// One RDD.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlanNode {
    pub id: RddId,
    /// Only a label: the host gives it no meaning.
    pub operator: String,
    /// `file:line` of the call.
    #[serde(default)]
    pub site: String,
    pub partitions: u32,
    #[serde(default)]
    pub cached: bool,
    /// Left parent first.
    #[serde(default)]
    pub dependencies: Vec<Dependency>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dependency {
    /// Computed in the same task.
    Narrow { parent: RddId, mapping: NarrowMapping },
    /// A map task for each of the parent's partitions, a reducer for each of this node's.
    Shuffle { parent: RddId, shuffle: ShuffleId },
}

/// Which of a parent's partitions a child's partition reads.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NarrowMapping {
    /// The partition with the same index.
    OneToOne,
    /// The parent's partitions appear in order from this index on, as in `union`.
    Offset(u32),
    /// A run of neighbouring partitions, as in `coalesce`. The runs are of about equal length.
    Grouped,
    /// The child's index divided by this, as on the left of `cartesian`.
    Quotient(u32),
    /// The child's index modulo the parent's count, as on the right of `cartesian`.
    Remainder,
}

impl NarrowMapping {
    /// The parent's partitions that `partition` reads, given how many child and parent have.
    pub fn parent_partitions(self, partition: u32, children: u32, parents: u32) -> Range<u32> {
        let only = |index: Option<u32>| match index {
            Some(index) if index < parents => index..index + 1,
            _ => 0..0,
        };
        match self {
            Self::OneToOne => only(Some(partition)),
            Self::Offset(start) => only(partition.checked_sub(start)),
            Self::Quotient(divisor) => only(partition.checked_div(divisor)),
            Self::Remainder => only(partition.checked_rem(parents)),
            Self::Grouped if partition < children => {
                let edge = |index: u32| {
                    (u64::from(index) * u64::from(parents) / u64::from(children)) as u32
                };
                edge(partition)..edge(partition + 1)
            }
            Self::Grouped => 0..0,
        }
    }
}
