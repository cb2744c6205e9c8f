//! Transformations: each describes a new RDD.

mod by_key;
mod combine;
mod fallible;
mod join;
mod map;
mod partitions;
mod sample;
mod sets;
mod sort;

pub use fallible::{FailedRecord, Fallible};
pub use sort::RangePartitioner;
