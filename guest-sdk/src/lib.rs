//! Write wisk jobs: Spark's RDD model for Rust.
//!
//! A job is a plain `fn main()`, built for `wasm32-wasip1`. Its closures may capture anything,
//! because each task starts from a copy of the driver's memory. Built natively, the same job runs
//! in its own process, so `cargo test` and a debugger work.
//!
//! ```
//! use wisk_sdk::prelude::*;
//!
//! fn main() -> Result<()> {
//!     let sc = Context::new();
//!     let counts = sc
//!         .parallelize(["to be or", "not to be"], 2)
//!         .flat_map_into(|line, out| out.extend(line.split_whitespace().map(Text::from)))
//!         .map(|word| (word, 1u64))
//!         .reduce_by_key(|a, b| a + b);
//!     assert_eq!(counts.lookup(&"be".into())?, [2]);
//!     sc.emit(&counts.count()?)
//! }
//! ```
//!
//! [`Context`] makes RDDs, and [`Rdd`] has all the operators.
#![warn(missing_docs)]
// A large function that few jobs call is `#[inline]` although it is not hot. It is then compiled in
// the jobs that call it, and not in every build of this crate.

mod accumulator;
mod action_runner;
mod actions;
#[cfg(all(feature = "allocator", target_family = "wasm"))]
mod allocator;
mod blocking;
mod cache;
mod codec;
mod context;
mod error;
mod failure;
mod frames;
mod hash;
mod host;
pub mod io;
mod job;
mod lineage;
mod ops;
mod order;
mod partitioner;
mod random;
mod rdd;
mod records;
mod shuffle;
mod simd;
mod task;
#[cfg(not(target_family = "wasm"))]
pub mod testing;
mod text;
mod walk;
mod words;

pub use accumulator::{Accumulator, Counter};
pub use actions::{Histogram, Number, Stats};
pub use context::{Broadcast, Context};
pub use error::{Error, Result};
pub use ops::{FailedRecord, Fallible, RangePartitioner};
pub use order::{Float, SortKey};
pub use partitioner::{AnyPartitioner, HashPartitioner, Partitioner};
pub use random::{Partition, Rng};
pub use rdd::Rdd;
pub use records::Records;
pub use text::Text;
pub use words::Words;

/// What most jobs need.
pub mod prelude {
    pub use crate::io::{Compression, Date, Row, SaveMode, Timestamp};
    pub use crate::{Context, Data, Error, Float, Key, Rdd, Records, Result, SortKey, Text};
    pub use crate::{HashPartitioner, Partition, Partitioner, RangePartitioner};
}

/// A record that can leave a task, for a shuffle, a cache or the driver: any owned serde type.
#[diagnostic::on_unimplemented(
    note = "records that are shuffled, cached or collected need `#[derive(Serialize, Deserialize)]`, \
            and must own their text: use `Text` or `String` for `&str`"
)]
pub trait Data: serde::Serialize + serde::de::DeserializeOwned + 'static {}

impl<T: serde::Serialize + serde::de::DeserializeOwned + 'static> Data for T {}

/// What records can be grouped and joined by. For a float, wrap it in [`Float`].
#[diagnostic::on_unimplemented(
    note = "a key needs `Hash`, `Eq`, `Serialize` and `Deserialize`; wrap a float in `wisk_sdk::Float`"
)]
pub trait Key: Data + std::hash::Hash + Eq {}

impl<T: Data + std::hash::Hash + Eq> Key for T {}

/// Runs the manual's examples.
#[cfg(doctest)]
#[doc = include_str!("../../docs/writing-jobs.md")]
#[doc = include_str!("../../docs/tables.md")]
#[doc = include_str!("../../docs/data.md")]
#[doc = include_str!("../../docs/reading.md")]
#[doc = include_str!("../../docs/types.md")]
#[doc = include_str!("../../docs/profiling.md")]
struct Manual;
