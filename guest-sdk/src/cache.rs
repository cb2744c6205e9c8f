//! Caching and checkpointing. The host stores the partitions.

use std::sync::atomic::Ordering;

use wisk_abi::{CacheKey, FaultCode, Request};

use crate::action_runner::PartitionSelection;
use crate::frames::{self, RecordFrameWriter};
use crate::host::{self, HostStream};
use crate::lineage::Lineage;
use crate::rdd::{RddNode, UntypedRecords, typed, untyped};
use crate::task::OperatorLabel;
use crate::{Data, Error, Rdd, Result, accumulator};

impl<T: Data> Rdd<T> {
    /// Keeps each partition once it has been computed, in the host's memory or on its disk, until
    /// [`unpersist`](Self::unpersist) or until the RDD is dropped. Returns the same RDD.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let sc = Context::new();
    /// let (calls, seen) = (sc.counter("calls"), sc.counter("calls"));
    /// let numbers = sc.range(0, 5, 1, 2).map(move |_| calls.add(1)).cache();
    /// assert_eq!((numbers.count()?, numbers.count()?, seen.value()), (5, 5, 5));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn cache(&self) -> Self {
        self.0.read_through_cache.get_or_init(|| read_through::<T>);
        self.lineage().cached.store(true, Ordering::Relaxed);
        self.clone()
    }

    /// Computes the RDD now, and returns one with the same records and partitioner but no lineage,
    /// so that a long loop's plan stays short and its earlier rounds can be freed.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let mut numbers = Context::new().range(0, 3, 1, 2);
    /// for _ in 0..5 {
    ///     numbers = numbers.map(|n| n * 2).checkpoint()?;
    /// }
    /// assert_eq!(numbers.collect()?, [0, 32, 64]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn checkpoint(&self) -> Result<Self> {
        let label = OperatorLabel::here("checkpoint");
        let filling = self.derive(self.child_lineage(label.operator), |_, records| records).cache();
        filling.for_each_partition_as(label, PartitionSelection::Checkpoint, drop)?;
        // The new RDD takes over the id, and with it the duty to free the partitions.
        filling.lineage().cached.store(false, Ordering::Relaxed);
        let mut lineage = Lineage::new(label, self.partition_count(), Vec::new());
        lineage.id = filling.lineage().id;
        lineage.is_checkpoint = true;
        let lost = |_| Err(Error::new(FaultCode::Internal, "the host has lost a checkpoint"));
        Ok(Self::new(lineage.with_partitioner(self.lineage().erased_partitioner.clone()), lost)
            .cache())
    }
}

impl<T: 'static> Rdd<T> {
    /// Frees the cached partitions and stops caching. A checkpoint stays, as it has no other source.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let numbers = Context::new().range(0, 5, 1, 2).cache();
    /// assert!(numbers.is_cached());
    /// numbers.unpersist();
    /// assert!(!numbers.is_cached());
    /// ```
    pub fn unpersist(&self) {
        if !self.lineage().is_checkpoint {
            self.lineage().uncache();
        }
    }

    /// Whether partitions are kept once computed. See [`unpersist`](Self::unpersist) for an example.
    pub fn is_cached(&self) -> bool {
        self.lineage().is_cached()
    }
}

/// Only whole partitions are cached, so a missing one is written in full and then read.
fn read_through<T: Data>(node: &RddNode, partition: u32) -> Result<UntypedRecords> {
    let key = CacheKey { rdd: node.lineage.id, partition };
    let request = Request::ReadCache(key);
    if let Some(stream) = host::call(&request, &[])? {
        return Ok(untyped(frames::read_input::<T>(HostStream::from_id(stream))));
    }
    let stream = HostStream::open(&Request::WriteCache(key))?;
    accumulator::with_accumulator_scope(Some(key), &|| {
        let mut writer = RecordFrameWriter::new(stream.id());
        for batch in typed::<T>(node.compute(partition)?).batches() {
            batch.into_iter().try_for_each(|record| writer.push(&record))?;
        }
        writer.flush().map(drop)
    })?;
    stream.finish::<()>()?;
    HostStream::open(&request).map(frames::read_input::<T>).map(untyped)
}
