//! Transformations: each describes a new RDD.

mod by_key;
mod fallible;
mod join;
mod map;
mod partitions;
mod sample;
mod sets;
mod sort;
mod union_and_zip;

pub use fallible::{FailedRecord, Fallible};
pub use sort::RangePartitioner;
